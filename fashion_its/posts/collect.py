"""Batches from any format become one frame of text cells, with a column for each role."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

import polars as pl

from fashion_its.errors import InputError
from fashion_its.posts import own_columns
from fashion_its.posts.cells import Batch, Cells, Column, cell_text
from fashion_its.posts.checks import MAX_CELL_CHARACTERS, MAX_COLUMNS, quoted, refuse, refuse_rows
from fashion_its.posts.columns import VECTORS, Columns
from fashion_its.posts.downloads import MARKS, mend_captions
from fashion_its.posts.inference import infer_roles
from fashion_its.posts.likely_roles import likely_role
from fashion_its.posts.products import fold_variants

MAX_NESTING = 6
ONLY_OWNER = "me"


def collect(source: str, batches: Iterable[Batch], columns: Columns, need_owner: bool) -> Cells:
    """Keeps each column that has a role or may get one, and then chooses among them."""
    found = _Gathered(columns)
    parts = list(map(found.keep, batches))
    if not parts:
        raise InputError(f"{source} has no posts.")
    raw = pl.concat(parts, how="diagonal")
    chosen = columns.choose(source, [name for name, role in found.named.items() if role])
    usual = {role: pl.coalesce(f":{name}" for name in names) for role, names in chosen.items()}
    cells = Cells(raw.select("file", "row", **usual), chosen)
    cells = infer_roles(cells, raw, found.likely, columns, need_owner)
    is_download = "owner" not in cells.table and bool(found.named.keys() & MARKS)
    if is_download or (need_owner and columns.ignores_owner):
        cells.table = cells.table.with_columns(owner=pl.lit(ONLY_OWNER))
        cells.origins["owner"] = []
    if is_download:
        mend_captions(cells, raw, columns)
    columns.require(source, cells.origins, list(found.named), need_owner)
    for role in cells.origins.keys() - VECTORS.keys():
        refuse_rows(
            cells.table,
            pl.col(role).str.len_chars() > MAX_CELL_CHARACTERS,
            f"the {role} has over {MAX_CELL_CHARACTERS:,} characters, which is the limit. "
            "Shorten it.",
        )
    cells.table = cells.table.rename(VECTORS, strict=False)
    for role, vectors in found.vectors.items():
        setattr(cells, role, vectors.finish())
    if columns.keeps_others:
        cells.own = own_columns.grouped(raw.select("file", "row", "^=(?s).*$"), cells.origins)
    ids = [name for name, role in (found.named | found.likely).items() if role == "post_id"]
    return fold_variants(cells, raw.select(f":{name}" for name in ids))


class _Gathered:
    """What the batches have shown of a table's columns so far."""

    def __init__(self, columns: Columns) -> None:
        self._columns = columns
        self.named: dict[str, str | None] = {}  # every column -> the role that its name gives it
        self.likely: dict[str, str] = {}  # the others, once they show a value -> a role, or ""
        self.vectors: dict[str, Any] = {}

    def keep(self, batch: Batch) -> pl.DataFrame:
        """The batch's `row` and `file`, and as `:name` each column that has or may get a role.

        A catalogue's columns are all kept as well, as `=name`.
        """
        places = pl.DataFrame({"row": batch.rows}, {"row": pl.Int64})
        places = places.with_columns(file=pl.lit(batch.file))
        kept: dict[str, pl.Series] = {}
        for name, values in _flattened(batch.columns):
            role = self.named[name] = self._columns.role(name, nested=name not in batch.columns)
            is_own = self._columns.keeps_others and own_columns.is_kept(name, role)
            if is_own and len(values) and (text := own_columns.as_text(values)) is not None:
                kept.setdefault(f"={name.strip()}", text)
            if role in VECTORS:
                from fashion_its.posts.vectors import VectorFile  # NumPy is slow to import.

                self.vectors[role] = self.vectors.get(role) or VectorFile(role)
                kept[f":{name}"] = self.vectors[role].append(places, values)
            elif role:
                kept[f":{name}"] = _as_text(role, values, places)
            else:
                if name not in self.likely and (role := likely_role(name, values)) is not None:
                    self.likely[name] = role if self._columns.may_infer(role) else ""
                if role := self.likely.get(name):
                    kept[f":{name}"] = _as_text(role, values)
        return places.with_columns(**kept)


def _flattened(columns: dict[str, Column], depth: int = 0) -> Iterator[tuple[str, Column]]:
    """Each column, and then the fields of the objects in it, named like `user.name`."""
    for name, values in columns.items():
        if isinstance(values, pl.Series) and "Struct" in str(values.dtype):
            values = values.to_list()
        yield name, values
        if isinstance(values, list) and depth < MAX_NESTING and {dict, list} & {*map(type, values)}:
            yield from _flattened(_fields(name, values), depth + 1)


def _fields(name: str, values: list[Any]) -> dict[str, Column]:
    """A column for each key of the objects. In a list of objects, its first value counts."""
    fields: dict[str, list[Any]] = {}
    for row, value in enumerate(values):
        is_list = isinstance(value, list) and value and isinstance(value[0], dict)
        for item in reversed(value) if is_list else [value]:
            for key, inner in item.items() if isinstance(item, dict) else ():
                if key not in fields and len(fields) < MAX_COLUMNS:
                    fields[key] = [None] * len(values)
                if key in fields and inner is not None:
                    fields[key][row] = inner
    return {f"{name}.{key}": column for key, column in fields.items()}


def _as_text(role: str, values: Column, places: pl.DataFrame | None = None) -> pl.Series:
    """A cell that cannot be text is refused if its place is given, and is otherwise empty."""
    if isinstance(values, pl.Series):
        if values.dtype in (pl.String, pl.Datetime):
            return values if values.dtype == pl.String else values.dt.to_string("iso")
        values = values.to_list()
    if set(map(type, values)) <= {str, type(None)}:
        with contextlib.suppress(UnicodeError):
            return pl.Series(values, dtype=pl.String)
    texts: list[str | None] = [None] * len(values)
    for index, value in enumerate(values):
        try:
            texts[index] = cell_text(value, role)
        except (TypeError, UnicodeError, RecursionError):
            if places is not None:
                refuse(
                    places["file"][index],
                    places["row"][index],
                    f"the {role} cell is {quoted(value)}, not text. Make it text, or ignore the "
                    f"column with --config.table.columns={role}=",
                )
    return pl.Series(texts, dtype=pl.String)
