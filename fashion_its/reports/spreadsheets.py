"""CSV that is safe to open in a spreadsheet."""

import polars as pl


def as_csv(table: pl.DataFrame) -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe, headers too."""
    header = _defused(pl.DataFrame([table.columns], orient="row"))
    return "".join(part.write_csv(include_header=False) for part in (header, _defused(table)))


def _defused(table: pl.DataFrame) -> pl.DataFrame:
    text = pl.col(pl.String)
    risky = text.str.contains(r"^\s*[=+\-@]|^[\t\r]") & ~text.str.contains(r"^-\d+$")
    return table.with_columns(pl.when(risky).then("'" + text).otherwise(text).name.keep())
