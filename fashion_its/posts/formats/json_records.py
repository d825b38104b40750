"""JSON Lines, read as a stream, and JSON documents that list their records."""

import itertools
import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from fashion_its.errors import InputError
from fashion_its.posts.cells import Batch, in_groups
from fashion_its.posts.checks import (
    MAX_COLUMNS,
    MAX_DOCUMENT_BYTES,
    MAX_ROW_CHARACTERS,
    quoted,
    refuse,
    refuse_large_document,
)
from fashion_its.posts.columns import CONTENT, Columns, listed
from fashion_its.posts.formats import lookbook
from fashion_its.posts.formats.streams import format_suffix, open_text
from fashion_its.posts.likely_roles import role_by_name

Record = tuple[int, dict[str, Any], int]  # row, post, characters

_decoder = json.JSONDecoder(strict=False)
_GAP = re.compile(r"[\s,\ufeff]*")
_LINE = re.compile(r"\s*\{.*\}\s*")
_ASSIGNMENT = re.compile(r"^window\.[\w.]+ *=")  # Twitter's archive is JSON in a script.
_PROFILE_LISTS = ("posts", "latestPosts", "tweets", "pins")
_POST_LISTS = (*_PROFILE_LISTS, "products", "items", "orderedItems", "data", "VideoList")


def batches(path: Path, posts: Iterable[Record], columns: Columns) -> Iterator[Batch]:
    for group in in_groups(posts):
        rows, objects, _ = zip(*group, strict=True)
        names = enumerate(dict.fromkeys(itertools.chain.from_iterable(objects)))
        wanted = (name for place, name in names if place < MAX_COLUMNS or columns.role(name))
        yield Batch(str(path), rows, {n: [post.get(n) for post in objects] for n in wanted})


def records(path: Path, columns: Columns, encoding: str) -> Iterator[Record]:
    """A post for each object, or for each post of a profile or look of a Lookbook user."""
    for row, value, size in _values(path, columns, encoding):
        if not isinstance(value, dict):
            refuse(str(path), row, f'{quoted(value)} is not an object like {{"title": "..."}}.')
        key = next((key for key in _PROFILE_LISTS if isinstance(value.get(key), list)), None)
        if lookbook.is_user(value):
            posts: Iterable[dict[str, Any]] = lookbook.looks(str(path), row, value)
        elif (
            key
            and _owner_of(value, columns)
            and (not value[key] or _are_posts(value[key], columns))
        ):
            posts = _with_owner(value[key], value, columns)
        else:
            posts = [value]
        yield from ((row, post, size) for post in posts)


def _values(path: Path, columns: Columns, encoding: str) -> Iterator[tuple[int, Any, int]]:
    """Rows are lines in JSON Lines, and places in the list otherwise."""
    with open_text(path, encoding) as file:
        lines = iter(lambda: file.readline(MAX_ROW_CHARACTERS + 1), "")
        top = list(itertools.islice(lines, 2))
        if len(top) < 2 or not _is_json_lines(path, *top):
            text = "".join(top) + file.read(MAX_DOCUMENT_BYTES)
            refuse_large_document(str(path), len(text))
            values = _unwrapped(path, _parse(path, _ASSIGNMENT.sub("", text, 1), 1), columns)
            yield from ((row, value, 0) for row, value in enumerate(values, 1))
            return
        for row, line in enumerate(itertools.chain(top, lines), 1):
            if len(line) > MAX_ROW_CHARACTERS:
                limit = f"{MAX_ROW_CHARACTERS:,} characters"
                refuse(str(path), row, f"the row has over {limit}, which is the limit. Shorten it.")
            for value in _parse(path, line, first_line=row):
                yield row, value, len(line)


def _is_json_lines(path: Path, first: str, second: str) -> bool:
    if format_suffix(path) in (".json", ".js"):
        return bool(_LINE.fullmatch(first) and _LINE.fullmatch(second))
    return first.strip() != "{" and not first.startswith("[")


def _parse(path: Path, text: str, first_line: int) -> list[Any]:
    """The JSON values that follow one another in `text`."""
    values, at = [], 0
    try:
        while (gap := _GAP.match(text, at)) and gap.end() < len(text):
            value, at = _decoder.raw_decode(text, gap.end())
            values.append(value)
    except json.JSONDecodeError as error:
        line = first_line + text.rstrip().count("\n", 0, error.pos)
        near = quoted(text[max(error.pos - 25, 0) : error.pos + 25])
        raise InputError(f"{path}, line {line}: not valid JSON near {near}: {error.msg}.") from None
    except (RecursionError, ValueError):
        raise InputError(
            f"{path}, from line {first_line}: the JSON is nested too deeply, or a number in it has "
            "thousands of digits."
        ) from None
    return values


def _unwrapped(path: Path, values: list[Any], columns: Columns) -> list[Any]:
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
