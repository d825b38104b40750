"""Fits what `photo_kinds.py` ships, on every second photo of a labelled folder of outfits.

python -m fashion_its.features.photos.fit_outfits street-photos outfits.safetensors

A garment that is cut out and laid on white stands in for a product, alone or on its wearer.
"""

import collections
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image
from safetensors.numpy import save_file

from fashion_its.features import joint_inputs
from fashion_its.features.arrays import FeatureSettings
from fashion_its.features.photos import whole
from fashion_its.features.photos.decoding import load_photo
from fashion_its.features.photos.labels import NAMES_FILE
from fashion_its.features.photos.parser.head import CREDIT
from fashion_its.features.whitening import Vectors, centred, l2_normalize
from fashion_its.storage.hub import DINOV2, SIGLIP

_NOT_GARMENTS = ("null", "skin", "hair")
_CUT_OUTS, _LEAST_PHOTOS, _LEAST_PIXELS = 30, 5, 150  # of each garment
_WORN_RIDGE, _SOLD_RIDGE, _LOOK_WIDTH = 1.0, 2.0, 32


def fit(folder: Path) -> dict[str, np.ndarray]:
    names = (folder / NAMES_FILE).read_text().split()
    paths = sorted((folder / "photos").glob("[!.]*"))[::2]
    labels = [Image.open(folder / "labels" / f"{path.stem}.png").copy() for path in paths]
    photos = [load_photo(path, max(own.size)) for path, own in zip(paths, labels, strict=True)]
    worn = np.array([own.histogram()[: len(names)] for own in labels]) > 0
    garments = np.flatnonzero((worn.sum(axis=0) >= _LEAST_PHOTOS) & ~np.isin(names, _NOT_GARMENTS))
    sold, alone, on_models = zip(*_cut_outs(photos, labels, garments), strict=True)

    outfits, cut, poles = _features(DINOV2, photos, [*alone, *on_models])
    worn, is_sold = worn[:, garments], np.array(2 * sold)[:, None] == garments
    arrays = {
        f"{DINOV2}/poles": poles,
        f"{DINOV2}/worn": _evenly_spread(outfits, worn / worn.std(axis=0), _WORN_RIDGE),
        f"{DINOV2}/sold": _ridge(cut, is_sold.astype(np.float32), _SOLD_RIDGE),
        f"{DINOV2}/look": np.linalg.svd(np.vstack([outfits, cut]), False)[2][:_LOOK_WIDTH].T,
    }
    outfits, _, poles = _features(SIGLIP, photos, list(alone[::6]))
    directions, _ = joint_inputs.garment_names(FeatureSettings(sentences=SIGLIP))
    return arrays | {
        f"{SIGLIP}/poles": poles,
        f"{SIGLIP}/spread": (outfits @ directions.T).std(axis=0),
    }


def _cut_outs(
    photos: list[Image.Image], labels: list[Image.Image], garments: np.ndarray
) -> Iterator[tuple[int, Image.Image, Image.Image]]:
    counts = collections.Counter[int]()
    for photo, own in zip(photos, labels, strict=True):
        for garment in garments:
            mask = np.asarray(own) == garment
            if mask.sum() >= _LEAST_PIXELS and counts[garment] < _CUT_OUTS:
                counts[garment] += 1
                yield (
                    garment,
                    _on_white(photo, mask, mask, 1.15),
                    _on_white(photo, np.asarray(own) > 0, mask, 1.5),
                )


def _on_white(
    photo: Image.Image, kept: np.ndarray, garment: np.ndarray, zoom: float
) -> Image.Image:
    """The `kept` pixels, in a square around the garment that is `zoom` times its size."""
    left, top, right, bottom = Image.fromarray(garment).getbbox() or (0, 0, 1, 1)
    side = int(zoom * max(right - left, bottom - top))
    corner = ((side - right + left) // 2 - left, (side - bottom + top) // 2 - top)
    sheet = Image.new("RGB", (side, side), "white")
    sheet.paste(photo, corner, Image.fromarray(kept))
    return sheet


def _features(model: str, outfits: list[Image.Image], products: list[Image.Image]) -> list[Vectors]:
    """The centred directions of both kinds, and then their centres: products', and outfits'."""
    kinds = [
        np.stack(whole.network(model)([whole.to_patches(picture, model) for picture in kind]))
        for kind in (outfits, products)
    ]
    means = [l2_normalize(kind).mean(axis=0) for kind in kinds]
    return [*map(l2_normalize, map(centred, kinds, means)), np.stack(means[::-1])]


def _ridge(inputs: Vectors, targets: Vectors, ridge: float) -> np.ndarray:
    gram = inputs.T @ inputs + ridge * np.eye(inputs.shape[1])
    return np.linalg.solve(gram, inputs.T @ (targets - targets.mean(axis=0)))


def _evenly_spread(inputs: Vectors, targets: Vectors, ridge: float) -> np.ndarray:
    """A ridge map whose outputs vary alike on new photos, so that no garment fills all lists."""
    weights, targets = _ridge(inputs, targets, ridge), targets - targets.mean(axis=0)
    gram = inputs @ inputs.T
    leverage = np.linalg.solve(gram + ridge * np.eye(len(gram)), gram).diagonal()[:, None]
    spread = ((inputs @ weights - leverage * targets) / (1 - leverage)).std(axis=0)  # left out
    return weights * spread.mean() / spread


if __name__ == "__main__":
    fitted = {
        name: np.ascontiguousarray(x, np.float16) for name, x in fit(Path(sys.argv[1])).items()
    }
    save_file(fitted, sys.argv[2], metadata={"credit": CREDIT})
