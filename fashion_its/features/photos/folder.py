"""`fashion-its parse`: a label map, and an overlay to look at, for each photo in a folder."""

import functools
import logging
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image, ImageDraw

from fashion_its.errors import InputError
from fashion_its.features.photos.decoding import SUFFIXES, Photo, read_photo
from fashion_its.features.photos.labels import LABEL_NAMES
from fashion_its.features.photos.prefetch import in_threads, loaded_blocks

if TYPE_CHECKING:
    from fashion_its.features.photos.parser.parsing import Parse

logger = logging.getLogger(__name__)

OVERLAYS = "overlays"
COLOURS = (
    *("#000000", "#e6194b", "#4363d8", "#f032e6", "#9a6324", "#3cb44b"),
    *("#f58231", "#ffe119", "#42d4f4", "#911eb4", "#bfef45", "#469990"),
)
LEGEND_WIDTH, LEGEND_LINE = 96, 18
PHOTOS_AT_ONCE = 40


def parse_folder(photos: Path, out: Path) -> dict[str, str]:
    """Writes to `out`, mirroring subfolders. Returns the unreadable photos, with the reasons."""
    from fashion_its.features.photos.parser.parsing import DECODED_SIDE, shipped_parser

    targets = _targets(Path(photos), Path(out))
    problems: dict[str, str] = {}
    load = functools.partial(read_photo, longest_side=DECODED_SIDE)
    for block in loaded_blocks(list(targets), load, PHOTOS_AT_ONCE, problems):
        parses = shipped_parser()([photo.picture for photo in block.values()])
        names = [targets[path] for path in block]
        in_threads(functools.partial(_write, Path(out)), names, list(block.values()), parses)
    for path, reason in problems.items():
        logger.warning("Cannot read %s: %s.", path, reason)
    if len(problems) == len(targets):
        raise InputError(f"None of the {len(targets)} photos in {photos} can be read.")
    (Path(out) / "label_names.txt").write_text("\n".join(LABEL_NAMES) + "\n", encoding="utf-8")
    return problems


def _targets(photos: Path, out: Path) -> dict[str, Path]:
    """Each photo's label map, relative to `out`. Photos that share a stem keep their suffix."""
    if not photos.is_dir():
        raise InputError(f"{photos} is not a folder of photos.")
    if photos.resolve() in (out.resolve(), out.resolve() / OVERLAYS):
        raise InputError(f"Writing to {out} could overwrite the photos; choose another folder.")
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file; choose a folder for the label maps.")
    own_output = out.resolve() if out.resolve().is_relative_to(photos.resolve()) else None
    found = [
        path.relative_to(photos)
        for path in sorted(photos.rglob("*"))
        if path.suffix.lower() in SUFFIXES
        and not (own_output and path.resolve().is_relative_to(own_output))
        and not any(part.startswith(".") for part in path.relative_to(photos).parts)
    ]
    if not found:
        raise InputError(f"{photos} holds no photos ({', '.join(SUFFIXES)}).")
    uses = Counter(str(path.with_suffix("")).casefold() for path in found)
    return {
        str(photos / path): Path(f"{path}.png")
        if uses[str(path.with_suffix("")).casefold()] > 1
        else path.with_suffix(".png")
        for path in found
    }


def _write(out: Path, name: Path, photo: Photo, parse: "Parse") -> None:
    labels = parse.label_map(photo.picture.size)
    images = {
        out / name: Image.fromarray(labels).resize(photo.full_size, Image.Resampling.NEAREST),
        out / OVERLAYS / name.with_suffix(".jpg"): _overlay(photo.picture, labels, parse),
    }
    for path, image in images.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_name(f".{path.name}")
        image.save(partial)
        partial.replace(path)


def _overlay(picture: Image.Image, labels: np.ndarray, parse: "Parse") -> Image.Image:
    """The photo with its garments tinted and its crop outlined, beside a legend."""
    tints = Image.fromarray(labels)
    tints.putpalette(bytes.fromhex("".join(COLOURS).replace("#", "")))
    height = max(picture.height, LEGEND_LINE * len(LABEL_NAMES))
    sheet = Image.new("RGB", (picture.width + LEGEND_WIDTH, height), "white")
    sheet.paste(picture)
    sheet.paste(tints.convert("RGB"), mask=Image.fromarray((labels > 0) * np.uint8(140)))
    draw = ImageDraw.Draw(sheet)
    if parse.has_person:
        draw.rectangle(parse.box, outline="yellow", width=2)
    for line, label in enumerate(np.unique(labels[labels > 0])):
        left, top = picture.width + 6, 6 + LEGEND_LINE * line
        draw.rectangle((left, top, left + 12, top + 12), fill=COLOURS[label])
        draw.text((left + 18, top), LABEL_NAMES[label], fill="black", font_size=13)
    return sheet
