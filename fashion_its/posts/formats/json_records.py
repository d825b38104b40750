"""JSON Lines, read as a stream, and JSON documents that list their records."""

import itertools
import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from fashion_its.errors import InputError
from fashion_its.posts.cells import Batch, in_groups
from fashion_its.posts.checks import MAX_ROW_CHARACTERS, quoted, refuse, refuse_large_document
from fashion_its.posts.columns import Columns
from fashion_its.posts.formats import lookbook
from fashion_its.posts.formats.text_file import open_text

Record = tuple[int, dict[str, Any], int]  # row, post, characters

_decoder = json.JSONDecoder(strict=False)
_GAP = re.compile(r"[\s,\ufeff]*")
_LINE = re.compile(r"\s*\{.*\}\s*")


def batches(posts: Iterable[Record]) -> Iterator[Batch]:
    for group in in_groups(posts):
        rows, objects, _ = zip(*group, strict=True)
        names = dict.fromkeys(itertools.chain.from_iterable(objects))
        yield Batch(rows, {name: _Field(objects, name) for name in names})


class _Field:
    """One key of every object, looked up only if it is wanted: each may have keys of its own."""

    def __init__(self, objects: tuple[dict[str, Any], ...], name: str) -> None:
        self._objects, self._name = objects, name

    def __iter__(self) -> Iterator[Any]:
        return map(dict.get, self._objects, itertools.repeat(self._name))


def records(path: Path, columns: Columns, encoding: str) -> Iterator[Record]:
    """A post for each object, or for each look of a Lookbook user."""
    for row, value, size in _values(path, columns, encoding):
        if not isinstance(value, dict):
            refuse(str(path), row, f'{quoted(value)} is not an object like {{"title": "..."}}.')
        if lookbook.is_user(value):
            yield from ((row, look, 0) for look in lookbook.looks(str(path), row, value))
        else:
            yield row, value, size


def _values(path: Path, columns: Columns, encoding: str) -> Iterator[tuple[int, Any, int]]:
    """Rows are lines in JSON Lines, and places in the list otherwise."""
    with open_text(path, encoding) as file:
        lines = iter(lambda: file.readline(MAX_ROW_CHARACTERS + 1), "")
        top = list(itertools.islice(lines, 2))
        if len(top) < 2 or not _is_json_lines(path, *top):
            refuse_large_document(str(path), path.stat().st_size)
            values = _unwrapped(_parse(path, "".join(top) + file.read(), first_line=1), columns)
            yield from ((row, value, 0) for row, value in enumerate(values, 1))
            return
        for row, line in enumerate(itertools.chain(top, lines), 1):
            if len(line) > MAX_ROW_CHARACTERS:
                limit = f"{MAX_ROW_CHARACTERS:,} characters"
                refuse(str(path), row, f"the row has over {limit}, which is the limit. Shorten it.")
            for value in _parse(path, line, first_line=row):
                yield row, value, len(line)


def _is_json_lines(path: Path, first: str, second: str) -> bool:
    if path.suffix.lower() == ".json":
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


def _unwrapped(values: list[Any], columns: Columns) -> list[Any]:
    """The records of `[...]`, of `{"posts": [...]}` and of `{"user id": {Lookbook user}}`."""
    if len(values) == 1 and isinstance(values[0], dict):
        inner = list(values[0].values())
        if inner and all(map(lookbook.is_user, inner)):
            return inner
        lists = [
            value
            for value in inner
            if isinstance(value, list) and value and isinstance(value[0], dict)
            if lookbook.is_user(value[0]) or columns.count_roles(value[0]) > 1
        ]
        if len(lists) == 1:
            return lists[0]
    return [item for value in values for item in (value if isinstance(value, list) else [value])]
