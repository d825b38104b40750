"""Batches from any format become one frame of text cells, with a column for each role."""

from __future__ import annotations

import datetime
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import polars as pl

from fashion_its.errors import InputError
from fashion_its.posts.checks import MAX_CELL_CHARACTERS, quoted, refuse, refuse_rows
from fashion_its.posts.columns import Columns

if TYPE_CHECKING:
    import numpy as np
    from jaxtyping import Float

BATCH_ROWS = 4096
BATCH_CHARACTERS = 8_000_000

Column = pl.Series | Iterable[Any]
T = TypeVar("T")


class Batch(NamedTuple):
    """Some rows of a table under its own column names. A column with no role may be left empty."""

    rows: Sequence[int]
    columns: dict[str, Column]


@dataclass
class Cells:
    """A source as it was written: nothing is validated or ordered yet."""

    table: pl.DataFrame  # `file`, `row`, text under the roles' names, perhaps `feature_row`
    image_features: Float[np.ndarray, "rows width"] | None = None
    left_out: dict[str, int] = field(default_factory=dict)


def in_groups(records: Iterable[tuple[int, T, int]]) -> Iterator[list[tuple[int, T, int]]]:
    """Groups (row, content, characters) records, so that few Python objects live at once."""
    group, characters = [], 0
    for record in records:
        group.append(record)
        characters += record[2]
        if len(group) == BATCH_ROWS or characters > BATCH_CHARACTERS:
            yield group
            group, characters = [], 0
    if group:
        yield group


def collect(file: str, batches: Iterable[Batch], columns: Columns, need_owner: bool) -> Cells:
    names: dict[str, None] = {}
    parts = []
    vectors = None
    for batch in batches:
        names |= dict.fromkeys(batch.columns)
        part = pl.DataFrame({"row": batch.rows}, {"row": pl.Int64}).with_columns(file=pl.lit(file))
        for name, values in batch.columns.items():
            role = columns.role(name)
            if role == "image_features":
                from fashion_its.posts.vectors import VectorFile  # NumPy is slow to import.

                vectors = vectors or VectorFile()
                part = part.with_columns(vectors.append(part, values).alias(f":{name}"))
            elif role:
                part = part.with_columns(_as_text(part, role, values).alias(f":{name}"))
        parts.append(part)
    if not parts:
        raise InputError(f"{file} has no posts.")
    roles = {
        "feature_row" if role == "image_features" else role: pl.coalesce(f":{n}" for n in spellings)
        for role, spellings in columns.choose(file, list(names), need_owner).items()
    }
    table = pl.concat(parts, how="diagonal").select("file", "row", **roles)
    return Cells(table, vectors.finish() if vectors else None)


def _as_text(places: pl.DataFrame, role: str, values: Column) -> pl.Series:
    if isinstance(values, pl.Series) and values.dtype == pl.String:
        text = values
    elif isinstance(values, pl.Series) and values.dtype == pl.Datetime:
        text = values.dt.to_string("iso")
    else:
        text = _convert(places, role, values.to_list() if isinstance(values, pl.Series) else values)
    refuse_rows(
        places,
        text.str.len_chars() > MAX_CELL_CHARACTERS,
        f"the {role} has over {MAX_CELL_CHARACTERS:,} characters, which is the limit. Shorten it.",
    )
    return text


def _convert(places: pl.DataFrame, role: str, values: Iterable[Any]) -> pl.Series:
    texts = list(values)
    for index, value in enumerate(texts):
        if value is not None and not (type(value) is str and value.isascii()):
            try:
                texts[index] = cell_text(value, is_list=role == "hashtags")
            except (TypeError, UnicodeError):
                refuse(
                    places["file"][index],
                    places["row"][index],
                    f"the {role} cell is {quoted(value)}, not text. Make it text, or ignore the "
                    f"column with --config.table.columns={role}=",
                )
    return pl.Series(texts, dtype=pl.String)


def cell_text(value: Any, is_list: bool = False) -> str | None:
    """A value as a person would type it: the owner 7.0 of a numeric column is `7`."""
    if isinstance(value, str):
        # Exports that cut a caption short can leave half an emoji, which is not valid Unicode.
        return value.encode(errors="ignore").decode()
    if hasattr(value, "tolist"):
        return cell_text(value.tolist(), is_list)
    if value is None or value != value:
        return None
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return str(int(value))
    if isinstance(value, bytes):
        return value.decode()
    if isinstance(value, datetime.date):
        return value.isoformat()
    if is_list and isinstance(value, list | tuple | set):
        items = sorted(value, key=str) if isinstance(value, set) else value
        return " ".join(filter(None, map(cell_text, items)))
    if isinstance(value, Iterable):
        raise TypeError("A cell holds one value.")
    return str(value)
