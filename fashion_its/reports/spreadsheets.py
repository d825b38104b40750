"""CSV that is safe to open in a spreadsheet."""

import polars as pl


def as_csv(table: pl.DataFrame) -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    text = pl.col(pl.String)
    risky = text.str.contains(r"^\s*[=+\-@]|^[\t\r]") & ~text.str.contains(r"^-\d+$")
    return table.with_columns(
        pl.when(risky).then("'" + text).otherwise(text).name.keep()
    ).write_csv()
