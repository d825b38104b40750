"""Opening a text file."""

import codecs
import contextlib
import io
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

from fashion_its.errors import InputError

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


@contextlib.contextmanager
def open_text(path: Path, encoding: str) -> Iterator[TextIO]:
    """The file in the encoding that its byte-order mark states, else `encoding`, else UTF-8."""
    with path.open("rb") as raw:
        marked = (name for mark, name in _MARKS.items() if raw.peek(4).startswith(mark))
        encoding = next(marked, encoding or "utf-8")
        try:
            with io.TextIOWrapper(raw, encoding) as text:
                yield text
        except UnicodeDecodeError as error:
            near = error.object[max(error.start - 20, 0) : error.end + 10]
            raise InputError(f"{path} is not {encoding} near {near!r}. {ENCODING_FIX}") from None
        except UnicodeError as error:
            raise InputError(f"{path} is not {encoding}: {error}. {ENCODING_FIX}") from None
