"""Makes rare garments out of common ones by dyeing: dark hands are gloves, dark legs are tights."""

import numpy as np
from jaxtyping import Bool, UInt8
from numpy.random import Generator
from PIL import Image, ImageFilter
from scipy import ndimage

from fashion_its.features.photos.labels import BODY, CLASS_NAMES
from fashion_its.features.photos.parser.labelled import Labelled

Mask = Bool[np.ndarray, "height width"]
CLASS = {name: number for number, name in enumerate(CLASS_NAMES)}
ONE_PIECE = {"pants": "jumpsuit", "skirt": "dress"}  # with the upper in the same cloth


def dyed(photo: Labelled, rng: Generator) -> Labelled:
    picture, classes = photo.picture.copy(), np.array(photo.classes)

    def dye(parts: list[Mask], garment: str, colour: np.ndarray) -> None:
        for part in parts:
            _paint(picture, part, colour, rng)
            classes[part] = CLASS[garment]

    worn = {name: classes == number for name, number in CLASS.items() if np.any(classes == number)}
    lower = next((name for name in ONE_PIECE if name in worn), None)
    if lower and "upper" in worn and "coat" not in worn and rng.random() < 0.6:
        dye([worn["upper"], worn[lower]], ONE_PIECE[lower], _colour(rng, dark=0.3))
    else:  # Dyed cloth must not give a garment away.
        for name in ("upper", "coat", "dress", "pants", "skirt"):
            if name in worn and rng.random() < 0.3:
                dye([worn[name]], name, _colour(rng, dark=0.3))
    hands, legs = _hands_and_legs(classes)
    if rng.random() < 0.4:
        dye(hands, "glove", _colour(rng, dark=0.7))
    if "pants" not in worn and rng.random() < 0.4:
        dye(legs, "socks", _colour(rng, dark=0.8))
    return Labelled(picture, Image.fromarray(classes))


def _hands_and_legs(classes: UInt8[np.ndarray, "height width"]) -> tuple[list[Mask], list[Mask]]:
    """Patches of skin, told apart by their size and their place along the person."""
    person_rows = np.flatnonzero(classes.any(1))
    patches, _ = ndimage.label(classes == BODY)
    hands, legs = [], []
    for number, (rows, _) in enumerate(ndimage.find_objects(patches), start=1):
        top, bottom = (np.array([rows.start, rows.stop]) - person_rows[0]) / len(person_rows)
        if top > 0.27 and bottom < 0.64 and 0.03 < bottom - top < 0.12:
            hands.append(patches == number)
        elif top > 0.45 and bottom > 0.7 and bottom - top > 0.1:
            legs.append(patches == number)
    return hands, legs


def _colour(rng: Generator, dark: float) -> np.ndarray:
    if rng.random() < dark:
        return rng.uniform(15, 45) + rng.uniform(-5, 5, 3)
    return rng.uniform(50, 200) + rng.uniform(-60, 60, 3) * rng.random()


def _paint(picture: Image.Image, part: Mask, colour: np.ndarray, rng: Generator) -> None:
    """Keeps the folds and shadows, at a contrast that does not depend on the old colour."""
    light = np.asarray(picture.convert("L"), np.float32)
    shading = ((light - np.median(light[part])) / (light[part].std() + 8)).clip(-2.5, 2)
    cloth = colour + shading[..., None] * (6 + colour * rng.uniform(0.1, 0.2))
    edge = Image.fromarray(ndimage.binary_dilation(part) * np.uint8(255))
    painted = Image.fromarray(cloth.clip(0, 255).astype(np.uint8))
    picture.paste(painted, mask=edge.filter(ImageFilter.GaussianBlur(0.7)))
