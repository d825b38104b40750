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
from fashion_its.posts.columns import Columns
from fashion_its.posts.formats import json_posts
from fashion_its.posts.formats.streams import format_suffix, open_text

Record = tuple[int, dict[str, Any], int]  # row, post, characters

_decoder = json.JSONDecoder(strict=False)
_GAP = re.compile(r"[\s,\ufeff]*")
_LINE = re.compile(r"\s*\{.*\}\s*")
_ASSIGNMENT = re.compile(r"^window\.[\w.]+ *=")  # Twitter's archive is JSON in a script.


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
        yield from ((row, post, size) for post in json_posts.of_record(path, row, value, columns))


def _values(path: Path, columns: Columns, encoding: str) -> Iterator[tuple[int, Any, int]]:
    """Rows are lines in JSON Lines, and places in the list otherwise."""
    with open_text(path, encoding) as file:
        lines = iter(lambda: file.readline(MAX_ROW_CHARACTERS + 1), "")
        top = list(itertools.islice(lines, 2))
        if len(top) < 2 or not _is_json_lines(path, *top):
            text = "".join(top) + file.read(MAX_DOCUMENT_BYTES)
            refuse_large_document(str(path), len(text))
            values = _parse(path, _ASSIGNMENT.sub("", text, 1), first_line=1)
            for row, value in enumerate(json_posts.unwrapped(path, values, columns), 1):
                yield row, value, 0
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
