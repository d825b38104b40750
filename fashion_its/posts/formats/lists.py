"""A Python list of posts. Each is a dict, the id of a known item, or a photo in memory."""

import numbers
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from fashion_its.posts.cells import Batch, is_picture
from fashion_its.posts.checks import quoted, refuse
from fashion_its.posts.collect import ONLY_OWNER
from fashion_its.posts.columns import Columns, name_key
from fashion_its.posts.formats import json_records


def batches(name: str, posts: Sequence[Any], columns: Columns) -> Iterator[Batch]:
    records = ((row, as_record(name, row, post), 0) for row, post in enumerate(posts, 1))
    return json_records.batches(Path(name), records, columns)


def with_owner(posts: Sequence[Any], owner: str | None, mapping: str) -> list[dict[str, Any]]:
    """Posts that name no user are all one owner's, though they may name their brands."""
    records, columns = (
        [as_record("the list", row, post) for row, post in enumerate(posts, 1)],
        Columns(mapping),
    )
    keys = {key for record in records for key in record}
    if any(columns.role(key) == "owner" and not name_key(key).startswith("brand") for key in keys):
        return records
    return [record | {"owner": owner or ONLY_OWNER} for record in records]


def as_record(name: str, row: int, post: Any) -> dict[str, Any]:
    if isinstance(post, Mapping):
        return {str(key): value for key, value in post.items()}
    if isinstance(post, str | numbers.Integral):
        return {"post_id": post}
    if not (isinstance(post, bytes | Path) or is_picture(post)):
        refuse(name, row, f"{quoted(post)} is no post. Give a dict, an id, or a photo.")
    return {"image": post}
