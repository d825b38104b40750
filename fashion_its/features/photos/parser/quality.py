"""How good a parser is, on labelled photos."""

from collections.abc import Iterable

import numpy as np
from jaxtyping import Float

from fashion_its.features.photos.labels import BODY, LABEL_NAMES
from fashion_its.features.photos.parser.labelled import Labelled
from fashion_its.features.photos.parser.parsing import Parse


def intersection_over_union(
    photos: Iterable[Labelled], parses: Iterable[Parse]
) -> Float[np.ndarray, " labels"]:
    """For each label, over all the pixels of the uncropped photos. NaN for one never seen."""
    count = len(LABEL_NAMES)
    confusion = np.zeros((count, count))
    for photo, parse in zip(photos, parses, strict=True):
        classes = np.asarray(photo.classes)
        pairs = np.where(classes < BODY, classes, 0) * count + parse.label_map(photo.picture.size)
        confusion += np.bincount(pairs.ravel(), minlength=count**2).reshape(count, count)
    union = confusion.sum(0) + confusion.sum(1) - confusion.diagonal()
    return confusion.diagonal() / np.where(union > 0, union, np.nan)
