"""Label maps that take the parser's place: which is whose, and what its values mean."""

import filecmp
import functools
import hashlib
import io
import itertools
import json
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import UInt8
from PIL import Image, PngImagePlugin

from fashion_its.errors import InputError
from fashion_its.features.photos.decoding import UnreadablePhoto, load_photo, open_image
from fashion_its.features.photos.labels import (
    BODY,
    CLASS_NAMES,
    GARMENTS_FILE,
    LABEL_NAMES,
    NAMES_FILE,
    SCHEMES,
    Numbering,
    lists_our_labels,
    read_numbering,
)
from fashion_its.features.photos.prefetch import in_threads

SHAPE_TOLERANCE = 0.03
HEAD = 0.15  # of the garments' height: how far a person usually reaches above them
_STAMP_KEY = "fashion-its"
_SAMPLED_MAPS = 4


class Stamp(NamedTuple):
    """What `parse` records inside a map, so that it goes wherever the map is copied."""

    pixels: str  # a digest, which tells whether the map has been edited
    crop: list[float]  # left, top, right and bottom, as shares of the photo; empty with no person
    photo_bytes: int  # tells photos of one name apart without reading them


class LabelMap(NamedTuple):
    path: Path
    numbering: Numbering
    authority: str  # what gave the numbering
    stamp: Stamp | None


def stamped_png(labels: Image.Image, crop: list[float], photo: str) -> bytes:
    notes, buffer = PngImagePlugin.PngInfo(), io.BytesIO()
    stamp = Stamp(_digest(labels), crop, Path(photo).stat().st_size)
    notes.add_text(_STAMP_KEY, json.dumps(stamp._asdict()))
    labels.save(buffer, "PNG", pnginfo=notes)
    return buffer.getvalue()


def read_stamp(path: Path) -> Stamp | None:
    try:
        with PngImagePlugin.PngImageFile(path) as image:  # Only the header is read.
            fields = json.loads(image.info[_STAMP_KEY])
        return Stamp._make(fields[name] for name in Stamp._fields)
    except (OSError, SyntaxError, KeyError, TypeError, ValueError):
        return None


def is_untouched(path: Path) -> bool:
    """Whether `parse` wrote this map and no one has edited it since."""
    if not (stamp := read_stamp(path)):
        return False
    try:
        with open_image(path) as (image, _):
            return _digest(image) == stamp.pixels and list(image.info) == [_STAMP_KEY]
    except UnreadablePhoto:
        return False


def _digest(labels: Image.Image) -> str:
    return hashlib.sha256(f"{labels.mode} {labels.size}".encode() + labels.tobytes()).hexdigest()


def highest_value(path: Path) -> int:
    """Of a picture with one channel; -1 for any other file."""
    try:
        with open_image(path) as (image, _):
            return int(np.asarray(image).max()) if len(image.getbands()) == 1 else -1
    except UnreadablePhoto:
        return -1


def names_files(folder: Path) -> list[Path]:
    """The label_names.txt that apply to all of `folder`, nearest first."""
    candidates = [place / NAMES_FILE for place in (folder.resolve(), *folder.resolve().parents)]
    # Further up than beside the folder, only `parse` would have put one there for these maps.
    return [
        *(path for path in candidates[:2] if path.is_file()),
        *filter(lists_our_labels, candidates[2:]),
    ]


def numbering_files(folder: Path) -> list[Path]:
    """The files that can change what the values of the maps in `folder` mean."""
    return [
        path for names in names_files(folder) for path in (names, names.with_name(GARMENTS_FILE))
    ]


class LabelMaps:
    """The maps in `folder` of these photos. `scheme` numbers those whose files do not tell."""

    def __init__(self, folder: Path, scheme: str, photos: Sequence[str]) -> None:
        if scheme not in SCHEMES:
            raise InputError(f"The label scheme is {scheme!r}; use {', '.join(SCHEMES)}.")
        if not folder.is_dir():
            raise InputError(f"The label maps' folder {folder} does not exist.")
        self.folder = folder
        claims = defaultdict(list)
        for photo in dict.fromkeys(photos):
            if path := self._named_after(photo):
                claims[path].append(photo)
        self._names_file = functools.cache(self._nearest_names_file)
        numbering = functools.cache(read_numbering)
        self._maps: dict[str, LabelMap] = {}
        unnamed = {}
        for path, stamp in zip(claims, in_threads(read_stamp, list(claims)), strict=True):
            names = self._names_file(path.parent, path.resolve().parent)
            if stamp and names and numbering(names)[: len(LABEL_NAMES)] != LABEL_NAMES:
                raise InputError(
                    f"{path} was written by parse, which numbers labels otherwise than {names}. "
                    "Keep parse's maps in a folder with the label_names.txt that it wrote."
                )
            for photo in _rightful(path, stamp, claims[path]):
                if names:
                    self._maps[photo] = LabelMap(path, numbering(names), str(names), stamp)
                elif stamp:
                    self._maps[photo] = LabelMap(path, LABEL_NAMES, "parse", stamp)
                else:
                    unnamed[photo] = path
        rest = SCHEMES[scheme], f"features.label_scheme={scheme}"
        if _match_our_parser(unnamed, SCHEMES[scheme]):
            rest = LABEL_NAMES, "parse"
        self._maps |= {photo: LabelMap(path, *rest, None) for photo, path in unnamed.items()}

    def find(self, photo: str) -> LabelMap | None:
        return self._maps.get(photo)

    def _named_after(self, photo: str) -> Path | None:
        """For `x/anna/1.jpg`: `x/anna/1.png` in the folder, else `anna/1.png`, else `1.png`."""
        path = Path(photo).absolute()
        try:
            path.stat()
        except (OSError, ValueError):  # A missing photo claims no map.
            return None
        for start in range(1, len(path.parts)):
            for name in (f"{path.name}.png", f"{path.stem}.png"):
                found = self.folder.joinpath(*path.parts[start:-1], name)
                if found.is_file() and not found.samefile(path):
                    return found
        return None

    def _nearest_names_file(self, place: Path, linked: Path) -> Path | None:
        """For maps that lie in `place`, or are links from there to `linked`."""
        inside = [p / NAMES_FILE for p in (place, *place.parents) if p.is_relative_to(self.folder)]
        outside = (*names_files(linked), *names_files(self.folder))
        return next(filter(Path.is_file, (*inside, *outside)), None)

    def read(self, found: LabelMap, size: tuple[int, int]) -> UInt8[np.ndarray, "height width"]:
        """The map's classes, redrawn at its upright photo's `size`."""
        try:
            with open_image(found.path) as (image, _):
                labels = np.asarray(image.resize(size, Image.Resampling.NEAREST))
        except UnreadablePhoto as error:  # A fault of the setting, not of one post.
            raise InputError(str(error)) from error
        if labels.ndim != 2 or labels.max() >= len(found.numbering):
            raise InputError(
                f"{found.path} is not a label map as {found.authority} numbers them: one channel "
                f"with values up to {len(found.numbering) - 1}. Save it so, or give its numbering "
                f"by features.label_scheme or in {found.path.with_name(NAMES_FILE)}."
            )
        if abs(image.width / image.height * size[1] / size[0] - 1) > SHAPE_TOLERANCE:
            raise InputError(
                f"{found.path} is {image.width} x {image.height}, which is not the shape of its "
                "upright photo. Label the whole photo."
            )
        classes = _classes(labels, found.numbering)
        crop = found.stamp.crop if found.stamp else None
        if crop == [] and is_untouched(found.path):  # A product shot, to be described as a whole.
            return np.zeros_like(classes)
        return classes if "body" in found.numbering else _with_body(classes, crop)


def _classes(
    labels: UInt8[np.ndarray, "height width"], numbering: Numbering
) -> UInt8[np.ndarray, "height width"]:
    return np.array([CLASS_NAMES.index(name) for name in numbering], np.uint8)[labels.astype(int)]


def _rightful(path: Path, stamp: Stamp | None, photos: list[str]) -> list[str]:
    """Of the photos that a map is named after, those that it is for. Only copies may share it."""
    if stamp:
        sources = [photo for photo in photos if Path(photo).stat().st_size == stamp.photo_bytes]
        # An untouched map of some other file has nothing that parsing this one would not give.
        if sources or is_untouched(path):
            photos = sources
    for other in photos[1:]:
        if not filecmp.cmp(photos[0], other, shallow=False):
            example = Path(Path(other).absolute().parent.name, f"{Path(other).name}.png")
            raise InputError(
                f"{path} could be the label map of {photos[0]} or of {other}. Name it after its "
                f"own photo's folder and file, as in {example}."
            )
    return photos


def _match_our_parser(maps: dict[str, Path], otherwise: Numbering) -> bool:
    """Whether maps with no stamp and no names are `parse`'s, as release 0.1.0's copies are."""
    sample: dict[str, Path] = {}
    for photo, path in itertools.islice(maps.items(), 16 * _SAMPLED_MAPS):
        highest = highest_value(path)
        if highest >= len(LABEL_NAMES):  # A face, an arm or a shoe: other parsers' maps end here.
            return False
        if highest > 0 and len(sample) < _SAMPLED_MAPS:
            sample[photo] = path
    if not sample:
        return False
    from fashion_its.features.photos.parser.parsing import DECODED_SIDE, shipped_parser

    garments = ours = theirs = 0
    for photo, path in sample.items():
        try:
            picture = load_photo(photo, DECODED_SIDE)
        except UnreadablePhoto:
            continue
        parsed = shipped_parser()([picture])[0].label_map(picture.size)
        with open_image(path) as (image, _):
            labels = np.asarray(image.resize(picture.size, Image.Resampling.NEAREST))
        labels, parsed = labels[labels > 0], parsed[labels > 0]
        garments += len(labels)
        ours += int((labels == parsed).sum())
        theirs += int((_classes(labels, otherwise) == parsed).sum())
    return ours > max(garments / 2, theirs)


def _with_body(
    classes: UInt8[np.ndarray, "height width"], crop: list[float] | None
) -> UInt8[np.ndarray, "height width"]:
    """Marks the person's bounds as body, so that the crop holds the head, as the parser's does."""
    from fashion_its.features.photos.parser.people import MARGIN

    rows, columns = np.flatnonzero(classes.any(axis=1)), np.flatnonzero(classes.any(axis=0))
    if crop:  # Less the margin, which is added again, on the sides that the photo did not cut.
        box = (np.array(crop) * np.tile(classes.shape[::-1], 2)).round()
        inward = np.not_equal(crop, (0, 0, 1, 1)) * np.array([1, 1, -1, -1])
        bounds = box + inward * (box[3] - box[1]) * MARGIN / (1 + 2 * MARGIN)
    elif len(rows):
        head = HEAD * (rows[-1] - rows[0])
        bounds = np.array([columns[0], max(rows[0] - head, 0), columns[-1], rows[-1]])
    else:
        return classes
    (left, top), (right, bottom) = np.ceil(bounds[:2]).astype(int), bounds[2:].astype(int)
    person = classes[top:bottom, left:right]
    person[person == 0] = BODY
    return classes
