"""CSV, TSV and their relatives, read as a stream. Rows are numbered as a spreadsheet shows them."""

import csv
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from fashion_its.errors import InputError
from fashion_its.posts.cells import Batch, in_groups
from fashion_its.posts.checks import MAX_ROW_CHARACTERS, quoted, refuse, say
from fashion_its.posts.columns import HEADER_SEARCH_ROWS, TEXT, Columns
from fashion_its.posts.formats.streams import ENCODING_FIX, open_text
from fashion_its.posts.likely_roles import role_by_name

SEPARATORS = ",;\t|"
_QUOTE_FIX = 'Put a cell that holds a separator, quote or line break in quotes, and write " as "".'

Record = tuple[int, list[str], int]  # row, cells, characters


def batches(
    path: Path, columns: Columns, encoding: str, default_header: Sequence[str] = ()
) -> Iterator[Batch]:
    """The rows under the header. A file with no header is read by `default_header`, if given."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_CHARACTERS))
    with open_text(path, encoding, newline="") as file:
        lines = iter(lambda: file.readline(MAX_ROW_CHARACTERS + 1), "")
        top = list(itertools.islice(lines, HEADER_SEARCH_ROWS))
        if not "".join(top).strip():
            return
        separators, words = zip(*(_split(line, columns) for line in top), strict=True)
        start = columns.find_header(words)
        if top[start].count("\0") > 1:
            raise InputError(f"{path} is not text, or is UTF-16 with no mark. {ENCODING_FIX}")
        headless = bool(default_header) and columns.count_roles(words[start]) < 2
        if headless:
            start = next(index for index, line in enumerate(top) if line.strip())
        below = itertools.chain(top[start:], lines)
        records = _records(str(path), below, separators[start], first_row=start + 1)
        header = list(default_header) if headless else next(records, (0, [], 0))[1]
        columns.refuse_repeats(str(path), header)
        records = _rectangular(str(path), header, records)
        if header and not header[-1]:
            records = _unspilled(str(path), header, records, columns)
        for group in in_groups(records):
            rows, cells, _ = zip(*group, strict=True)
            yield Batch(str(path), rows, dict(zip(header, zip(*cells, strict=True), strict=True)))


def _split(line: str, columns: Columns) -> tuple[str, list[str]]:
    """The separator under which a line looks most like a header, and the cells that it gives."""
    cells = {
        separator: next(csv.reader([line[:10_000]], delimiter=separator, skipinitialspace=True))
        for separator in SEPARATORS
    }
    return max(
        cells.items(), key=lambda way: (len(way[1]) > 1, columns.count_roles(way[1]), len(way[1]))
    )


def _records(file: str, lines: Iterable[str], separator: str, first_row: int) -> Iterator[Record]:
    row, size, consumed = first_row, 0, []
    width, header_ends_in_cr = 0, False
    cut: list[str] = []  # a row that ended in a lone CR, unlike the header: it may not be whole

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
        if len(consumed) > 1 or (cells and cells[-1][-1:] in ("\n", "\r")):
            try:
                list(csv.reader(consumed, delimiter=separator, skipinitialspace=True, strict=True))
            except csv.Error:
                refuse(file, row, f"a quote is not closed in {quoted(consumed[0])}. {_QUOTE_FIX}")
            cells = [re.sub("\r\n?", "\n", cell) for cell in cells]
        if not width:
            width, header_ends_in_cr = len(cells), consumed[-1].endswith("\r")
        if cut and len(cut) + len(cells) - 1 <= width > 1:  # The CR was inside a cell.
            cells = [*cut[:-1], "\n".join([cut[-1], *cells[:1]]), *cells[1:]]
        elif cut:
            yield row, cut, size
            row += 1
        is_filled = any(map(str.strip, cells))
        cut = cells if is_filled and consumed[-1][-1] == "\r" and not header_ends_in_cr else []
        if not cut:
            if is_filled:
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
        say(
            f"{file}: {len(short_rows)} rows, first row {short_rows[0]}, are shorter than the "
            "header; their last cells are empty."
        )


def _unspilled(
    file: str, header: list[str], records: Iterator[Record], columns: Columns
) -> Iterator[Record]:
    """Rejoins a last column of text whose commas have pushed it under unnamed columns."""
    last = max((index for index, name in enumerate(header) if name), default=0)
    is_text = (columns.role(header[last]) or role_by_name(header[last])) in TEXT
    spilled = []
    for row, cells, size in records:
        if any(map(str.strip, cells[last + 1 :])):
            spilled.append(row)
            if is_text:
                cells[last] = ", ".join(filter(str.strip, cells[last:]))
        yield row, cells, size
    if spilled:
        say(
            f"{file}: {len(spilled)} rows, first row {spilled[0]}, have cells under no column name"
            + (f"; they are joined to {header[last]!r}" if is_text else "")
            + f". Name those columns if they are real ones. {_QUOTE_FIX}"
        )
