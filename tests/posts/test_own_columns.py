import polars as pl
import pytest

from fashion_its import InputError
from fashion_its.posts import Needs, read_posts
from fashion_its.posts.own_columns import OWN, typed


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["19.99", " 5 ", "", "N/A"], [19.99, 5, None, None]),
        (["19,99", "1.299,50"], [19.99, 1299.5]),
        (["$19.99", "$1,299.00"], [19.99, 1299]),
        (["19,99 €", "1 299 €"], [19.99, 1299]),
        (["19.99 USD", "5 USD"], [19.99, 5]),
        (["Rs. 1,29,900", "Rs. 499"], [129900, 499]),
        (["1,299", "499"], [1299, 499]),
        (["TRUE", "false"], [True, False]),
        (["$5", "€5"], ["$5", "€5"]),
        (["007", "12"], ["007", "12"]),
        (["42", "M"], ["42", "M"]),
    ],
)
def test_cells_as_shops_write_them(cells, values):
    assert typed(pl.Series("price", cells), amounts=True).to_list() == values


def test_a_comma_that_could_be_either_leaves_text():
    assert typed(pl.Series("weight", ["1,299"]), amounts=True).to_list() == ["1,299"]


@pytest.mark.parametrize("suffix", ["csv", "parquet", "ndjson", "excel"])
def test_every_format_keeps_the_same_columns(tmp_path, suffix):
    shop = pl.DataFrame(
        {"sku": ["a", "b"], "title": "Coat", "price": [19.99, 5], "new": [True, False]}
    )
    path = tmp_path / f"shop.{suffix.replace('excel', 'xlsx')}"
    getattr(shop, f"write_{suffix}")(path)
    own = read_posts(path, needs=Needs.CONTENT).table[OWN].struct.unnest()
    assert pl.DataFrame([typed(column, False) for column in own]).equals(
        shop.select("price", "new")
    )


def test_what_differs_among_an_items_buyers_is_not_kept():
    bought = {"owner": ["x", "y", "x"], "post_id": ["a", "a", "b"], "title": "Coat", "price": 5}
    table = pl.DataFrame(bought | {"email": ["x@a.example", "y@a.example", "x@a.example"]})
    assert read_posts(table, needs=Needs.CONTENT).table[OWN].struct.fields == ["price"]


def test_text_features_of_two_widths_are_refused():
    with pytest.raises(InputError, match="row 2: text_features has 1 values"):
        read_posts([{"text_features": [1, 2]}, {"text_features": [1]}], needs=Needs.CONTENT)


def test_spaces_around_a_columns_name_do_not_count(tmp_path):
    (tmp_path / "shop.csv").write_text("sku ,title ,price \n1,Coat,5\n")
    assert read_posts(tmp_path / "shop.csv", needs=Needs.CONTENT).table[OWN].to_list() == [
        {"price": "5"}
    ]
