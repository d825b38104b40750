"""`fashion-its parse`: a label map, and an overlay to look at, for each photo in a folder.

Each file carries a digest of itself. So the next run knows its own untouched files wherever the
last one was killed, and replaces no others.
"""

import functools
import hashlib
import io
import logging
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from jaxtyping import UInt8
from PIL import Image, ImageDraw

from fashion_its.errors import InputError
from fashion_its.features.photos import label_maps
from fashion_its.features.photos.decoding import (
    SUFFIXES,
    Photo,
    UnreadablePhoto,
    open_image,
    read_photo,
)
from fashion_its.features.photos.labels import LABEL_NAMES, NAMES_FILE, SCHEMES, lists_our_labels
from fashion_its.features.photos.prefetch import in_threads, loaded_blocks
from fashion_its.storage import files
from fashion_its.storage.caches import file_stamps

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
_OVERLAY_MARK = b"fashion-its overlay "
_UNSIGNED = _OVERLAY_MARK + b"0" * 64


class Outputs(NamedTuple):
    label_map: Path
    overlay: Path


def parse_folder(photos: Path, out: Path) -> dict[str, str]:
    """Writes to `out`, mirroring subfolders. Returns the unreadable photos, with the reasons."""
    photos, out = Path(photos), Path(out)
    targets = _targets(photos, out)
    checked = {path: file_stamps([path]) for outputs in targets.values() for path in outputs}
    _require_replaceable(targets, out)
    problems: dict[str, str] = {}
    for number, block in enumerate(_parsed_blocks(targets, problems)):
        if number == 0:  # Before any map, so that a killed run's maps are read rightly too.
            _begin(photos, out, set(checked))
        in_threads(functools.partial(_write, targets, checked), *block)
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
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file; choose a folder for the label maps.")
    own_output = out.resolve() if out.resolve().is_relative_to(photos.resolve()) else None
    earlier = {path.parent for path in photos.rglob(NAMES_FILE) if lists_our_labels(path)}
    found = [
        path.relative_to(photos)
        for path in sorted(photos.rglob("*"))
        if path.suffix.lower() in SUFFIXES
        and not (own_output and path.resolve().is_relative_to(own_output))
        and not any(part.startswith(".") for part in path.relative_to(photos).parts)
        and not any(_is_output(path, folder) for folder in earlier)
    ]
    if not found:
        raise InputError(f"{photos} holds no photos ({', '.join(SUFFIXES)}).")
    uses = Counter(str(name).casefold() for path in found for name in (path, path.with_suffix("")))
    targets = {}
    for path in found:
        name = path if uses[str(path.with_suffix("")).casefold()] > 1 else path.with_suffix("")
        targets[str(photos / path)] = Outputs(out / f"{name}.png", out / OVERLAYS / f"{name}.jpg")
    return targets


def _is_output(path: Path, folder: Path) -> bool:
    """Whether this is an overlay or a map of an earlier run into `folder`, and so no photo."""
    if not path.is_relative_to(folder):
        return False
    name = path.relative_to(folder)
    overlay = folder / OVERLAYS / name.with_suffix(".jpg")
    return name.parts[0] == OVERLAYS or (path.suffix == ".png" and overlay.exists())


def _parsed_blocks(
    targets: dict[str, Outputs], problems: dict[str, str]
) -> Iterator[tuple[list[str], list[Photo], list["Parse"]]]:
    from fashion_its.features.photos.parser.parsing import DECODED_SIDE, shipped_parser

    load = functools.partial(read_photo, longest_side=DECODED_SIDE)
    for block in loaded_blocks(list(targets), load, PHOTOS_AT_ONCE, problems):
        parses = shipped_parser()([photo.picture for photo in block.values()])
        yield list(block), list(block.values()), parses


def _require_replaceable(targets: dict[str, Outputs], out: Path) -> None:
    names = out / NAMES_FILE
    if _is_taken(names) and not lists_our_labels(names):
        raise _in_the_way(names)
    for folder in {path.parent for outputs in targets.values() for path in outputs}:
        for parent in (folder, *folder.parents):
            if _is_taken(parent) and not parent.is_dir():
                raise _in_the_way(parent)
    doubts = dict(zip(targets, in_threads(_unproven, list(targets.values())), strict=True))
    # Release 0.1.0 signed nothing. Its files are known by equalling what the parser gives again.
    for block in _parsed_blocks({p: targets[p] for p in targets if doubts[p]}, {}):
        for source, photo, parse in zip(*block, strict=True):
            for path, content in zip(targets[source], _contents(source, photo, parse), strict=True):
                if path in doubts[source] and not _is_unsigned_copy(path, content):
                    raise _in_the_way(path)


def _is_taken(path: Path) -> bool:
    return path.is_symlink() or path.exists()


def _unproven(outputs: Outputs) -> list[Path]:
    """Those that exist and whose own digest does not vouch for them."""
    checks = (label_maps.is_untouched, _is_untouched_overlay)
    return [
        path
        for path, untouched in zip(outputs, checks, strict=True)
        if path.is_symlink() or (path.exists() and not (path.is_file() and untouched(path)))
    ]


def _is_unsigned_copy(path: Path, content: bytes) -> bool:
    ours = Image.open(io.BytesIO(content))
    try:
        with open_image(path) as (image, _):
            same = image.mode == ours.mode and np.array_equal(np.asarray(image), np.asarray(ours))
            return same and image.info.keys() <= ours.info.keys() and not path.is_symlink()
    except UnreadablePhoto:
        return False


def _in_the_way(path: Path) -> InputError:
    return InputError(
        f"{path} is in the way: parse did not write it, or it has been edited since. "
        "Move it away, or choose another --out."
    )


def _begin(photos: Path, out: Path, outputs: set[Path]) -> None:
    """Clears what a killed run left half written, and names the labels."""
    out.mkdir(parents=True, exist_ok=True)
    for partial in out.rglob(".*.partial"):
        name = re.fullmatch(r"\.(.+)\.[0-9a-f]{8}\.partial", partial.name)
        if name and (name[1] == NAMES_FILE or partial.with_name(name[1]) in outputs):
            partial.unlink(missing_ok=True)
    if (out / NAMES_FILE).exists():
        return
    others = (
        path
        for path in out.rglob("*.png")
        if path not in outputs and not (photos.is_relative_to(out) and path.is_relative_to(photos))
    )
    if foreign := next(filter(_is_foreign_map, others), None):
        logger.warning(
            "%s is not written, as it would renumber label maps of yours, such as %s.",
            *(out / NAMES_FILE, foreign),
        )
    else:
        files.write_text(out / NAMES_FILE, "\n".join(LABEL_NAMES) + "\n")


def _is_foreign_map(path: Path) -> bool:
    highest = label_maps.highest_value(path)
    return 0 < highest < len(SCHEMES["lip"]) and not label_maps.read_stamp(path)


def _write(
    targets: dict[str, Outputs], checked: dict[Path, str], source: str, photo: Photo, parse: "Parse"
) -> None:
    for path, content in zip(targets[source], _contents(source, photo, parse), strict=True):
        if path.exists() and file_stamps([path]) != checked[path]:  # Edited during a long run.
            raise _in_the_way(path)
        path.parent.mkdir(parents=True, exist_ok=True)
        with files.writing(path) as file:
            file.write(content)


def _contents(source: str, photo: Photo, parse: "Parse") -> tuple[bytes, bytes]:
    """The signed map and overlay."""
    labels = parse.label_map(photo.picture.size)
    full = Image.fromarray(labels).resize(photo.full_size, Image.Resampling.NEAREST)
    crop = (
        (np.array(parse.box) / np.tile(photo.picture.size, 2)).tolist() if parse.has_person else []
    )
    buffer = io.BytesIO()
    _overlay(photo.picture, labels, parse).save(buffer, "JPEG", comment=_UNSIGNED)
    return label_maps.stamped_png(full, crop, source), _signed(buffer.getvalue())


def _signed(unsigned: bytes) -> bytes:
    digest = hashlib.sha256(unsigned).hexdigest().encode()
    return unsigned.replace(_UNSIGNED, _OVERLAY_MARK + digest, 1)


def _is_untouched_overlay(path: Path) -> bool:
    content = path.read_bytes()
    unsigned, marks = re.subn(_OVERLAY_MARK + b"[0-9a-f]{64}", _UNSIGNED, content, count=1)
    return marks == 1 and _signed(unsigned) == content


def _overlay(
    picture: Image.Image, labels: UInt8[np.ndarray, "height width"], parse: "Parse"
) -> Image.Image:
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
