"""A picture in which to check a label map by eye."""

import io

import numpy as np
from jaxtyping import UInt8
from PIL import Image, ImageDraw

from fashion_its.features.photos.labels import LABEL_NAMES

COLOURS = (
    *("#000000", "#e6194b", "#4363d8", "#f032e6", "#9a6324", "#3cb44b"),
    *("#f58231", "#ffe119", "#42d4f4", "#911eb4", "#bfef45", "#469990"),
)
LEGEND_WIDTH, LEGEND_LINE = 96, 18


def overlay_jpeg(
    picture: Image.Image, labels: UInt8[np.ndarray, "height width"], crop: tuple[int, ...] | None
) -> bytes:
    """The photo with its garments tinted and its crop outlined, beside a legend."""
    tints = Image.fromarray(labels)
    tints.putpalette(bytes.fromhex("".join(COLOURS).replace("#", "")))
    height = max(picture.height, LEGEND_LINE * len(LABEL_NAMES))
    sheet = Image.new("RGB", (picture.width + LEGEND_WIDTH, height), "white")
    sheet.paste(picture)
    sheet.paste(tints.convert("RGB"), mask=Image.fromarray((labels > 0) * np.uint8(140)))
    draw = ImageDraw.Draw(sheet)
    if crop:
        draw.rectangle(crop, outline="yellow", width=2)
    for line, label in enumerate(np.unique(labels[labels > 0])):
        left, top = picture.width + 6, 6 + LEGEND_LINE * line
        draw.rectangle((left, top, left + 12, top + 12), fill=COLOURS[label])
        draw.text((left + 18, top), LABEL_NAMES[label], fill="black", font_size=13)
    buffer = io.BytesIO()
    sheet.save(buffer, "JPEG", comment="fashion-its overlay")
    return buffer.getvalue()
