"""Reads a clean CSV file or a polars data frame."""

import hashlib
from pathlib import Path
from typing import Any

import polars as pl

from fashion_its.posts.schema import SCHEMA, Posts, TableOptions

DEFAULTS = TableOptions()


def source_files(source: Any, options: TableOptions = DEFAULTS) -> list[Path]:
    return [Path(source)]


def read_posts(source: Any, options: TableOptions = DEFAULTS, need_owner: bool = True) -> Posts:
    path = Path(source).absolute()
    cells = pl.read_csv(path, infer_schema=False).with_row_index("row", 2)
    absent = [name for name in SCHEMA if name not in cells.columns]
    digest = hashlib.sha256(path.read_bytes()).hexdigest()[:10]
    table = cells.with_columns(pl.lit(None, pl.String).alias(name) for name in absent)
    table = table.with_columns(
        pl.col("post_id").fill_null(pl.format(digest + ":{}", "row")),
        pl.col("time").str.to_datetime(time_unit="us"),
        pl.col("title").fill_null(""),
        pl.col("hashtags").fill_null("").str.extract_all(r"[^#,\s]+"),
        image=f"{path.parent}/" + pl.col("image"),
        held_out=False,
    )
    table = table.sort(pl.col("row").min().over("owner"), "time", "row")
    return Posts(table.select(SCHEMA.names()).cast(SCHEMA), None, {}, str(source))
