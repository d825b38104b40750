"""CSV, TSV and their relatives, read as a stream. Rows are numbered as a spreadsheet shows them."""

import csv
import itertools
import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from fashion_its.errors import InputError
from fashion_its.posts.cells import Batch, in_groups
from fashion_its.posts.checks import MAX_ROW_CHARACTERS, quoted, refuse
from fashion_its.posts.columns import HEADER_SEARCH_ROWS, Columns
from fashion_its.posts.formats.text_file import ENCODING_FIX, open_text

logger = logging.getLogger(__name__)

SEPARATORS = ",;\t|"
_QUOTE_FIX = 'Put a cell that holds a separator, quote or line break in quotes, and write " as "".'

Record = tuple[int, list[str], int]  # row, cells, characters


def batches(
    path: Path, columns: Columns, encoding: str, default_header: Sequence[str] = ()
) -> Iterator[Batch]:
    """The rows under the header. A file with no header is read by `default_header`, if given."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_CHARACTERS))
    with open_text(path, encoding) as file:
        lines = iter(lambda: file.readline(MAX_ROW_CHARACTERS + 1), "")
        top = _top_lines(lines)
        if not "".join(top).strip():
            return
        words = list(map(_possible_names, top))
        start = columns.find_header(words)
        if top[start].count("\0") > 1:
            raise InputError(f"{path} is not text, or is UTF-16 with no mark. {ENCODING_FIX}")
        headless = bool(default_header) and columns.count_roles(words[start]) < 2
        if headless:
            start = next(index for index, line in enumerate(top) if line.strip())
        below = itertools.chain(top[start:], lines)
        records = _records(str(path), below, _separator(top[start]), first_row=start + 1)
        header = list(default_header) if headless else next(records, (0, [], 0))[1]
        columns.refuse_repeats(str(path), header)
        yield from _in_batches(header, _rectangular(str(path), header, records))


def _top_lines(lines: Iterator[str]) -> list[str]:
    top = []
    for line in itertools.islice(lines, HEADER_SEARCH_ROWS):
        top.append(line)
        if len(line) > MAX_ROW_CHARACTERS:
            break
    return top


def _possible_names(line: str) -> list[str]:
    """The line's first cells, before its separator is known."""
    return re.findall(rf'"[^"]*"|[^\s{SEPARATORS}][^{SEPARATORS}]*', line[:10_000])


def _separator(header: str) -> str:
    present = [separator for separator in SEPARATORS if separator in header]
    if len(present) < 2:
        return (present or ",")[0]
    import clevercsv  # It takes a tenth of a second to import.

    dialect = clevercsv.Sniffer().sniff(header[:2000], delimiters=present)
    return (dialect and dialect.delimiter) or present[0]


def _records(file: str, lines: Iterable[str], separator: str, first_row: int) -> Iterator[Record]:
    row, size, consumed = first_row, 0, []

    def measured() -> Iterator[str]:
        nonlocal size
        for line in lines:
            size += len(line)
            if size > MAX_ROW_CHARACTERS:
                refuse(
                    file,
                    row,
                    f"the row has over {MAX_ROW_CHARACTERS:,} characters, which is the limit. "
                    "Is a quote left open?",
                )
            consumed.append(line)
            yield line
        yield "\n"  # Shows a quote that is still open in the last line.

    for cells in csv.reader(measured(), delimiter=separator, skipinitialspace=True):
        # A stray quote is harmless within a line, but must not swallow the rows below it.
        if len(consumed) > 1 or (cells and cells[-1].endswith("\n")):
            try:
                list(csv.reader(consumed, delimiter=separator, skipinitialspace=True, strict=True))
            except csv.Error:
                refuse(file, row, f"a quote is not closed in {quoted(consumed[0])}. {_QUOTE_FIX}")
        if any(map(str.strip, cells)):
            yield row, cells, size
        row, size = row + 1, 0
        consumed.clear()


def _rectangular(file: str, header: list[str], records: Iterator[Record]) -> Iterator[Record]:
    width, widest, short_rows = len(header), 0, []
    for row, cells, size in records:
        # Some programs end every row but the header with a separator.
        widest = widest or max(width, len(cells))
        if len(cells) != width:
            if len(cells) > widest or any(map(str.strip, cells[width:])) or len(cells) == 1:
                refuse(
                    file,
                    row,
                    f"{quoted(cells)} has {len(cells)} cell(s) where the header has {width}. "
                    + _QUOTE_FIX,
                )
            if len(cells) < width and header[-1]:
                short_rows.append(row)
            cells = (cells + [""] * width)[:width]
        # Files that were joined end to end repeat their header.
        if width == 1 or cells[1:] != header[1:] or cells[0].lstrip("\ufeff") != header[0]:
            yield row, cells, size
    if short_rows:
        logger.warning(
            "%s: %d rows, first row %d, are shorter than the header; their last cells are empty.",
            file,
            len(short_rows),
            short_rows[0],
        )


def _in_batches(header: list[str], records: Iterator[Record]) -> Iterator[Batch]:
    for group in in_groups(records):
        rows, cells, _ = zip(*group, strict=True)
        yield Batch(rows, dict(zip(header, zip(*cells, strict=True), strict=True)))
