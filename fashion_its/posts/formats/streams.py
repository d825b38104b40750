"""Opening a file, compressed or not, as bytes or as text."""

import bz2
import codecs
import contextlib
import gzip
import io
import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TextIO

from fashion_its.errors import InputError
from fashion_its.posts.checks import MAX_DOCUMENT_BYTES, refuse_large_document

ENCODING_FIX = (
    "Save it as UTF-8, or name its encoding, as in --config.table.encoding=cp1252 "
    "(Western Windows) or utf-16-le."
)
_MARKS = {
    codecs.BOM_UTF8: "utf-8-sig",
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


def _open_zstd(path: Path) -> Any:
    import pyarrow as pa

    return io.BufferedReader(pa.input_stream(path, compression="zstd"))


def _open_zip(path: Path) -> Any:
    with zipfile.ZipFile(path) as archive:
        names = [n for n in archive.namelist() if n[-1:] != "/" and Path(n).name[:1] != "."]
        if len(names) != 1:
            raise InputError(f"{path} holds {len(names)} files, not one table. Unpack it first.")
        return archive.open(names[0])


COMPRESSED: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": _open_zstd,
    ".zip": _open_zip,
}
_DAMAGE = (OSError, EOFError, RuntimeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile)


@contextlib.contextmanager
def _open_bytes(path: Path) -> Iterator[Any]:
    unpack = COMPRESSED.get(path.suffix.lower())
    try:
        with unpack(path) if unpack else path.open("rb") as stream:
            yield stream
    except _DAMAGE as error:
        if not unpack:
            raise
        raise InputError(f"{path} cannot be unpacked: {error}. Get or compress it again.") from None


def format_suffix(path: Path) -> str:
    """The suffix of the table itself: `.csv` for `posts.csv.gz`."""
    if path.suffix.lower() == ".zip":
        with _open_bytes(path) as member:
            return Path(member.name).suffix.lower()
    return Path(path.stem if path.suffix.lower() in COMPRESSED else path).suffix.lower()


def read_whole(path: Path) -> bytes:
    """For the formats that cannot be streamed. The limit is on the unpacked size."""
    with _open_bytes(path) as stream:
        data = stream.read(MAX_DOCUMENT_BYTES + 1)
    refuse_large_document(str(path), len(data))
    return data


@contextlib.contextmanager
def open_text(path: Path, encoding: str, newline: str | None = None) -> Iterator[TextIO]:
    """The file in the encoding that its byte-order mark states, else `encoding`, else UTF-8."""
    with _open_bytes(path) as raw:
        marked = (name for mark, name in _MARKS.items() if raw.peek(4).startswith(mark))
        encoding = next(marked, encoding or "utf-8")
        try:
            with io.TextIOWrapper(raw, encoding, newline=newline) as text:
                yield text
        except UnicodeDecodeError as error:
            near = error.object[max(error.start - 20, 0) : error.end + 10]
            raise InputError(f"{path} is not {encoding} near {near!r}. {ENCODING_FIX}") from None
        except UnicodeError as error:
            raise InputError(f"{path} is not {encoding}: {error}. {ENCODING_FIX}") from None
