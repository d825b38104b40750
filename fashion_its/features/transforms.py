"""What the host does to posts before an encoder sees them, as fit/transform pairs."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fashion_its.errors import InputError
from fashion_its.features import joint_inputs, taste_inputs, token_inputs, wide_channels
from fashion_its.features.arrays import Fitted, PostFeatures, Rows, thinned


class Transform(NamedTuple):
    """`fit` sees the training rows. What it gives is stored in the workdir, and may be large."""

    fit: Callable[[PostFeatures, Rows], Fitted] = lambda features, rows: {}
    transform: Callable[[PostFeatures, Fitted], PostFeatures] = lambda features, fitted: features
    widths: Callable[[Fitted], tuple[int, ...]] = lambda fitted: ()  # of the result's channels
    # A post that has none of these is not ranked. Unlike `text`, `words` leaves out punctuation.
    reads: tuple[str, ...] = ("photos", "text")
    # True if the fit suits the owners that it saw better than new ones. The metric then learns on
    # half of the owners, through a fit to the other half.
    cross_fitted: bool = False
    # The fit without some owners, on whom a `calibrated` metric then learns. Its shapes are kept.
    refit: Callable[[PostFeatures, Rows, Fitted], Fitted] = lambda features, rows, fitted: fitted
    tokens: Callable[[Fitted], int] = lambda fitted: 0  # that the encoder may keep vectors for
    # A number that stands for each of those in any fit, by which `--init_from` finds its vector.
    token_names: Callable[[Fitted], np.ndarray] = lambda fitted: np.zeros(0, np.uint64)
    facts: Callable[[Fitted], dict[str, Any]] = (
        lambda fitted: {}
    )  # for a metric's fields of their names
    # True if it reads photos and text, even where the training posts lack one of them.
    needs_both: bool = False


def _photos_and_words(features: PostFeatures, fitted: Fitted) -> PostFeatures:
    return features.replace(dense={k: v for k, v in features.dense.items() if k == "image"})


def _photos(features: PostFeatures, fitted: Fitted) -> PostFeatures:
    if "image" not in features.dense:
        raise InputError(
            f"This model reads photos only, and {features.source} gives it none; add an image "
            "or image_features column, or use --config=default --config.protocol=brands."
        )
    return _photos_and_words(features, fitted).replace(words={})


TRANSFORMS = {
    "none": Transform(),
    "photos": Transform(transform=_photos, reads=("photos",)),
    "photos_and_words": Transform(transform=_photos_and_words, reads=("photos", "words")),
    "channels": Transform(
        wide_channels.fit, wide_channels.transform, wide_channels.widths, cross_fitted=True
    ),
    "tokens": Transform(
        token_inputs.fit,
        token_inputs.transform,
        reads=("photos", "text", "ids"),
        tokens=token_inputs.tokens,
        token_names=token_inputs.token_names,
    ),
    "taste": Transform(
        taste_inputs.fit,
        taste_inputs.transform,
        taste_inputs.widths,
        reads=("photos", "text", "ids"),
        refit=taste_inputs.refit,
        tokens=token_inputs.tokens,
        token_names=token_inputs.token_names,
        facts=taste_inputs.facts,
    ),
    "joint": Transform(
        joint_inputs.fit, joint_inputs.transform, joint_inputs.widths, needs_both=True
    ),
}


def fit_standardiser(features: PostFeatures, rows: Rows) -> Fitted:
    """The photo features' mean and one overall scale, which keeps their geometry."""
    rows = rows[features.column("has_image")[rows]]
    if "image" not in features.dense or not len(rows):
        return {}
    images = features.dense["image"][thinned(rows, 4096)].astype(np.float64)
    deviation = np.sqrt(images.var(axis=0).mean()) or 1.0
    return {"mean": images.mean(axis=0).astype(np.float32), "scale": np.float32(1 / deviation)}
