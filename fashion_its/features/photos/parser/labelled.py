"""A folder of photos with a label for each pixel: what the parser learns from and is scored on.

photos/NAME.jpg
labels/NAME.png    each value is a line of label_names.txt, from zero; zero is background
label_names.txt
garments.txt       lines such as `jeans pants`: a label, then its garment
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool
from PIL import Image

from fashion_its.errors import InputError
from fashion_its.features.photos.decoding import load_photo, open_image
from fashion_its.features.photos.labels import BODY, CLASS_NAMES, NAMES_FILE, read_numbering

SIDE = 768


class Labelled(NamedTuple):
    picture: Image.Image
    classes: Image.Image  # of the same size


class Splits(NamedTuple):
    train: list[Labelled]
    validation: list[Labelled]
    test: list[Labelled]


def read_splits(folder: Path) -> Splits:
    """65%, 15% and 20% of the photos, dealt so that each part has its share of rare garments."""
    photos = _read(folder)
    worn = classes_present(photos)
    rarity = np.where(worn, worn.sum(0), len(photos))[:, 1:BODY].min(1)
    splits = Splits([], [], [])
    for turn, index in enumerate(np.argsort(rarity, kind="stable")):
        part = 2 if turn % 5 == 2 else 1 if turn % 20 in (4, 10, 16) else 0
        splits[part].append(photos[index])
    return splits


def classes_present(photos: list[Labelled]) -> Bool[np.ndarray, "photos classes"]:
    return np.array([photo.classes.histogram()[: len(CLASS_NAMES)] for photo in photos]) > 0


def _read(folder: Path) -> list[Labelled]:
    for needed in ("photos", "labels", NAMES_FILE):
        if not (folder / needed).exists():
            raise InputError(f"{folder} has no {needed}; docs/photos.md shows the layout.")
    table = np.array([CLASS_NAMES.index(n) for n in read_numbering(folder / NAMES_FILE)], np.uint8)
    photos = []
    for path in sorted((folder / "photos").glob("[!.]*")):
        picture = load_photo(path, SIDE)
        with open_image(folder / "labels" / f"{path.stem}.png") as (labels, _):
            classes = Image.fromarray(table[np.asarray(labels)])
        photos.append(Labelled(picture, classes.resize(picture.size, Image.Resampling.NEAREST)))
    if not photos:
        raise InputError(f"{folder / 'photos'} is empty.")
    return photos
