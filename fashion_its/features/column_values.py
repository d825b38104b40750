"""The columns of a table that a plug-in reads, as numbers."""

import numpy as np
import polars as pl
from jaxtyping import Int8

from fashion_its.errors import InputError
from fashion_its.features.arrays import PostFeatures
from fashion_its.posts import own_columns
from fashion_its.posts.checks import quoted
from fashion_its.posts.columns import listed, name_key
from fashion_its.posts.text import unless_missing
from fashion_its.runtime.columns import DENSE_NAME, Columns, packed, text_code


def require(features: PostFeatures, columns: Columns) -> None:
    cells = _cells(features.table)
    for name, kind in columns.items():
        if kind not in (float, str):
            raise InputError(f"reads_columns gives {quoted(name)} as {kind}; give float or str.")
        if name_key(name) not in cells:
            shared = " An item that owners share needs one value in all its rows, or --items."
            raise InputError(
                f"The model reads the column {quoted(name)}, which {features.source} lacks. Add "
                "it, with empty cells where the value is not known. Beside its posts, the table "
                f"has these: {listed(column.name for column in cells.values())}."
                + shared
                * (features.interactions is not None)
            )


def values(table: pl.DataFrame, columns: Columns) -> dict[str, np.ndarray]:
    """Numbers are float32, and NaN where missing. Texts are their `text_code`."""
    cells, absent = _cells(table), pl.repeat(None, len(table), dtype=pl.String, eager=True)
    return {
        name: (_numbers if kind is float else _codes)(cells.get(name_key(name), absent))
        for name, kind in columns.items()
    }


def digits(table: pl.DataFrame, columns: Columns) -> Int8[np.ndarray, "posts digits"]:
    return packed(values(table, columns)) if columns else np.zeros((len(table), 0), np.int8)


def attached(inputs: PostFeatures, posts: PostFeatures, columns: Columns) -> PostFeatures:
    """`inputs`, with the columns of the same `posts` that are to follow each one's vector.

    Any that `posts` has already are kept: what 1.299 means may depend on the table's other rows.
    """
    if not columns:
        return inputs
    found = posts.dense[DENSE_NAME] if DENSE_NAME in posts.dense else digits(posts.table, columns)
    return inputs.replace(dense=inputs.dense | {DENSE_NAME: found})


def _cells(table: pl.DataFrame) -> dict[str, pl.Series]:
    cells = own_columns.cells_of(table)
    if "time" in table and table["time"].is_not_null().any():
        cells["time"] = (table["time"].dt.epoch("s") / 86_400).alias("time")
    return {name_key(name): column for name, column in cells.items()}


def _numbers(cells: pl.Series) -> np.ndarray:
    numbers = own_columns.typed(cells, amounts=True) if cells.dtype == pl.String else cells
    if numbers.dtype == pl.String:
        stated = pl.select(unless_missing(pl.lit(cells))).to_series()
        numbers = stated.cast(pl.Float64, strict=False)
        if len(words := stated.filter(numbers.is_null()).drop_nulls()):
            raise InputError(
                f"The model reads the column {quoted(cells.name)} as numbers, but it holds "
                f"{quoted(words[0])}. Write them all in one way, as in 1299.50."
            )
    return numbers.cast(pl.Float32).to_numpy()


def _codes(cells: pl.Series) -> np.ndarray:
    texts = cells.cast(pl.String).fill_null("")
    codes = {text: text_code(text) for text in texts.unique()}
    return texts.replace_strict(codes, return_dtype=pl.Int32).to_numpy()
