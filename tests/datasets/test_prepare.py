import json
import sys

import numpy as np
import polars as pl
import pytest
import tensorflow_datasets as tfds

from fashion_its import InputError
from fashion_its.datasets import sources
from fashion_its.features.arrays import FeatureSettings
from fashion_its.posts import TableOptions
from fashion_its.training.workdir import data_digest
from tests.program import TINY, posts_frame, run

WORDS = FeatureSettings(word_vectors="spelling")


def load(path, settings=WORDS):
    return sources.load_features(path, settings, TableOptions())


@pytest.fixture
def table(tmp_path):
    posts_frame().write_parquet(tmp_path / "posts.parquet")
    return tmp_path / "posts.parquet"


def test_tfds_opens_every_post_without_tensorflow(table, tmp_path):
    summary = run("prepare", TINY, data=table, out=tmp_path / "out")
    assert "480 posts of 40 owners" in summary
    records = tfds.builder_from_directory(tmp_path / "out").as_data_source(split="train")
    expected = {row["post_id"]: row for row in posts_frame().iter_rows(named=True)}
    assert len(records) == 480
    for record in records:
        post = expected.pop(record["post_id"].decode())
        assert record["title"].decode() == post["title"]
        np.testing.assert_allclose(record["image_features"], post["image_features"], 0.01, 1e-4)
    assert "tensorflow" not in sys.modules
    assert data_digest(load(tmp_path / "out")) == data_digest(load(table))


def test_a_table_is_prepared_once_and_again_when_it_changes(table, monkeypatch):
    before = load(table)
    with monkeypatch.context() as patch:
        patch.delattr(sources, "read_posts")
        assert load(table).table.equals(before.table)
    assert not load(table, FeatureSettings()).words
    posts_frame().with_columns(title=pl.lit("new")).write_parquet(table)
    assert load(table).table["title"].unique().to_list() == ["new"]


def test_other_files_are_not_overwritten(table, tmp_path):
    with pytest.raises(InputError, match="no prepared dataset"):
        run("prepare", TINY, data=table, out=tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["posts.parquet"]


def test_a_newer_format_is_refused(table, tmp_path):
    run("prepare", TINY, data=table, out=tmp_path / "out")
    manifest = tmp_path / "out" / "fashion_its.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format_version": 99}))
    with pytest.raises(InputError, match="version 99.*upgrade"):
        load(tmp_path / "out")
