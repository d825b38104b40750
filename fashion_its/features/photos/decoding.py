"""A photo's file to upright 8-bit sRGB pixels, whatever a phone or an editor did to it."""

import hashlib
import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageCms, ImageOps, UnidentifiedImageError

from fashion_its.errors import InputError

MAX_BYTES = 512 * 2**20
MAX_PIXELS = 175_000_000
FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "GIF", "BMP", "TIFF", "PPM")
# HEIC cannot be read, but is a photo, and is reported rather than passed over.
SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".webp", ".avif", ".gif", ".bmp", ".tif", ".tiff"),
    *(".ppm", ".heic"),
)
_TOO_LARGE = f"larger than {MAX_PIXELS // 10**6} megapixels or {MAX_BYTES // 2**20} MB; shrink it"

# Pillow warns from half of MAX_PIXELS, which phones exceed.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


class UnreadablePhoto(InputError):
    def __init__(self, path: str | Path, reason: str) -> None:
        super().__init__(f"Cannot read {path}: {reason}.")
        self.reason = reason


class Photo(NamedTuple):
    picture: Image.Image
    full_size: tuple[int, int]  # upright, before shrinking
    digest: int  # of the file's bytes


def load_photo(path: str | Path, longest_side: int) -> Image.Image:
    """The upright RGB picture, shrunk if a side is longer than `longest_side`."""
    return read_photo(path, longest_side).picture


def read_photo(path: str | Path, longest_side: int) -> Photo:
    with open_image(path) as (image, digest):
        width, height = image.size
        # JPEG decodes at a half, a quarter or an eighth of its size for almost nothing.
        shrink = max(1, max(image.size) // (2 * longest_side))
        image.draft(None, (max(1, width // shrink), max(1, height // shrink)))
        image.load()
        sideways = image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        profile = image.info.get("icc_profile")
        ImageOps.exif_transpose(image, in_place=True)
        picture = _opaque_8_bit(image)
        picture.thumbnail((longest_side, longest_side), Image.Resampling.BICUBIC, reducing_gap=3)
        full_size = (height, width) if sideways and image.format != "TIFF" else (width, height)
        return Photo(_to_srgb(picture, profile), full_size, digest)


@contextmanager
def open_image(path: str | Path) -> Iterator[tuple[Image.Image, int]]:
    """The undecoded image and its file's digest. Faults in the block become UnreadablePhoto."""
    try:
        if not Path(path).is_file():
            raise UnreadablePhoto(path, "there is no such file")
        if Path(path).stat().st_size > MAX_BYTES:
            raise UnreadablePhoto(path, _TOO_LARGE)
        content = Path(path).read_bytes()
        image = Image.open(io.BytesIO(content), formats=FORMATS)
        if image.width * image.height > MAX_PIXELS:
            raise UnreadablePhoto(path, _TOO_LARGE)
        yield image, _digest(content)
    except (UnreadablePhoto, MemoryError):
        raise
    except Image.DecompressionBombError as error:
        raise UnreadablePhoto(path, _TOO_LARGE) from error
    except UnidentifiedImageError as error:
        raise UnreadablePhoto(path, f"it is not one of {', '.join(FORMATS)}") from error
    except Exception as error:  # Damaged files raise nearly anything in Pillow's decoders.
        raise UnreadablePhoto(path, getattr(error, "strerror", None) or str(error)) from error


def file_digest(path: str) -> int:
    """That of `open_image`, or 0 if it would not get so far."""
    try:
        is_read = Path(path).is_file() and Path(path).stat().st_size <= MAX_BYTES
        return _digest(Path(path).read_bytes()) if is_read else 0
    except OSError:
        return 0


def _digest(content: bytes) -> int:
    return int.from_bytes(hashlib.sha256(content).digest()[:8])


def _opaque_8_bit(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):  # Pillow's own conversion clips these at 255.
        white = 1.0 if image.mode == "F" else 65535.0
        grey = np.nan_to_num(np.asarray(image, np.float32)) * (255 / white)
        return Image.fromarray(grey.round().clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        overlay = image.convert("RGBA")
        backdrop = Image.new("RGB", image.size, "white")
        backdrop.paste(overlay, mask=overlay)
        return backdrop
    return image if image.mode in ("RGB", "CMYK", "L") else image.convert("RGB")


def _to_srgb(picture: Image.Image, profile: bytes | None) -> Image.Image:
    if profile:
        # Like a browser, ignore a profile that is damaged or is for other channels.
        with suppress(ImageCms.PyCMSError):
            srgb = ImageCms.createProfile("sRGB")
            converted = ImageCms.profileToProfile(
                picture, io.BytesIO(profile), srgb, outputMode="RGB"
            )
            picture = converted or picture
    plain = picture.convert("RGB")
    plain.info.clear()
    return plain
