"""Training pictures made from labelled street photos: what users bring, and the data lacks."""

from collections.abc import Sequence

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageEnhance, ImageOps

from fashion_its.features.photos.labels import ACCESSORY, CLASS_NAMES
from fashion_its.features.photos.parser.labelled import Labelled
from fashion_its.features.photos.parser.people import box_around

PRODUCTS = (CLASS_NAMES.index("shoes"), CLASS_NAMES.index("hat"), ACCESSORY)


def person_crop(photo: Labelled, rng: Generator) -> Labelled:
    """What the close look sees: a slightly misplaced box, or now and then part of the person."""
    if rng.random() < 0.12:
        return part_of_person(photo, rng)
    box = np.array(box_around(np.asarray(photo.classes) > 0, photo.picture.size))
    return _crop(photo, box + rng.uniform(-0.03, 0.05, 4) * (box[3] - box[1]) * [-1, -1, 1, 1])


def whole_picture(photo: Labelled, others: Sequence[Labelled], rng: Generator) -> Labelled:
    """What the glance sees."""
    draw = rng.random()
    if draw < 0.4:
        more = [others[index] for index in rng.integers(len(others), size=rng.integers(1, 4))]
        return collage([photo, *more], rng.random() < 0.7, int(rng.choice([0, 0, 4, 16])))
    if draw < 0.55:
        return photo
    if draw < 0.78:
        return part_of_person(photo, rng)
    return without_person(photo, rng)


def vary(photo: Labelled, mirror: bool, rng: Generator) -> Labelled:
    picture, classes = (ImageOps.mirror(image) if mirror else image for image in photo)
    for change in (ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color):
        picture = change(picture).enhance(rng.uniform(0.8, 1.2))
    return Labelled(
        picture.convert("L").convert("RGB") if rng.random() < 0.08 else picture, classes
    )


def collage(photos: Sequence[Labelled], across: bool, gap: int) -> Labelled:
    """The photos in a row of equal heights or a column of equal widths, with white gaps."""
    along = 0 if across else 1
    breadth = photos[0].picture.size[1 - along]
    sizes = [np.array(p.picture.size) * breadth // p.picture.size[1 - along] for p in photos]
    starts = np.cumsum([0, *(size[along] + gap for size in sizes)]).tolist()
    sheet = _blank((starts[-1] - gap, breadth) if across else (breadth, starts[-1] - gap), 255)
    for photo, size, start in zip(photos, sizes, starts, strict=False):
        corner = (start, 0) if across else (0, start)
        sheet.picture.paste(photo.picture.resize(tuple(size)), corner)
        sheet.classes.paste(photo.classes.resize(tuple(size), Image.Resampling.NEAREST), corner)
    return sheet


def part_of_person(photo: Labelled, rng: Generator) -> Labelled:
    """A selfie's or a shop's framing, half of the time on a studio backdrop."""
    person = np.asarray(photo.classes) > 0
    left, top, right, bottom = box_around(person, photo.picture.size)
    height = rng.uniform(0.4, 1.0) * (bottom - top)
    start = top if rng.random() < 0.7 else bottom - height
    half = max(right - left, height * rng.uniform(0.6, 1.2)) / 2
    if rng.random() < 0.5:
        photo = _on_backdrop(photo, person, rng)
    middle = (left + right) / 2
    return _crop(photo, np.array([middle - half, start, middle + half, start + height]))


def without_person(photo: Labelled, rng: Generator) -> Labelled:
    """A shoe, hat or bag on a backdrop, or the street beside the person."""
    classes = np.asarray(photo.classes)
    products = [product for product in PRODUCTS if np.sum(classes == product) > 2000]
    if products and rng.random() < 0.7:
        product = classes == rng.choice(products)
        cut_out = _on_backdrop(photo, product, rng)
        return _crop(cut_out, box_around(product, photo.picture.size) + np.array([-9, -9, 9, 9]))
    width, height = photo.picture.size
    left, _, right, _ = box_around(classes > 0, (width, height))
    left, right = (0, max(left, 32)) if left > width - right else (min(right, width - 32), width)
    tall = min(height, (right - left) * rng.uniform(0.8, 2))
    top = rng.uniform(0, height - tall)
    return _crop(photo, np.array([left, top, right, top + tall]))


def _on_backdrop(photo: Labelled, keep: np.ndarray, rng: Generator) -> Labelled:
    backdrop = _blank(photo.picture.size, min(255, int(rng.integers(215, 300))))
    for target, source in zip(backdrop, photo, strict=True):
        target.paste(source, mask=Image.fromarray(keep))
    return backdrop


def _blank(size: tuple[int, int], grey: int) -> Labelled:
    return Labelled(Image.new("RGB", size, (grey, grey, grey)), Image.new("L", size))


def _crop(photo: Labelled, box: np.ndarray) -> Labelled:
    left, top, right, bottom = np.clip(box, 0, photo.picture.size * 2).astype(int).tolist()
    return Labelled(*(image.crop((left, top, right, bottom)) for image in photo))
