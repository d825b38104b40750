import polars as pl
import pytest

from fashion_its import InputError
from fashion_its.posts import Needs, read_posts


def pairs(posts):
    return posts.interactions.select("owner", "post_id").rows()


def test_an_item_of_several_owners_is_kept_once_with_the_content_that_any_row_gives(read):
    posts = read(
        "owner,post_id,time,title,hashtags\n"
        "ann,hat,2024-02-01,,#wool\nann,cap,2024-01-01,Cap,\nbo,hat,2024-03-01,Red hat,\n"
    )
    assert posts.table.select("owner", "post_id", "title", "hashtags").rows() == [
        (None, "cap", "Cap", []),
        (None, "hat", "Red hat", ["wool"]),
    ]
    assert pairs(posts) == [("ann", "cap"), ("ann", "hat"), ("bo", "hat")]


def test_an_item_that_is_bought_again_counts_at_its_last_time(read):
    text = "owner,post_id,time\nann,a,2024-01-01\nann,b,2024-01-02\nann,a,2024-01-03\n"
    posts = read(text, needs=Needs.OWNER_AND_ID)
    assert pairs(posts) == [("ann", "b"), ("ann", "a")]
    assert sum(posts.left_out.values()) == 1


def test_content_that_disagrees_is_refused(read):
    with pytest.raises(InputError, match="row 4: .*duplicate of row 2.*their title"):
        read("owner,post_id,title\nann,1,hat\nann,2,cap\nbo,1,coat\n")
    table = pl.DataFrame({"owner": ["a", "b", "c"], "post_id": ["1", "1", "1"]})
    equal = table.with_columns(image_features=pl.Series([[1.0, 2], None, [1.0, 2]]))
    assert len(read_posts(equal).table) == 1
    with pytest.raises(InputError, match="row 3: .*their image_features"):
        read_posts(table.with_columns(image_features=pl.Series([[1.0, 2], None, [1.0, 3]])))


@pytest.mark.parametrize(
    "text",
    [
        "customer_id;article_id;price\nann;007;3\nbo;007;4\nann;8;1\n",
        "User ID,Item ID,description\nann,007,Great!\nbo,007,Too small\nann,8,\n",
    ],
)
def test_a_shops_own_log_gives_its_pairs(read, text):
    assert pairs(read(text, needs=Needs.OWNER_AND_ID)) == [
        ("ann", "007"),
        ("ann", "8"),
        ("bo", "007"),
    ]


def test_ids_alone_make_a_history_but_not_posts(read):
    text = "owner,post_id\nann,1\n"
    assert read(text, needs=Needs.OWNER_AND_EITHER).table["post_id"].to_list() == ["1"]
    with pytest.raises(InputError, match="give that as --items"):
        read(text)
    with pytest.raises(InputError, match="row 3: the post_id is empty"):
        read(text + "bo,\n", needs=Needs.OWNER_AND_ID)
