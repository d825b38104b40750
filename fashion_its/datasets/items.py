"""Joining a table of who has which item to the catalogue that describes those items."""

import dataclasses
from typing import Any

import polars as pl

from fashion_its.errors import InputError
from fashion_its.features.arrays import PostFeatures
from fashion_its.posts import Needs, Posts, TableOptions, read_posts
from fashion_its.posts.checks import quoted
from fashion_its.posts.shared_items import as_items


def read_interactions(source: Any, options: TableOptions) -> Posts:
    """A table's owners, ids and times. Its other columns are not read."""
    return read_posts(source, options, Needs.OWNER_AND_ID)


def catalogue_options(options: TableOptions) -> TableOptions:
    """Filters are for the owners, and not for the brands that a catalogue may name."""
    return dataclasses.replace(options, latest_posts=0, max_fans=0)


def joined(owned: Posts, items: PostFeatures) -> PostFeatures:
    """The items, with the interactions that name one of them."""
    assert owned.interactions is not None
    known = owned.interactions.filter(pl.col("post_id").is_in(items.table["post_id"].implode()))
    if known.is_empty():
        ours, theirs = (quoted(t["post_id"][0]) for t in (owned.interactions, items.table))
        raise InputError(
            f"No post_id of {owned.source}, such as {ours}, is in {items.source}, whose ids are "
            f"like {theirs}. If they are under another name, give it with "
            "--config.table.columns=post_id=NAME."
        )
    left_out = owned.left_out | items.notes.get("left_out", {})
    if unknown := len(owned.interactions) - len(known):
        left_out[f"its post_id is not in {items.source}"] = unknown
    return items.replace(
        table=as_items(items.table),
        interactions=known,
        source=owned.source,
        notes=items.notes | {"left_out": left_out},
    )
