import json
import sys

import numpy as np
import polars as pl
import pytest
import tensorflow_datasets as tfds

from fashion_its import InputError
from fashion_its.datasets import sources
from fashion_its.features.arrays import FeatureSettings
from fashion_its.features.identity import data_digest
from fashion_its.posts import TableOptions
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
    image = np.load(tmp_path / "out/image.npy", mmap_mode="r")
    ids = pl.read_parquet(tmp_path / "out/posts.parquet")["post_id"]
    for record in records:
        post = expected.pop(record["post_id"].decode())
        assert record["title"].decode() == post["title"]
        assert "image_features" not in record
        assert ids[record["row"]] == post["post_id"]
        np.testing.assert_array_equal(image[record["row"]], post["image_features"])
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


def test_preparing_again_replaces_its_own_files_and_no_others(table, tmp_path):
    out, glove = tmp_path / "out", tmp_path / "glove.txt"
    glove.write_text("look 1 0\n")
    with_glove = {"config.features.word_vectors": glove}
    run("prepare", TINY, with_glove, data=table, out=out)
    mine = ["glove-6B.txt", "mine.array_record-00000-of-00001", "notes.npy"]
    for name in mine:
        (out / name).write_text("mine")
    run("prepare", TINY, data=table, out=out)
    assert not (out / "glove-vectors.npy").exists()
    (out / "glove-vectors.npy").write_text("mine")
    with pytest.raises(InputError, match="would overwrite .*glove-vectors.npy"):
        run("prepare", TINY, with_glove, data=table, out=out)
    assert {(out / name).read_text() for name in [*mine, "glove-vectors.npy"]} == {"mine"}
    assert len(load(out)) == 480


def test_table_options_are_applied_to_a_prepared_folder_or_refused(table, tmp_path):
    untitled = {"config.table.columns": "title="}
    run("prepare", TINY, untitled, data=table, out=tmp_path / "out")
    options = TableOptions(columns="title=", latest_posts=3)
    latest = [sources.load_features(path, WORDS, options) for path in (table, tmp_path / "out")]
    assert len(latest[1]) == 120
    assert data_digest(latest[0]) == data_digest(latest[1])
    flags = TINY | {"data": tmp_path / "out", "workdir": tmp_path / "run", "config.train.steps": 0}
    with pytest.raises(InputError, match="table.max_fans cannot be applied"):
        run("train", flags, {"config.table.max_fans": 10})
    run("train", flags, untitled, encode=False)


def test_warnings_outlast_the_first_read(tmp_path, caplog):
    (tmp_path / "t.csv").write_text("owner,title,hashtags\nann,coat\nbo,hat,wool\n")
    run("prepare", TINY, data=tmp_path / "t.csv", out=tmp_path / "out")
    for source in ("t.csv", "t.csv", "out"):
        caplog.clear()
        load(tmp_path / source)
        assert caplog.text.count("shorter than the header") == 1


def test_a_text_table_is_not_computed_again_for_a_model_without_photos(tmp_path, monkeypatch):
    (tmp_path / "t.csv").write_text("owner,title\nann,coat\n")
    load(tmp_path / "t.csv", FeatureSettings(image="whole", word_vectors="spelling"))
    monkeypatch.delattr(sources, "read_posts")
    assert load(tmp_path / "t.csv").vocabulary.to_list() == ["coat"]
