"""`fashion-its parse`: a label map, and an overlay to look at, for each photo in a folder."""

import functools
import logging
import os
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from etils import epath
from PIL import Image

from fashion_its.errors import InputError
from fashion_its.features.photos.decoding import SUFFIXES, Photo, read_photo
from fashion_its.features.photos.label_maps import read_stamp, stamped_png
from fashion_its.features.photos.labels import LABEL_NAMES, NAMES_FILE, lists_our_labels
from fashion_its.features.photos.overlay import overlay_jpeg
from fashion_its.features.photos.prefetch import in_threads, loaded_blocks
from fashion_its.features.photos.signing import is_untouched, signed
from fashion_its.storage import files

if TYPE_CHECKING:
    from fashion_its.features.photos.parser.parsing import Parse

logger = logging.getLogger(__name__)

OVERLAYS = "overlays"
PHOTOS_AT_ONCE = 40
Outputs = tuple[Path, Path]  # a photo's label map and overlay


def parse_folder(photos: Path, out: Path) -> dict[str, str]:
    """Writes to `out`, mirroring subfolders. Returns the unreadable photos, with the reasons."""
    from fashion_its.features.photos.parser.parsing import DECODED_SIDE, shipped_parser

    photos, out = Path(photos), Path(out)
    targets = _targets(photos, out)
    outputs = [path for pair in targets.values() for path in pair]
    in_threads(_require_replaceable, [out / NAMES_FILE, *outputs])
    for folder in filter(Path.is_dir, {out, *(path.parent for path in outputs)}):
        files.remove_partial_files(epath.Path(folder))
    problems: dict[str, str] = {}
    load = functools.partial(read_photo, longest_side=DECODED_SIDE)
    for number, block in enumerate(loaded_blocks(list(targets), load, PHOTOS_AT_ONCE, problems)):
        parses = shipped_parser()([photo.picture for photo in block.values()])
        if number == 0:  # Before any map, so that a killed run's maps are read rightly too.
            _name_labels(out, set(map(Path, targets)))
        in_threads(functools.partial(_write, targets), list(block), list(block.values()), parses)
    for path, reason in problems.items():
        logger.warning("Cannot read %s: %s.", path, reason)
    if len(problems) == len(targets):
        raise InputError(f"None of the {len(targets)} photos in {photos} can be read.")
    return problems


def _targets(photos: Path, out: Path) -> dict[str, Outputs]:
    """Each photo's files. Photos whose maps could be confused keep their suffix."""
    if not photos.is_dir():
        raise InputError(f"{photos} is not a folder of photos.")
    if photos.resolve() in (out.resolve(), out.resolve() / OVERLAYS):
        raise InputError(f"Writing to {out} could overwrite the photos; choose another folder.")
    own_output = out.resolve() if out.resolve().is_relative_to(photos.resolve()) else None
    found = [
        path.relative_to(photos)
        for path in sorted(photos.rglob("*"))
        if path.suffix.lower() in SUFFIXES
        and not (own_output and path.resolve().is_relative_to(own_output))
        and not any(part.startswith(".") for part in path.relative_to(photos).parts)
        and not is_untouched(path)  # An earlier run's output is no photo.
    ]
    if not found:
        raise InputError(f"{photos} holds no photos ({', '.join(SUFFIXES)}).")
    uses = Counter(str(name).casefold() for path in found for name in (path, path.with_suffix("")))
    targets = {}
    for path in found:
        name = path if uses[str(path.with_suffix("")).casefold()] > 1 else path.with_suffix("")
        targets[str(photos / path)] = (out / f"{name}.png", out / OVERLAYS / f"{name}.jpg")
    return targets


def _require_replaceable(path: Path) -> None:
    """Refuses a user's file at `path`, or where one of its folders must go."""
    taken = next(filter(os.path.lexists, (path, *path.parents)))
    is_ours = lists_our_labels(path) if path.name == NAMES_FILE else is_untouched(path)
    if path.is_symlink() or not (is_ours if taken == path else taken.is_dir()):
        raise InputError(
            f"{taken} is in the way: it has been edited, or this release's parse did not write it. "
            "Move it away, or choose another --out."
        )


def _name_labels(out: Path, photos: set[Path]) -> None:
    out.mkdir(parents=True, exist_ok=True)
    if (out / NAMES_FILE).exists():
        return
    others = (path for path in out.rglob("*.png") if path not in photos and not read_stamp(path))
    if other := next(others, None):
        logger.warning("%s is not written, as it would renumber maps like %s.", NAMES_FILE, other)
    else:
        files.write_text(out / NAMES_FILE, "\n".join(LABEL_NAMES) + "\n")


def _write(targets: dict[str, Outputs], source: str, photo: Photo, parse: "Parse") -> None:
    labels = parse.label_map(photo.picture.size)
    full = Image.fromarray(labels).resize(photo.full_size, Image.Resampling.NEAREST)
    box = parse.box if parse.has_person else None
    crop = (np.array(box) / np.tile(photo.picture.size, 2)).tolist() if box else []
    contents = stamped_png(full, crop, source), overlay_jpeg(photo.picture, labels, box)
    for path, content in zip(targets[source], contents, strict=True):
        _require_replaceable(path)  # It may have been edited during a long run.
        path.parent.mkdir(parents=True, exist_ok=True)
        with files.writing(path) as file:
            file.write(signed(content))
