"""What a release stored opens, whole, in every later one."""

import hashlib
import json
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from fashion_its import InputError
from fashion_its.features import caption_ngrams, ngrams
from fashion_its.studies.sweep import trainings
from fashion_its.training.logs import read_log
from fashion_its.workdir.folder import Workdir
from tests.program import run, run_json
from tests.stored import make_from_table, make_purchases
from tests.stored.make import RECIPES


@pytest.fixture(params=sorted(Path(__file__).parent.glob("v*.zip")), ids=lambda path: path.stem)
def home(request, tmp_path):
    shutil.unpack_archive(request.param, tmp_path)
    return tmp_path


@pytest.mark.parametrize("name", RECIPES)
def test_a_stored_workdir_serves_the_same_posts_and_resumes(home, name):
    expected = json.loads((home / f"{name}.json").read_text())
    found = run_json("recommend", workdir=home / name, history=home / "data", top=2)
    assert [row["score"] for row in found] == pytest.approx(
        [row["score"] for row in expected], rel=0.03
    )
    assert (
        np.mean([a["post_id"] == b["post_id"] for a, b in zip(found, expected, strict=True)]) > 0.8
    )
    run("train", RECIPES[name], {"config.train.steps": 6}, data=home / "data", workdir=home / name)
    assert [row["step"] for row in read_log(home / name)] == [4, 6]


@pytest.fixture
def table_home(tmp_path, monkeypatch):
    shutil.unpack_archive(Path(__file__).with_name("table-v1.zip"), tmp_path)
    monkeypatch.chdir(tmp_path)


@pytest.mark.usefixtures("table_home")
def test_a_version_1_run_of_a_table_keeps_its_scores_and_its_split():
    stored = {(o, post): score for o, _, post, score in json.loads(Path("found.json").read_text())}
    readable = {key: score for key, score in stored.items() if int(key[1]) % 7 != 3}
    split = Workdir("run").read_posts().select("post_id", "part", "trained").sort("post_id")
    for _ in ("as it was stored", "resumed on a table that is sorted anew"):
        found = run_json("recommend", workdir="run", history="histories.parquet", top=200)
        scores = {(row["owner"], row["post_id"]): row["score"] for row in found}
        assert scores == pytest.approx(readable, rel=1e-4)
        assert run_json("evaluate", workdir="run")["owners"] == 8
        table = make_from_table.table().sort("owner", descending=True, maintain_order=True)
        table.write_parquet("posts.parquet")
        run("train", make_from_table.TRAIN, workdir="run")
    assert Workdir("run").read_posts().select(split.columns).sort("post_id").equals(split)


@pytest.mark.usefixtures("table_home")
def test_a_version_1_study_keeps_its_results(monkeypatch):
    monkeypatch.delattr(trainings, "train")
    assert run("sweep", make_from_table.SWEEP) == Path("printed.txt").read_text()


def test_a_stored_run_on_shared_items_keeps_its_scores_and_resumes(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("purchases-v2.zip"), tmp_path)
    places = {"workdir": tmp_path / "run"}
    found = run_json("recommend", places, history=tmp_path / "data", top=2)
    expected = json.loads((tmp_path / "found.json").read_text())
    assert [r["score"] for r in found] == pytest.approx([r["score"] for r in expected], abs=0.05)
    run("train", make_purchases.TRAIN, places, {"config.train.steps": 12}, data=tmp_path / "data")
    assert [row["step"] for row in read_log(tmp_path / "run")] == [4, 8, 12]


def test_a_newer_format_is_refused(home):
    path = home / "pcd" / "run.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 999}))
    with pytest.raises(InputError, match="format version 999.*upgrade"):
        run("evaluate", workdir=home / "pcd")


def test_marks_have_not_moved():
    """A stored whitening is worthless if a caption's marks land in other places."""
    table = pl.DataFrame({"title": ["Red coat, 2024!! 🦩 ζέβρα"], "hashtags": [["ootd", "冬"]]})
    ((_, grams),) = caption_ngrams.of_posts(table)
    sketch = caption_ngrams.sketch(grams, 1).astype("<i4")
    assert hashlib.sha256(sketch.tobytes()).hexdigest()[:16] == "d100848b86844338"


def test_views_have_not_moved():
    table = pl.DataFrame({"title": ["Red coat, 2024!! 🦩 ζέβρα"], "hashtags": [["OOTD", "冬"]]})
    ((_, grams),) = caption_ngrams.of_posts(table, tuple(caption_ngrams.VIEWS))
    sketch = caption_ngrams.sketch(ngrams.rehashed(grams, 4), 1, width=232).astype("<i4")
    assert hashlib.sha256(sketch.tobytes()).hexdigest()[:16] == "4eb45b2f4cee7eca"
