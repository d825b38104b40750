"""A catalogue's own columns, and the filters and groups that are stated in terms of them."""

import dataclasses
import functools
import re
from collections.abc import Callable

import numpy as np
import polars as pl
from jaxtyping import Bool

from fashion_its.errors import InputError
from fashion_its.features.arrays import Rows
from fashion_its.posts import own_columns
from fashion_its.posts.checks import quoted
from fashion_its.posts.columns import listed

Where = str | pl.Expr
_OURS = ("post_id", "title", "hashtags", "image", "owner")  # stand in where no own one has the name
_LONGEST_WHERE = 100_000
_QUOTED = re.compile(r"'[^']*'|\"[^\"]*\"")


@dataclasses.dataclass(frozen=True, eq=False)
class OwnColumns:
    posts: pl.DataFrame
    cells: dict[str, pl.Series]  # as text
    shown: tuple[str, ...]  # in every result

    @classmethod
    def of(cls, table: pl.DataFrame) -> "OwnColumns":
        shown = table[own_columns.OWN].struct.fields if own_columns.OWN in table else ()
        return cls(table.select(_OURS), own_columns.cells_of(table), tuple(shown))

    def has(self, name: str) -> bool:
        return name.casefold() in map(str.casefold, [*self.cells, *_OURS])

    def matching(self, where: Where) -> Bool[np.ndarray, " posts"]:
        """A post whose cell is empty fails a comparison with it, as in SQL."""
        condition = parsed(where)
        columns = {
            name: self._values(self._spelling(name), True) for name in condition.meta.root_names()
        }
        try:
            found = (
                self.posts.select(pl.row_index(" "))
                .with_columns(**columns)
                .with_columns(condition.alias(" "))[" "]
            )
            problem = "" if found.dtype == pl.Boolean else "it is not true or false"
        except pl.exceptions.PolarsError as error:
            problem = str(error).partition("\n")[0]
        if problem:
            kinds = "".join(f" {_kind_of(name, column)}." for name, column in columns.items())
            raise InputError(f"Cannot filter by {quoted(str(where))}: {problem}.{kinds}")
        return found.fill_null(False).to_numpy()

    def groups(self, name: str) -> Rows:
        """A number for each value of a column, from 0. An empty cell is a group of its own."""
        return self._groups(self._spelling(name))

    def at(self, rows: Rows, also: list[str]) -> list[pl.Series]:
        """The columns that are always shown, and any of `also` that are the catalogue's own."""
        names = dict.fromkeys([*self.shown, *map(self._spelling, also)])
        return [self._values(name, False).gather(rows) for name in names if name in self.cells]

    def _spelling(self, name: str) -> str:
        names = list(dict.fromkeys([*self.cells, *_OURS]))
        if not self.has(name):
            raise InputError(
                f"The catalogue has no column {quoted(name)}; its columns are {listed(names)}. "
                "In a filter, put 'single quotes' around a text, and \"double ones\" around a name."
            )
        return name if name in names else next(n for n in names if n.casefold() == name.casefold())

    @functools.cached_property
    def _values(self) -> Callable[[str, bool], pl.Series]:
        def typed(name: str, amounts: bool) -> pl.Series:
            is_own = name in self.cells
            return own_columns.typed(self.cells[name], amounts) if is_own else self.posts[name]

        return functools.cache(typed)

    @functools.cached_property
    def _groups(self) -> Callable[[str], Rows]:
        return functools.cache(lambda name: group_numbers(self._values(name, True)))


def group_numbers(values: pl.Series) -> Rows:
    """Equal values get one number, and each missing one its own. The numbers have no gaps."""
    value, row = pl.col("value"), pl.col("row")
    first = pl.when(value.is_null()).then(row).otherwise(row.min().over(value))
    numbers = values.to_frame("value").with_row_index("row").select(first.rank("dense") - 1)
    return numbers.to_series().to_numpy().astype(np.int64)


def parsed(where: Where) -> pl.Expr:
    if isinstance(where, pl.Expr):
        return where
    if not isinstance(where, str) or len(where) > _LONGEST_WHERE:
        raise InputError(
            f"A filter is a polars expression, or SQL of up to {_LONGEST_WHERE:,} characters."
        )
    # Polars would run a subquery, and that can read any file.
    if re.search(r"(?i)\bselect\b", _QUOTED.sub("", where)) or re.search(
        r"(?i)read_(csv|ipc|json|parquet)", where
    ):
        raise InputError(f"Cannot filter by {quoted(where)}: it may not hold a subquery.")
    try:
        return pl.sql_expr(f"({where}\n)")  # Unbracketed, `a < 5 b > 1` would pass for `a < 5`.
    except pl.exceptions.PolarsError as error:
        reason = str(error).partition("\n")[0]
        raise InputError(
            f"Cannot read the filter {quoted(where)} ({reason}). Write SQL, as in "
            "price < 50 AND colour = 'red'."
        ) from None


def _kind_of(name: str, column: pl.Series) -> str:
    if column.dtype != pl.String:
        kind = "numbers" if column.dtype.is_numeric() else column.dtype
        return f"The column {quoted(name)} holds {kind}"
    filled = column.drop_nulls()
    words = filled.filter(~filled.str.contains(r"^-?(0|[1-9]\d*)(\.\d+)?$"))
    return f"The column {quoted(name)} holds text" + (
        f", such as {quoted(words[0])}" if len(words) else ""
    )
