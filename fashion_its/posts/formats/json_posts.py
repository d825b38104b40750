"""Which objects of a JSON file are its posts."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from fashion_its.errors import InputError
from fashion_its.posts.columns import CONTENT, Columns, listed
from fashion_its.posts.formats import lookbook
from fashion_its.posts.likely_roles import role_by_name

_PROFILE_LISTS = ("posts", "latestPosts", "tweets", "pins")
_POST_LISTS = (*_PROFILE_LISTS, "products", "items", "orderedItems", "data", "VideoList")


def of_record(path: Path, row: int, record: dict[str, Any], columns: Columns) -> Iterable[Any]:
    """The looks of a Lookbook user, the posts of a profile, or else the record itself."""
    if lookbook.is_user(record):
        return lookbook.looks(str(path), row, record)
    for posts in (record[key] for key in _PROFILE_LISTS if isinstance(record.get(key), list)):
        if _owner_of(record, columns) and (not posts or _are_posts(posts, columns)):
            return _with_owner(posts, record, columns)
    return [record]


def unwrapped(path: Path, values: list[Any], columns: Columns) -> list[Any]:
    """The records of `[...]`, of a list at any depth of one object, and of `{"id": {...}}`."""
    if len(values) == 1 and isinstance(document := values[0], dict):
        found = {} if lookbook.is_user(document) else dict(_lists_of_posts(document, columns))
        inner = list(document.values())
        is_keyed = inner and all(_are_posts([item], columns) for item in inner[:20])
        if is_keyed and (len(inner) > 1 or not found or lookbook.is_user(inner[0])):
            return inner
        usual = [name for name in found if columns.count_roles(found[name][0]) > 1]
        # The lists of a document that is itself a post are its parts.
        names = usual if any(columns.role(key) in CONTENT for key in document) else list(found)
        names = [name for name in names if name.split(".")[-1] in _POST_LISTS] or usual or names
        if len(names) > 1:
            raise InputError(f"{path} has several lists of posts: {listed(names)}. Save one alone.")
        if names:
            return found[names[0]]
    return [item for value in values for item in (value if isinstance(value, list) else [value])]


def _lists_of_posts(
    value: dict[str, Any], columns: Columns, depth: int = 0
) -> Iterator[tuple[str, list[Any]]]:
    for key, inner in value.items():
        if isinstance(inner, dict) and depth < 4:
            for name, posts in _lists_of_posts(inner, columns, depth + 1):
                yield f"{key}.{name}", _with_owner(posts, value, columns)
        elif isinstance(inner, list) and _are_posts(inner, columns):
            yield key, _with_owner(inner, value, columns)


def _are_posts(items: list[Any], columns: Columns) -> bool:
    """Whether these are objects with content, in them or in an object that they wrap."""
    if not items or not all(isinstance(item, dict) for item in items):
        return False
    fields = {key: value for item in items[:20] for key, value in item.items() if value}
    names = [*fields, *(f"{k}.{n}" for k, v in fields.items() if isinstance(v, dict) for n in v)]
    has_content = any((columns.role(name) or role_by_name(name)) in CONTENT for name in names)
    return has_content or lookbook.is_user(items[0]) or columns.count_roles(items[0]) > 1


def _owner_of(profile: dict[str, Any], columns: Columns) -> dict[str, Any]:
    """The fields that name an owner and count its fans."""
    about = profile["profile"] if isinstance(profile.get("profile"), dict) else profile
    roles = {key: columns.role(key) or role_by_name(key) for key in about}
    return {key: about[key] for key, role in roles.items() if role in ("owner", "fans")}


def _with_owner(posts: list[Any], profile: dict[str, Any], columns: Columns) -> list[Any]:
    """Posts that name no owner take that of the object around them."""
    shared = _owner_of(profile, columns)
    if not shared or not posts or "owner" in map(columns.role, posts[0]):
        return posts
    return [shared | post for post in posts]
