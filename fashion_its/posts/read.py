"""From a path or a data frame to validated posts."""

from __future__ import annotations

import logging
import os
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from fashion_its.errors import InputError
from fashion_its.posts import own_columns
from fashion_its.posts.cells import Cells
from fashion_its.posts.checks import said, say
from fashion_its.posts.collect import collect
from fashion_its.posts.columns import ALIASES, VECTORS, Columns, listed
from fashion_its.posts.formats import choice, frames, lists
from fashion_its.posts.names import check_names, fill_post_ids, tidy_name
from fashion_its.posts.owners import apply_filters, oldest_first, settle_labels
from fashion_its.posts.photo_paths import locate_photos, named_folder
from fashion_its.posts.schema import SCHEMA, Needs, Posts, TableOptions
from fashion_its.posts.shared_items import as_items, interactions_of, merge_repeats
from fashion_its.posts.text import titles_and_hashtags
from fashion_its.posts.times import parse_times

if TYPE_CHECKING:
    import pandas as pd

DEFAULT_OPTIONS = TableOptions()
_ABSENT = {
    **{role: pl.lit(None, pl.String) for role in [*ALIASES, "place"]},
    **dict.fromkeys(VECTORS.values(), pl.lit(None, pl.Int64)),
    "held_out": pl.lit(False),
}


def read_posts(
    source: str | os.PathLike[str] | pd.DataFrame | pl.DataFrame | list[Any],
    options: TableOptions = DEFAULT_OPTIONS,
    needs: Needs = Needs.OWNER_AND_CONTENT,
) -> Posts:
    """Reads a table, a data frame, a list, another program's export, or a folder of photos."""
    messages: list[tuple[int, str]] = []
    token = said.set(messages)
    name = "the list" if isinstance(source, list | tuple) else "the data frame"
    name = os.fspath(source) if isinstance(source, str | os.PathLike) else name
    try:
        return replace(_read(name, source, options, needs), messages=messages)
    except OSError as error:
        raise InputError(f"Cannot read {name}: {error}") from error
    finally:
        said.reset(token)


def _read(name: str, source: object, options: TableOptions, needs: Needs) -> Posts:
    if needs == Needs.OWNER_AND_ID:
        options = replace(options, photos="")
    columns = Columns(
        options.columns, photos=options.photos, needs=needs, other_columns=options.other_columns
    )
    photos, need_owner = named_folder(options.photos), needs.owner
    if isinstance(source, str | os.PathLike):
        cells = choice.read_path(_existing(source), columns, options, need_owner)
    elif isinstance(source, list | tuple):
        cells = collect(name, lists.batches(name, source, columns), columns, need_owner)
    else:
        cells = collect(name, frames.batches(name, source, columns), columns, need_owner)
    if cells.table.is_empty():
        raise InputError(f"{name} has no posts.")
    origins = {role: names for role, names in cells.origins.items() if names}
    used = (role + f" from {listed(names)}" * (names != [role]) for role, names in origins.items())
    say(f"{name}: reading {'; '.join(used)}.", logging.INFO)
    if "place" in cells.table:  # A folder of photos is its own photo folder.
        photos = None
    elif photos and "image" not in cells.table and columns.may_infer("image"):
        say(
            f"{name} has no column of photos to look for in {photos}. If one holds their names, "
            "set --config.table.columns=image=NAME."
        )

    posts = oldest_first(_validate(cells, photos, options.date_order, needs))
    posts = merge_repeats(given := posts, cells)
    cells.left_out["its owner has that post_id again later"] = len(given) - len(posts)
    posts, filtered = apply_filters(posts, options)
    if posts.is_empty():
        raise InputError(f"Every owner in {name} is over --config.table.max_fans. Raise it.")
    left_out = {reason: count for reason, count in (cells.left_out | filtered).items() if count}
    posts = posts.select(*SCHEMA, "file")
    if cells.own is not None:
        posts = posts.join(cells.own, ["file", "row"], "left", maintain_order="left")
    posts = posts.drop("file").cast(SCHEMA)
    read = Posts(posts, cells.image_features, left_out, name, text_features=cells.text_features)
    if needs == Needs.ID or (needs != Needs.OWNER_AND_ID and posts["post_id"].is_unique().all()):
        return read
    items = as_items(own_columns.of_items(posts))
    return replace(read, table=items, interactions=interactions_of(posts))


def source_files(
    source: str | os.PathLike[str], options: TableOptions = DEFAULT_OPTIONS
) -> list[Path]:
    """Every file whose change would alter the posts. Photos that a table names are not listed."""
    return [path.absolute() for path in choice.files_of(_existing(source), options)]


def _existing(source: str | os.PathLike[str]) -> Path:
    path = Path(os.path.expanduser(source))  # noqa: PTH111 (Path's raises for Excel's ~$name.)
    if not os.fspath(source) or not os.path.exists(path):  # noqa: PTH110 (Path's may raise.)
        raise InputError(f"There is no file or folder {os.fspath(source)!r}.")
    return path


def _validate(cells: Cells, photos: Path | None, date_order: str, needs: Needs) -> pl.DataFrame:
    absent = {name: value for name, value in _ABSENT.items() if name not in cells.table}
    posts = cells.table.with_columns(**absent).with_columns(tidy_name(pl.col("owner", "post_id")))
    check_names(posts, needs)
    try:
        times = parse_times(posts, date_order)
    except InputError as error:
        if "time" not in cells.inferred or "owner" in cells.table:
            raise
        say(str(error))  # No one asked for these dates, and with no owners they order nothing.
        times = posts["time"].clear(posts.height).cast(SCHEMA["time"])
    images = locate_photos(posts, photos, inferred="image" in cells.inferred)
    posts = settle_labels(posts).with_columns(time=times, image=images)
    posts = posts.with_columns(*titles_and_hashtags(posts), post_id=fill_post_ids(posts, cells))
    return posts.select(*SCHEMA, "file", "fans")
