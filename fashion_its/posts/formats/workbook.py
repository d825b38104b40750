"""Excel and OpenDocument workbooks."""

import io
import re
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path

import polars as pl

from fashion_its.errors import InputError
from fashion_its.posts.cells import BATCH_ROWS, Batch
from fashion_its.posts.checks import refuse_large_document
from fashion_its.posts.columns import HEADER_SEARCH_ROWS, Columns
from fashion_its.posts.formats.streams import read_whole

MAX_SHEET_CELLS = 100_000_000


def batches(path: Path, columns: Columns, sheet: str) -> Iterator[Batch]:
    grids = _load(path, sheet)
    if not grids:
        return
    tops = {name: grid.head(HEADER_SEARCH_ROWS).rows() for name, grid in grids.items()}
    starts = {name: columns.find_header(top) for name, top in tops.items()}
    roles = {name: columns.count_roles(tops[name][start]) for name, start in starts.items()}
    with_posts = [name for name, count in roles.items() if count > 1]
    if len(with_posts) > 1:
        raise InputError(
            f"{path} has posts on the sheets {with_posts}. Choose one with --config.table.sheet."
        )
    sheet = max(roles, key=roles.__getitem__)
    header = [name or "" for name in tops[sheet][starts[sheet]]]
    columns.refuse_repeats(str(path), header)
    filled = pl.any_horizontal(pl.exclude("row").str.strip_chars() != "")
    body = grids[sheet].with_row_index("row", 1).slice(starts[sheet] + 1).filter(filled)
    for part in body.iter_slices(BATCH_ROWS):
        # A cell that holds only a time of day is counted from the spreadsheet's day zero.
        cells = part.select(pl.exclude("row").str.strip_prefix("1899-12-31 "))
        yield Batch(str(path), part["row"].to_list(), dict(zip(header, cells, strict=True)))


def _load(path: Path, sheet: str) -> dict[str, pl.DataFrame]:
    """The named sheet, or else all that are visible and not empty, with every cell as text."""
    import fastexcel

    try:
        data = read_whole(path)
        _refuse_oversized(path, io.BytesIO(data))
        book = fastexcel.read_excel(data)
        if sheet and sheet not in book.sheet_names:
            raise InputError(
                f"{path} has no sheet {sheet!r}. Set --config.table.sheet to one of "
                f"{book.sheet_names}."
            )
        pages = (
            book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string")
            for name in ([sheet] if sheet else book.sheet_names)
        )
        return {
            page.name: page.to_polars()
            for page in pages
            if page.width and (sheet or page.visible == "visible")
        }
    except (fastexcel.FastExcelError, zipfile.BadZipFile, zlib.error, RuntimeError) as error:
        raise InputError(
            f"{path} is not a workbook, is damaged or has a password "
            f"({str(error).splitlines()[0]}). Save it again as .xlsx or CSV."
        ) from None


def _refuse_oversized(path: Path, data: io.BytesIO) -> None:
    """A sheet is loaded whole, with room for every cell up to its last row and column."""
    if not zipfile.is_zipfile(data):
        return
    with zipfile.ZipFile(data) as archive:
        refuse_large_document(str(path), sum(part.file_size for part in archive.infolist()))
        for name in filter(re.compile(r"xl/worksheets/\w+\.xml").fullmatch, archive.namelist()):
            with archive.open(name) as part:
                last = re.search(rb'<dimension ref="\w+:([A-Z]{1,3})(\d{1,9})"', part.read(4096))
            if last and _column_number(last[1]) * int(last[2]) > MAX_SHEET_CELLS:
                raise InputError(
                    f"{path} has a sheet that reaches {(last[1] + last[2]).decode()}; the limit is "
                    f"{MAX_SHEET_CELLS:,} cells. Delete the unused rows and columns."
                )


def _column_number(letters: bytes) -> int:
    return sum((letter - ord("A") + 1) * 26**place for place, letter in enumerate(letters[::-1]))
