"""What the cells of each column mean."""

import shutil
from datetime import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest

from fashion_its.errors import InputError
from fashion_its.posts import Needs, TableOptions, read_posts, vectors


def posts_of(options=None, **columns):
    frame = pl.DataFrame(columns, strict=False)
    defaults = {name: pl.lit("a") for name in ("owner", "title") if name not in columns}
    if "caption" in columns:
        defaults.pop("title", None)
    return read_posts(frame.with_columns(**defaults), TableOptions(**options or {})).table


def test_spellings_of_one_moment():
    spellings = [
        *("2017-04-26T18:30:00Z", "2017-04-26 18:30", "2017-04-26T18:30:00.000+0000"),
        *("2017-04-27T00:00:00+05:30", "2017-04-26 11:30:00 -07", "2017-04-26 11:30:00 PDT"),
        *("Wed Apr 26 18:30:00 +0000 2017", "Wed, 26 Apr 2017 18:30:00 GMT"),
        *("Wed Apr 26 2017 20:30:00 GMT+0200 (Central European Summer Time)", "2017/4/26 18:30"),
        *("Wednesday, April 26th, 2017 at 6:30pm", "Apr 26, 2017 6:30:00\u202fPM"),
        *("6:30 PM - 26 Apr 2017", "2017-04-26_18-30-00_UTC", "2017:04:26 18:30:00"),
        *("26/04/2017 18:30", "26.4.17 18:30", "26-Apr-17 18:30", "2017年4月26日 18:30"),
        *("1493231400", "1493231400000", "1493231400.0", "1493231400000000000"),
    ]
    times = posts_of(time=spellings).sort("row")["time"]
    assert dict(zip(spellings, times, strict=True)) == dict.fromkeys(
        spellings, datetime(2017, 4, 26, 18, 30)
    )


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        (["42851.5", "2017-04-26 12:00"], {}, datetime(2017, 4, 26, 12)),
        (["20170426"], {}, datetime(2017, 4, 26)),
        (["2017"], {}, datetime(2017, 1, 1)),
        (["1/2/2017 12:05 AM", "1/13/2017"], {}, datetime(2017, 1, 2, 0, 5)),
        (["1/2/2017", "13/2/2017"], {}, datetime(2017, 2, 1)),
        (["1/2/2017"], {"date_order": "dmy"}, datetime(2017, 2, 1)),
        (["1/2/17"], {"date_order": "mdy"}, datetime(2017, 1, 2)),
        (["2/2/2017"], {}, datetime(2017, 2, 2)),
        (["NaT", "2017-01-01"], {}, None),
    ],
)
def test_the_first_time_is(cells, options, expected):
    assert posts_of(options, time=cells).sort("row")["time"][0] == expected


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"time": ["1/2/2017", "3/4/2017"]}, "row 1.*'1/2/2017'.*table.date_order"),
        ({"time": ["13/2/2017", "2/13/2017"]}, "row 1 has the day first.*row 2"),
        ({"time": ["2017-01-01", "3 days ago"]}, "row 2: cannot read the time '3 days ago'"),
        ({"time": ["2017-02-30"]}, "cannot read the time"),
        ({"time": ["31012024"]}, "cannot read the time"),
        ({"time": ["April 2017"]}, "cannot read the time"),
        ({"time": ["2017-01-01 10:00 CST"]}, "cannot read the time"),
        ({"owner": ["a", " "]}, "row 2: the owner is empty"),
        ({"owner": ["1.23457E+17"]}, "has lost digits"),
        (
            {"post_id": ["1", "2", "1 "], "title": list("abc")},
            "row 3: .*'1' is a duplicate of row 1",
        ),
        ({"split": ["train", "Test"]}, "row 2: the owner 'a' has the split 'test' here"),
        ({"split": ["val"]}, "the split is 'val'"),
        ({"vertical": ["Food", "Cars"]}, "the owner 'a' has the vertical 'Cars' here"),
        ({"hashtags": ["[{'x': 'a'}]"]}, "not a list of words"),
        ({"image_features": [[1.0, 2.0], [1.0]]}, "row 2: image_features has 1 values"),
        ({"image_features": [[1.0], [float("nan")]]}, "row 2.*finite"),
        ({"image_features": [[1.0], [None]]}, "row 2.*finite"),
        ({"image_features": [[1e300]]}, "row 1.*finite"),
        ({"image_features": ["[1. 2. ... 3.]"]}, "row 1.*finite"),
        ({"image_features": ["0,5 0,25"]}, "decimal commas"),
    ],
)
def test_a_bad_cell_is_named(columns, message):
    with pytest.raises(InputError, match=message):
        posts_of(**columns)


@pytest.mark.parametrize(
    ("owners", "times", "rows"),
    [
        ("baba", [None] * 4, [1, 3, 2, 4]),
        ("aaaa", [1, 2, 2, 3], [1, 2, 3, 4]),
        ("aaaa", [3, 2, 2, 1], [4, 3, 2, 1]),
        ("aabb", [2, 1, 5, 5], [2, 1, 4, 3]),
        ("aabb", [2, 2, 1, 1], [2, 1, 4, 3]),
        ("aaa", [9, 10, None], [3, 1, 2]),
    ],
)
def test_owners_come_as_they_appear_and_their_posts_oldest_first(owners, times, rows):
    assert posts_of(owner=list(owners), time=times)["row"].to_list() == rows


def test_a_catalogue_keeps_its_order(read):
    posts = read("post_id,time,title\nb,2020-01-02,x\na,2020-01-01,y\n", needs=Needs.CONTENT)
    assert posts.table.select("owner", "post_id").rows() == [(None, "b"), (None, "a")]


def test_labels_spread_over_an_owners_rows():
    table = posts_of(
        owner=list("aabc"), split=["", " Train", "TEST", "NA"], vertical=["Food", "", "food", ""]
    )
    assert table.select("split", "vertical").rows() == [
        *[("train", "Food")] * 2,
        ("test", "Food"),
        (None, None),
    ]


def test_spellings_of_two_hashtags():
    cells = [
        *("#Été #levi's", "Été, levi's", "#Été#levi's", "＃Été、levi's"),
        *(
            '["\\u00c9t\\u00e9", "levi\'s", null]',
            "['#Été', \"levi's\"]",
            "[u'\\xc9t\\xe9', u\"levi's\"]",
        ),
        *("E\u0301te\u0301;levi&#39;s", "{Été,levi's}"),
    ]
    assert posts_of(hashtags=cells)["hashtags"].to_list() == [["Été", "levi's"]] * len(cells)


def test_captions_are_split():
    cases = {
        "Red #ootd hat #Fall#2017": ("Red hat", ["ootd", "Fall", "2017"]),
        "It&#39;s R&amp;amp;B<br>&copy=1 &notit;": ("It's R&B &copy=1 &notit;", []),
        "https://a.com/b#top a.com/#x #real.": ("https://a.com/b#top a.com/#x .", ["real"]),
        "#फ़ैशन ＃コーデ #🔥 #ok💕": ("💕", ["फ़ैशन", "コーデ", "🔥", "ok"]),
        "C# #️⃣ <3 a<b": ("C# #️⃣ <3 a<b", []),
        "word " * 2000: (("word " * 2000).strip(), []),
    }
    assert posts_of(caption=list(cases)).select("title", "hashtags").rows() == list(cases.values())


def test_a_caption_adds_to_the_title_and_hashtags_once():
    table = posts_of(title=["Hat", "Hat"], hashtags=["a", ""], caption=["red #a #b", "Hat"])
    assert table.select("title", "hashtags").rows() == [("Hat red", ["a", "b"]), ("Hat", [])]


def test_photo_paths(read, tmp_path, caplog):
    text = "owner,image\na,.\\p\\1.jpg\na,/p/2.jpg\na,NA\na,https://a.test/x/3%20.jpg?w=1\n"
    images = read(text).table["image"].to_list()
    assert images == [f"{tmp_path}/p/1.jpg", "/p/2.jpg", None, None]
    assert "--config.table.photos" in caplog.text
    images = read(text, "sub/posts.csv", photos=str(tmp_path)).table["image"].to_list()
    assert images == [f"{tmp_path}/p/1.jpg", "/p/2.jpg", None, f"{tmp_path}/3 .jpg"]


def test_web_addresses_alone_are_no_posts(read):
    with pytest.raises(InputError, match="web addresses.*table.photos"):
        read("owner,image_url\na,https://a.test/1.jpg\n")


def test_default_ids_follow_the_content_not_the_place(read, tmp_path):
    def ids(posts):
        return set(posts.table["post_id"])

    text = "owner,image\na,1.jpg\na,1.jpg\n"
    for folder, photo in (("one", b"x"), ("two", b"yy")):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "1.jpg").write_bytes(photo)
    first = ids(read(text, "one/posts.csv"))
    assert len(first) == 2
    assert not first & ids(read(text, "two/posts.csv"))
    assert not first & ids(read(text + "b,1.jpg\n", "one/more.csv"))
    shutil.move(tmp_path / "one", tmp_path / "moved")
    assert first == ids(read_posts(tmp_path / "moved/posts.csv"))
    one, other = (posts_of(image_features=[[value]])["post_id"][0] for value in (1.0, 2.0))
    assert one != other


def test_spellings_of_image_features(read):
    mixed = pd.DataFrame({"owner": "a", "image_features": [np.array([0.5, 1]), np.nan, "-2 3e0"]})
    for posts in (
        read('owner,image_features\na,"[0.5, 1]"\na,\na,[-2.  3.]\n'),
        read(
            '{"owner": "a", "image_features": [0.5, 1]}\n{"owner": "a"}\n'
            '{"owner": "a", "image_features": [-2, 3]}',
            "a.jsonl",
        ),
        read_posts(pl.DataFrame({"owner": "a", "image_features": [[0.5, 1.0], [], [-2.0, 3.0]]})),
        read_posts(mixed),
    ):
        assert posts.table["feature_row"].to_list() == [0, None, 1]
        assert posts.image_features.tolist() == [[0.5, 1], [-2, 3]]


def test_large_features_are_spilled_and_stay_with_their_posts(tmp_path, monkeypatch):
    monkeypatch.setattr(vectors, "IN_MEMORY_BYTES", 1000)
    matrix = np.random.default_rng(0).normal(size=(9000, 3)).astype(np.float32)
    frame = pl.DataFrame({"owner": np.arange(9000) % 7, "image_features": matrix})
    frame.write_parquet(tmp_path / "a.parquet")
    posts = read_posts(tmp_path / "a.parquet")
    assert isinstance(posts.image_features, np.memmap)
    found = posts.image_features[posts.table["feature_row"].to_numpy()]
    np.testing.assert_array_equal(found, matrix[posts.table["row"].to_numpy() - 1])
