"""Training from Python: on frames, on users' own vectors, and from an older model."""

import re
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import fashion_its
from fashion_its import InputError
from fashion_its.features.token_inputs import token_names
from tests.program import posts_frame
from tests.serving.conftest import UNTRAINED


@pytest.mark.slow
def test_the_tutorial_runs(tmp_path, monkeypatch, minilm):
    page = (Path(__file__).parents[2] / "docs" / "tutorial.md").read_text()
    monkeypatch.chdir(tmp_path)
    cells = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.S)), cells)
    assert (
        cells["result"]["recall@10"] > 2 * cells["result"]["baselines"]["random guess"]["recall@10"]
    )
    assert (cells["found"]["price"] < 60).all()


def test_a_new_run_takes_each_words_vector_from_an_older_one(tmp_path):
    posts = posts_frame("owners=30,posts=8,image=0")
    settings = UNTRAINED | {"seed": 5}
    old = fashion_its.train(posts[:120], tmp_path / "old", overrides=settings, encode=False).model
    new = fashion_its.train(
        posts, tmp_path / "new", init_from=tmp_path / "old", overrides={"seed": 6}, encode=False
    ).model
    before, after = (
        dict(
            zip(
                token_names(m.fitted),
                m.variables["params"]["encoder"]["token_table"].tolist(),
                strict=False,
            )
        )
        for m in (old, new)
    )
    assert 50 < len(before) < len(after)
    assert after.items() >= before.items()
    np.testing.assert_equal(old.variables["params"]["metric"], new.variables["params"]["metric"])
    with pytest.raises(InputError, match="Cannot go on from .*old: its encoder/"):
        fashion_its.train(
            posts, tmp_path / "wide", init_from=tmp_path / "old", overrides={"model.width": 4}
        )


def test_each_brand_keeps_its_vector_when_another_joins(tmp_path):
    posts = posts_frame("owners=6,posts=8,image=8,missing=0")
    small = {"train.steps": 0, "train.hold_out": False, "model.width": 4, "model.hidden": 4}
    old = fashion_its.train(
        posts[8:], tmp_path / "old", config="brands", overrides=small, encode=False
    )
    new = fashion_its.train(posts, tmp_path / "new", init_from=tmp_path / "old", encode=False)
    before, after = (each.model.variables["params"]["metric"]["brands"] for each in (old, new))
    np.testing.assert_array_equal(after[1:], before)


def test_own_text_vectors_in_a_frame_are_trained_on_and_kept(tmp_path):
    rng = np.random.default_rng(0)
    vectors = np.repeat(rng.standard_normal((40, 16)), 6, axis=0) + 0.3 * rng.standard_normal(
        (240, 16)
    )
    posts = pl.DataFrame({"owner": np.arange(240) // 6, "text_features": vectors})
    settings = {"model.width": 8, "train.steps": 0, "eval.draws": 1}
    fashion_its.train(posts.to_pandas(), tmp_path / "run", overrides=settings, encode=False)
    moved = shutil.move(tmp_path / "run", tmp_path / "moved")
    assert fashion_its.evaluate(moved, at=1, baselines=False)["recall@1"] > 0.8
    with pytest.raises(InputError, match="trained on text_features"):
        fashion_its.Recommender.load(moved).features([{"owner": "me", "title": "coat"}])
