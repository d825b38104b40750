"""The reader's limits, and what it has to say about a source."""

import logging
import reprlib
from contextvars import ContextVar
from typing import NoReturn

import polars as pl

from fashion_its.errors import InputError

MAX_CELL_CHARACTERS = 100_000
MAX_ROW_CHARACTERS = 4_000_000
# JSON arrays and workbooks cannot be streamed.
MAX_DOCUMENT_BYTES = 1_000_000_000
# Of the keys of JSON objects, no more are examined for a role that their names do not give them.
MAX_COLUMNS = 300

logger = logging.getLogger("fashion_its.posts")
said: ContextVar[list[tuple[int, str]]] = ContextVar("said")  # about the source being read

_quoter = reprlib.Repr()
_quoter.maxstring = _quoter.maxother = 60
quoted = _quoter.repr


def say(text: str, level: int = logging.WARNING) -> None:
    """Logs a message, and keeps it for `Posts.messages`."""
    logger.log(level, text)
    said.get([]).append((level, text))


def refuse(file: str, row: int, problem: str) -> NoReturn:
    raise InputError(f"{file}, row {row}: {problem}")


def refuse_rows(cells: pl.DataFrame, is_bad: pl.Expr | pl.Series, problem: str) -> None:
    """Raises for the first bad row, if there is one. `problem` may quote its {column}s."""
    bad = cells.filter(is_bad)
    if bad.height:
        first = bad.row(0, named=True)
        problem = problem.format_map({name: quoted(value) for name, value in first.items()})
        count = f" ({bad.height:,} rows are like this.)" if bad.height > 1 else ""
        refuse(first["file"], first["row"], problem + count)


def refuse_large_document(file: str, size: int) -> None:
    if size > MAX_DOCUMENT_BYTES:
        raise InputError(
            f"{file} holds over {MAX_DOCUMENT_BYTES:,} bytes, the limit for its format. "
            "Save it as CSV, JSON Lines or Parquet."
        )
