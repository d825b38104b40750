"""Seeded fuzzing: what was written comes back, and damage gives posts or a message."""

import csv
import json
import pickle
from datetime import UTC, datetime, timedelta, timezone

import polars as pl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from fashion_its.errors import InputError
from fashion_its.posts import SCHEMA, TableOptions, read_posts
from fashion_its.posts.formats.row_map import read_row_map

quick = settings(
    max_examples=30,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
edits = st.lists(
    st.tuples(st.integers(0, 999), st.sampled_from(b'",;\n\r\t\0[]{}:#&\\0 \xff')), max_size=3
)
json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=2), inner, max_size=2)
    ),
    max_leaves=4,
)
SAMPLES = {
    "a.csv": b"owner,time,caption,tags,image_features\n"
    b"a,13/01/2020 1:00,\"x, #y\",['z'],1 2\nb,,&amp;,,\n",
    "a.json": b'{"general_info":{"ID":"a","personal_info":{"n_fans":"1"}},"photo_info":'
    b'{"photo_url":["//a/b"],"title":["t"],"date":["May 1, 2017"],"hashtag":[["h"]]}}',
}


def damaged(data, changes):
    data = bytearray(data)
    for place, byte in changes:
        data[place % len(data)] = byte
    return bytes(data)


def assert_posts_or_message(read):
    try:
        table = read().table
    except InputError as error:
        assert 0 < len(str(error)) < 1000
    else:
        assert table.schema == SCHEMA
        assert table["post_id"].is_unique().all()
        assert not any(
            table[name].has_nulls() for name in ("owner", "post_id", "title", "hashtags")
        )


@quick
@given(st.lists(st.text("ab é,;|\t\"'\n\r\\", max_size=12), min_size=1), st.sampled_from(",;\t|"))
def test_titles_come_back(tmp_path, titles, separator):
    with (tmp_path / "a.csv").open("w", encoding="utf-8", newline="") as file:
        rows = [("owner", "title"), *(("x", title) for title in titles)]
        csv.writer(file, delimiter=separator).writerows(rows)
    expected = [" ".join(title.split()) for title in titles]
    assert read_posts(tmp_path / "a.csv").table["title"].to_list() == expected


@quick
@given(
    st.lists(st.datetimes(datetime(1980, 1, 1), datetime(2060, 1, 1)), min_size=1),
    st.integers(-48, 56),
    st.sampled_from(["%Y-%m-%dT%H:%M:%S%z", "%a %b %d %H:%M:%S %z %Y", "%m/%d/%y %I:%M:%S %p %z"]),
)
def test_times_come_back(times, quarter_hours, form):
    times = sorted(time.replace(microsecond=0) for time in times)
    zone = timezone(timedelta(minutes=15 * quarter_hours))
    cells = [time.replace(tzinfo=UTC).astimezone(zone).strftime(form) for time in times]
    frame = pl.DataFrame({"owner": "a", "time": cells, "title": ""})
    assert read_posts(frame, TableOptions(date_order="mdy")).table["time"].to_list() == times


@pytest.mark.parametrize("name", SAMPLES)
@quick
@given(edits)
def test_damaged_files(read, name, changes):
    assert_posts_or_message(lambda: read(damaged(SAMPLES[name], changes), name, max_fans=5))


@pytest.mark.parametrize(
    "column", ["owner", "time", "hashtags", "caption", "image", "image_features"]
)
@quick
@given(st.lists(json_values, min_size=1, max_size=2))
def test_any_json_value_in_any_column(read, column, values):
    lines = "\n".join(json.dumps({"owner": "a", "title": "", column: value}) for value in values)
    assert_posts_or_message(lambda: read(lines, "a.jsonl"))


@quick
@given(st.integers(0, 5), st.lists(st.tuples(st.integers(0, 99), st.integers(0, 255)), max_size=2))
def test_damaged_pickles(tmp_path, protocol, changes):
    (tmp_path / "map").write_bytes(damaged(pickle.dumps({"A": 0, "B": 1}, protocol), changes))
    try:
        rows = read_row_map(tmp_path / "map")
    except InputError as error:
        assert "was refused" in str(error)
    else:
        assert all(type(code) is str and row >= 0 for code, row in rows.items())
