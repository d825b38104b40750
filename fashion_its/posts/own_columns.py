"""A catalogue's own columns, such as prices and links: kept as text, and typed by their values."""

import json
import re
from typing import Any

import polars as pl

from fashion_its.posts.cells import Column, cell_text
from fashion_its.posts.columns import ALIASES, CONTENT, TEXT, VECTORS, name_key
from fashion_its.posts.text import unless_missing

# Two struct columns of a table of posts. The second has those that results repeat only if asked.
OWN, READ = "own_columns", "read_columns"
_OUR_NAMES = set(map(name_key, ALIASES))
_CURRENCY = (
    r"[A-Z]{0,2}\p{Sc}|Rs\.?|kr\.?|zł|USD|EUR|GBP|INR|JPY|CNY|CAD|AUD|CHF|SEK|NOK|DKK|PLN|BRL"
)
_WHOLE = r"[-+]?(?:0|[1-9][0-9]{0,17})"  # A code such as 007 is no number.
_PLAIN = rf"(?:{_WHOLE}(?:\.[0-9]*)?|-?\.[0-9]+)(?:[eE][-+][0-9]+)?"


def groups_in(table: pl.DataFrame) -> list[str]:
    return [name for name in (OWN, READ) if name in table]


def cells_of(table: pl.DataFrame) -> dict[str, pl.Series]:
    return {c.name: c for group in groups_in(table) for c in table[group].struct.unnest()}


def is_kept(name: str, role: str | None) -> bool:
    """Not one that the posts hold already under that very name, nor photos or vectors."""
    is_held = name_key(name) in ("postid", *TEXT)
    return bool(name.strip()) and not is_held and role not in ("image", *VECTORS)


def as_text(values: Column) -> pl.Series | None:
    """None for a column of photos, vectors or objects, whose fields are columns of their own."""
    if isinstance(values, pl.Series):
        if values.dtype.is_numeric() or values.dtype in (pl.String, pl.Boolean):
            return values.cast(pl.String).str.strip_suffix(".0" * values.dtype.is_float())
        values = values.to_list()
    try:
        return pl.Series(
            [v if type(v) is str and v.isascii() else _text(v) for v in values], dtype=pl.String
        )
    except TypeError:
        return None


def _text(value: Any) -> str | None:
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list | tuple) and all(isinstance(item, str) for item in value):
        value = json.dumps(value, ensure_ascii=False)
    if isinstance(value, bytes | dict):
        raise TypeError("A cell holds one value.")
    return cell_text(value, "")


def grouped(own: pl.DataFrame, origins: dict[str, list[str]]) -> pl.DataFrame:
    """`own` has a `file`, a `row` and each column as `=name`, and `origins` gives their roles."""
    content = {name.strip() for role in (*CONTENT, "post_id") for name in origins.get(role, ())}
    groups: dict[str, list[pl.Series]] = {}
    for column in own.drop("file", "row"):
        name = column.name[1:]
        is_read = name in content or name_key(name) in _OUR_NAMES
        groups.setdefault(READ if is_read else OWN, []).append(column.alias(name))
    structs = [pl.DataFrame(columns).to_struct(name) for name, columns in groups.items()]
    return own.select("file", "row", *structs).unique(["file", "row"], keep="first")


def of_items(posts: pl.DataFrame) -> pl.DataFrame:
    """Where rows repeat an item, a column that differs among them is about its owners, and goes."""
    for group in groups_in(posts):
        rows = posts["post_id"].to_frame()
        kept = [
            column
            for column in posts[group].struct.unnest()
            if rows.with_columns(value=column).drop_nulls().unique()["post_id"].is_unique().all()
        ]
        posts = posts.drop(group).hstack([pl.DataFrame(kept).to_struct(group)] if kept else [])
    return posts


def typed(cells: pl.Series, amounts: bool) -> pl.Series:
    """Numbers or truth values, if all cells are. With `amounts`, `$1,299.00` is a number too."""
    stated = pl.select(unless_missing(pl.lit(cells))).to_series().alias(cells.name)
    if stated.null_count() == len(stated):
        return cells.replace("", None)
    if _all_match(stated, "(?i:true|false)"):
        return stated.str.to_lowercase() == "true"
    if _all_match(stated, _WHOLE):
        return stated.cast(pl.Int64)
    if _all_match(stated, _PLAIN):
        return stated.cast(pl.Float64)
    if amounts and stated.str.extract(f"({_CURRENCY})").drop_nulls().n_unique() == 1:
        stated = stated.str.replace_all(_CURRENCY, "").str.strip_chars()
    readings = [
        stated.str.replace_all(marks, "").str.replace(point, ".").cast(pl.Float64)
        for point, marks in ((r"\.", r"[,'’\s]"), (",", r"[.'’\s]"))
        if _all_match(
            stated,
            rf"(?:{_WHOLE}|-?[1-9][0-9]{{0,2}}(?:{marks}[0-9]{{2,3}})*{marks}[0-9]{{3}})(?:{point}[0-9]+)?",
        )
    ]
    # 1,299 may be either, but no price has three decimals.
    if len(readings) == 2 and not readings[0].equals(readings[1]):
        readings = (
            [max(readings, key=pl.Series.sum)] if re.search("(?i)price|cost", cells.name) else []
        )
    return readings[0] if readings else cells.replace("", None)


def _all_match(cells: pl.Series, pattern: str) -> bool:
    return all(
        part.str.contains(f"^(?:{pattern})$").all() for part in (cells.drop_nulls().head(8), cells)
    )
