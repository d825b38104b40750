"""How good a parser is, on labelled photos."""

from collections.abc import Iterable

import numpy as np
from jaxtyping import Float
from PIL import Image

from fashion_its.features.photos.labels import BODY, LABEL_NAMES
from fashion_its.features.photos.parser.labelled import Labelled
from fashion_its.features.photos.parser.parsing import Parse, Parser
from fashion_its.features.photos.parser.scenes import collage

WHOLE, STRAY = 0.98, 0.02  # shares of a person's pixels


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


def crop_holds_one_person(parser: Parser, photos: list[Labelled], across: bool) -> list[bool]:
    """For collages of two and three photos: is one person WHOLE, and no other more than STRAY?"""
    rng = np.random.default_rng(0)
    sheets = []
    for number in range(len(photos) // 2):
        chosen = rng.choice(len(photos), 2 + number % 2, replace=False)
        people = [_as_person(photos[index], k) for k, index in enumerate(chosen, start=1)]
        sheets.append(collage(people, across, gap=8 * (number // 2 % 2)))
    verdicts = []
    for sheet, parse in zip(sheets, parser([sheet.picture for sheet in sheets]), strict=True):
        inside, total = sheet.classes.crop(parse.box).histogram(), sheet.classes.histogram()
        shares = sorted(part / whole for part, whole in zip(inside[1:], total[1:]) if whole)  # noqa: B905
        verdicts.append(shares[-1] >= WHOLE and shares[-2] <= STRAY)
    return verdicts


def _as_person(photo: Labelled, number: int) -> Labelled:
    return photo._replace(
        classes=Image.fromarray((np.asarray(photo.classes) > 0) * np.uint8(number))
    )
