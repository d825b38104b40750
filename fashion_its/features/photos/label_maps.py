"""Label maps that take the parser's place: which is whose, and what its values mean."""

import filecmp
import functools
import io
import json
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import UInt8
from PIL import Image, PngImagePlugin

from fashion_its.errors import InputError
from fashion_its.features.photos.decoding import UnreadablePhoto, open_image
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
from fashion_its.features.photos.signing import is_untouched

SHAPE_TOLERANCE = 0.03
HEAD = 0.15  # of the garments' height: how far a person usually reaches above them
_STAMP_KEY = "fashion-its"


class Stamp(NamedTuple):
    """What `parse` records inside a map, so that it goes wherever the map is copied."""

    crop: list[float]  # left, top, right and bottom, as shares of the photo; empty with no person
    photo_bytes: int  # tells photos of one name apart without reading them


class LabelMap(NamedTuple):
    path: Path
    numbering: Numbering
    authority: str  # what gave the numbering
    stamp: Stamp | None


def stamped_png(labels: Image.Image, crop: list[float], photo: str) -> bytes:
    notes, buffer = PngImagePlugin.PngInfo(), io.BytesIO()
    stamp = Stamp(crop, Path(photo).stat().st_size)
    notes.add_text(_STAMP_KEY, json.dumps(stamp._asdict()))
    labels.save(buffer, "PNG", pnginfo=notes)
    return buffer.getvalue()


def read_stamp(path: Path) -> Stamp | None:
    try:
        with PngImagePlugin.PngImageFile(path) as image:  # Only the header is read.
            return Stamp(**json.loads(image.info[_STAMP_KEY]))
    except (OSError, SyntaxError, KeyError, TypeError, ValueError):
        return None


def numbering_files(folder: Path) -> list[Path]:
    """The files that can change what the values of the maps in `folder` mean."""
    names = _names_file(folder, folder)
    return [names, names.with_name(GARMENTS_FILE)] if names else []


def _names_file(place: Path, folder: Path) -> Path | None:
    """The label_names.txt nearest to the maps in `place`, which is in the user's `folder`."""
    inside = [above for above in (place, *place.parents) if above.is_relative_to(folder)]
    paths = [above / NAMES_FILE for above in (*inside, *folder.resolve().parents)]
    # Further up than beside the folder, only `parse` would have put one there for these maps.
    near, far = paths[: len(inside) + 1], paths[len(inside) + 1 :]
    return next(filter(Path.is_file, near), None) or next(filter(lists_our_labels, far), None)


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
        names_file, read_names = functools.cache(_names_file), functools.cache(read_numbering)
        self._maps: dict[str, LabelMap] = {}
        for path, stamp in zip(claims, in_threads(read_stamp, list(claims)), strict=True):
            if names := names_file(path.parent, folder):
                found = LabelMap(path, read_names(names), str(names), stamp)
            elif stamp:
                found = LabelMap(path, LABEL_NAMES, "parse", stamp)
            else:
                found = LabelMap(path, SCHEMES[scheme], f"features.label_scheme={scheme}", None)
            if stamp and found.numbering[: len(LABEL_NAMES)] != LABEL_NAMES:
                raise InputError(
                    f"{path} was written by parse, which numbers labels otherwise than {names}. "
                    "Keep parse's maps in a folder with the label_names.txt that it wrote."
                )
            self._maps |= dict.fromkeys(_rightful(path, stamp, claims[path]), found)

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
        class_of = np.array([CLASS_NAMES.index(name) for name in found.numbering], np.uint8)
        classes = class_of[labels.astype(int)]
        crop = found.stamp.crop if found.stamp else None
        if crop == [] and is_untouched(found.path):  # A product shot, to be described as a whole.
            return np.zeros_like(classes)
        return classes if "body" in found.numbering else _with_body(classes, crop)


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
