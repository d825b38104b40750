"""Pictures that the photo tests make for themselves."""

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from fashion_its.features.photos.labels import CLASS_NAMES
from fashion_its.features.photos.parser.parsing import Parse

# Points of `person`, as (row, column).
ON_SHIRT, ON_TROUSERS, ON_WALL = (85, 55), (150, 45), (120, 160)


def person(shirt=(200, 30, 40)):
    """Someone in a shirt and jeans, left of the middle, who is real enough for the parser."""
    image, skin = Image.new("RGB", (200, 260), (205, 205, 200)), (224, 172, 140)
    draw = ImageDraw.Draw(image)
    draw.rectangle((0, 215, 200, 260), (150, 150, 145))
    draw.ellipse((42, 14, 70, 46), (60, 40, 25))
    draw.rectangle((51, 44, 61, 58), skin)
    draw.ellipse((45, 22, 67, 50), skin)
    for side in (-1, 1):
        draw.ellipse((55 + 5 * side, 32, 57 + 5 * side, 34), "black")
        draw.line((56 + 22 * side, 66, 56 + 31 * side, 134), skin, 8)
        draw.line((56 + 18 * side, 60, 56 + 26 * side, 88), shirt, 12)
        draw.line((56 + 9 * side, 120, 56 + 13 * side, 226), (45, 65, 115), 18)
        draw.ellipse((45 + 15 * side, 224, 67 + 15 * side, 238), (25, 20, 20))
    draw.line((53, 43, 59, 43), (160, 70, 70))
    draw.polygon([(36, 56), (50, 54), (56, 60), (62, 54), (76, 56), (74, 124), (38, 124)], shirt)
    grain = np.random.default_rng(0).normal(0, 4, (260, 200, 1))
    pixels = np.asarray(image.filter(ImageFilter.GaussianBlur(0.8))) + grain
    return Image.fromarray(np.uint8(pixels.clip(0, 255)))


def parse_by_brightness(pictures):
    """A quick stand-in for the parser: a shirt on dark pixels, and trousers on the others."""
    parses = []
    for picture in pictures:
        box = (picture.width // 4, 2, picture.width - 4, picture.height - 2)
        dark = np.asarray(picture.crop(box).convert("L")) < 128
        chances = np.zeros((len(CLASS_NAMES), *dark.shape), np.float32)
        chances[CLASS_NAMES.index("upper")], chances[CLASS_NAMES.index("pants")] = dark, ~dark
        parses.append(Parse(True, box, chances))
    return parses


def save_photos(folder, *names):
    """Small photos that differ in content and in file size. Returns their paths."""
    for number, name in enumerate(names):
        blocks = np.random.default_rng(number).integers(256, size=(6, 4), dtype=np.uint8)
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        size = (32 + 8 * number, 48 + 12 * number)
        Image.fromarray(blocks).resize(size, Image.Resampling.NEAREST).save(folder / name)
    return [str(folder / name) for name in names]


def unsign(folder):
    """Makes `parse`'s output what release 0.1.0 wrote: the same pictures, with no notes."""
    for path in folder.rglob("*.png"):
        Image.fromarray(np.asarray(Image.open(path))).save(path)
    for path in folder.rglob("*.jpg"):
        content = path.read_bytes()
        start = content.index(b"\xff\xfe")  # the comment, then its length
        path.write_bytes(content[:start] + content[start + 2 + content[start + 3] :])
