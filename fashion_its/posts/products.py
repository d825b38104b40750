"""Shops export a row for each size, colour or photo of a product; these become one post."""

import polars as pl

from fashion_its.posts.cells import Cells
from fashion_its.posts.columns import TEXT
from fashion_its.posts.text import trimmed


def fold_variants(cells: Cells, ids: pl.DataFrame) -> Cells:
    """Folds the rows that continue a product. `ids` has every column by which one may be named."""
    table = cells.table
    if "parent" in table and "title" in table:  # A reply, too, has a parent, but no title.
        parent = table["parent"].str.strip_prefix("id:")
        names_another = (parent.is_in(column.implode()) & (parent != column) for column in ids)
        table = table.remove(pl.any_horizontal(False, *names_another))
    text = [name for name in TEXT if name in table]
    if text and "post_id" in table:
        # In a table of our own form, a row with no id is a post that is given one.
        post_id = trimmed(pl.col("post_id"))
        product = post_id.forward_fill() if cells.inferred else post_id
        if table.select((product == product.shift()).any()).item():
            table = _folded(table, product, text)
    cells.left_out["row continues a product"] = cells.table.height - table.height
    cells.table = table
    return cells


def _folded(table: pl.DataFrame, product: pl.Expr, text: list[str]) -> pl.DataFrame:
    """Joins a row to the product above it, if it says nothing new but perhaps a photo."""
    roles = [name for name in table.columns if name not in ("file", "row")]
    table = table.with_columns(pl.col(pl.String).replace("", None), run=product.rle_id())
    first = {name: pl.col(name).first().over("run") for name in roles}
    continues = pl.all_horizontal(
        product == product.shift(),
        pl.any_horizontal(first[name].is_not_null() for name in text),
        *(pl.col(n).is_null() | pl.col(n).eq_missing(first[n]) for n in roles if n != "image"),
    )
    posts = table.group_by(post=(~continues.fill_null(False)).cum_sum(), maintain_order=True)
    return posts.agg(pl.all().drop_nulls().first()).drop("post", "run")
