import io
import json
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest

from fashion_its import InputError, Recommender
from fashion_its.errors import DivergedError, RunError
from fashion_its.storage import files, locks
from fashion_its.training import checkpoints
from fashion_its.training.logs import read_log
from fashion_its.training.step import run_steps
from fashion_its.training.validation import Validation
from tests.program import TINY, assert_same_weights, posts_frame, run, run_json, weights


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("paper")
    posts_frame().write_parquet(home / "posts.parquet")
    (home / "glove.txt").write_text("look 1 0 0 1\nstyle 0 1 1 0\n")
    train(home, home / "run")
    return home


def train(home, workdir, **changes):
    changes = {f"config.{key.replace('__', '.')}": value for key, value in changes.items()}
    words = {"config.features.word_vectors": home / "glove.txt"}
    return run("train", TINY, words, changes, data=home / "posts.parquet", workdir=workdir)


def test_the_log_has_losses_and_validations(home):
    log = read_log(home / "run")
    assert [row["step"] for row in log if "validation/recall@1" in row] == [10, 20]
    assert 0 < log[-1]["negatives"] <= 16
    assert min(log[-1][name] for name in ("posts_per_second", "share_of_ceiling")) > 0
    assert list((home / "run" / "tensorboard").iterdir())


@pytest.mark.slow
def test_the_best_validation_is_served_also_after_a_resume(home, tmp_path, monkeypatch):
    recalls = iter([0.2, 0.9, 0.5, 0.6])
    monkeypatch.setattr(Validation, "__call__", lambda *_: {"recall@1": next(recalls)})
    for steps in (20, 30, 40):
        train(home, tmp_path / "run", train__steps=steps)
        shutil.copytree(tmp_path / "run", tmp_path / str(steps))
    recalls = iter([0.1, 0.2])
    train(home, tmp_path / "rising")  # Its best is its last, step 20.
    recalls = iter([0.2, 0.1])
    train(home, tmp_path / "falling")
    for steps in (20, 30, 40):
        assert_same_weights(tmp_path / str(steps), tmp_path / "rising")
    with pytest.raises(AssertionError):
        assert_same_weights(tmp_path / "falling", tmp_path / "rising")


def test_evaluate_tests_only_unseen_owners(home):
    result = run_json("evaluate", workdir=home / "run")
    assert (result["owners"], result["pool"], result["left_out"]["owners"]) == (8, 40, 32)
    assert result["interval"]["recall@10"][0] <= result["recall@10"] <= result["recall@25"]
    assert result["baselines"]["random guess"]["recall@10"] == 0.25
    renamed = posts_frame().with_columns(owner="other-" + pl.col("owner"), post_id=None)
    renamed.write_parquet(home / "renamed.parquet")
    result = run_json("evaluate", workdir=home / "run", data=home / "renamed.parquet")
    assert result["left_out"]["owners"] == 29


def test_recommend_serves_any_owner_and_leaves_their_posts_out(home):
    history = posts_frame().head(3).with_columns(owner=pl.lit("007"))
    history = history.with_columns(post_id=pl.Series(["a", "b", history["post_id"][2]]))
    history.write_parquet(home / "mine.parquet")
    text = run(
        "recommend", workdir=home / "run", history=home / "mine.parquet", top=999, format="csv"
    )
    table = pl.read_csv(io.StringIO(text), schema_overrides={"owner": pl.String})
    assert table.columns[:4] == ["owner", "rank", "post_id", "score"]
    assert table["owner"].unique().to_list() == ["007"]
    assert table["rank"].to_list() == list(range(1, 478))
    assert table["score"].is_sorted(descending=True)
    assert set(table["post_id"]) == set(posts_frame()["post_id"][3:])
    frame = Recommender.load(home / "run").recommend(history.to_pandas(), top=5)
    assert frame["post_id"].tolist() == table["post_id"][:5].to_list()


def test_a_moved_workdir_needs_nothing_else_and_new_words_count(home, tmp_path, monkeypatch):
    old = tmp_path / "old"
    old.mkdir()
    for name in ("posts.parquet", "glove.txt"):
        shutil.copy(home / name, old)
    train(old, old / "run")
    history = pl.DataFrame({"owner": ["me"], "title": ["🦩 ζέβρα style"]})
    catalogue = pl.DataFrame(
        {"title": ["🐙 look", "ζέβρα style 🦩", "=1+1"], "post_id": list("abc")}
    )
    expected = [Recommender.load(old / "run").recommend(history, c) for c in (catalogue, None)]
    shutil.move(old / "run", tmp_path / "moved")
    shutil.rmtree(old)
    monkeypatch.setenv("FASHION_ITS_CACHE", str(tmp_path / "empty"))
    recommender = Recommender.load(tmp_path / "moved")
    assert recommender.recommend(history, catalogue).equals(expected[0])
    assert recommender.recommend(history).equals(expected[1])
    assert expected[0]["post_id"][0] == "b"


def test_a_callers_text_stays_text(home, tmp_path):
    evil = ["=cmd()", "<script>alert(1)</script>"]
    pl.DataFrame({"owner": evil, "title": evil}).write_csv(tmp_path / "evil.csv")
    flags = {"history": tmp_path / "evil.csv", "catalog": tmp_path / "evil.csv"}
    assert "'=cmd()" in run("recommend", flags, workdir=home / "run", format="csv")
    page = run("recommend", flags, workdir=home / "run", format="html")
    assert "&lt;script&gt;alert(1)" in page
    assert "<script>alert" not in page


def test_a_resumed_run_equals_an_unbroken_one_and_compiles_nothing(home, tmp_path):
    compiled = run_steps._cache_size()
    train(home, tmp_path, train__steps=10)
    train(home, tmp_path)
    assert_same_weights(tmp_path, home / "run")
    assert run_steps._cache_size() == compiled


def test_a_different_run_is_refused_with_the_difference(home):
    with pytest.raises(InputError, match="train.negatives: 16 there, 5 now"):
        train(home, home / "run", train__negatives=5)
    with pytest.raises(InputError, match="cannot go down"):
        train(home, home / "run", train__steps=5)
    posts_frame().slice(1).write_parquet(home / "fewer.parquet")
    words = {"config.features.word_vectors": home / "glove.txt"}
    with pytest.raises(InputError, match="data: the posts"):
        run("train", TINY, words, data=home / "fewer.parquet", workdir=home / "run")


def test_a_second_run_in_one_workdir_is_refused(home):
    with (
        locks.exclusive(files.locate(home / "run")),
        pytest.raises(InputError, match="Another run"),
    ):
        train(home, home / "run")


def test_a_failed_save_keeps_the_last_checkpoint(home, tmp_path, monkeypatch):
    train(home, tmp_path, train__steps=10)

    def full_disk(*_, **__):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(checkpoints.ocp.JsonCheckpointHandler, "async_save", full_disk)
        with pytest.raises(RunError, match="Could not save step 20.*No space"):
            train(home, tmp_path)
    train(home, tmp_path)
    assert_same_weights(tmp_path, home / "run")


def test_a_model_whose_checkpoints_were_deleted_is_not_trained_over(home, tmp_path):
    workdir = shutil.copytree(home / "run", tmp_path / "run")
    shutil.rmtree(workdir / "checkpoints")
    with pytest.raises(InputError, match="no checkpoint to go on from"):
        train(home, workdir, train__steps=10)
    assert_same_weights(workdir, home / "run")
    assert read_log(workdir) == read_log(home / "run")


def test_an_untrained_run_can_be_extended(home, tmp_path):
    train(home, tmp_path, train__steps=0)
    train(home, tmp_path)
    assert_same_weights(tmp_path, home / "run")


def test_a_damaged_best_checkpoint_is_named_and_can_be_done_without(home, tmp_path, monkeypatch):
    recalls = iter([0.9, 0.2])
    monkeypatch.setattr(Validation, "__call__", lambda *_: {"recall@1": next(recalls)})
    train(home, tmp_path / "run")
    (tmp_path / "run/checkpoints/step_10/metrics/metrics").write_text("")
    with pytest.raises(InputError, match="checkpoint in .* is damaged"):
        train(home, tmp_path / "run")
    (tmp_path / "run/checkpoints/step_10").rename(tmp_path / "run/checkpoints/10")
    (tmp_path / "run/model.safetensors").unlink()
    train(home, tmp_path / "run")
    assert (tmp_path / "run/checkpoints/10").exists()  # It is not one of format version 1.
    recalls = iter([0.2, 0.9])
    train(home, tmp_path / "last")
    assert_same_weights(tmp_path / "run", tmp_path / "last")


@pytest.mark.slow
def test_features_on_the_host_train_the_same_model_and_a_trace_is_written(home, tmp_path):
    train(home, tmp_path, train__store="host", train__profile=True)
    assert_same_weights(tmp_path, home / "run", 1e-6)
    assert list((tmp_path / "profile").rglob("*.xplane.pb"))


def test_a_non_finite_loss_stops_the_run_and_keeps_good_weights(tmp_path):
    changes = {"config.train.learning_rate": 3000, "config.train.checkpoint_every": 1}
    data = "synthetic:owners=20,posts=6,vocabulary=0"
    with pytest.raises(DivergedError, match="not finite at step"):
        run("train", TINY, changes, {"config.train.eval_every": 0}, data=data, workdir=tmp_path)
    assert all(np.isfinite(array).all() for array in weights(tmp_path).values())


@pytest.mark.parametrize("recipe", ["image=16", "image=0", "image=16,vocabulary=0"])
@pytest.mark.slow
def test_a_short_default_run_keeps_up_with_the_untrained_baselines(tmp_path, recipe):
    data = f"synthetic:owners=120,posts=14,{recipe}"
    run(
        "train",
        {"config.train.steps": 60, "config.train.negatives": 64, "config.train.batch_size": 64},
        data=data,
        workdir=tmp_path,
    )
    result = run_json("evaluate", {"config.eval.draws": 5}, workdir=tmp_path)

    def mean(row):
        return np.mean([row[f"recall@{k}"] for k in (1, 10, 25)])

    assert mean(result) > 0.95 * max(map(mean, result["baselines"].values()))
    assert mean(result) > 1.5 * mean(result["baselines"]["random guess"])


@pytest.mark.slow
def test_one_typed_title_finds_its_colour_though_no_brand_has_a_colour(tmp_path):
    rng = np.random.default_rng(0)
    colours, kinds = ["Black", "Pink", "Green", "Navy"], ["Handbag", "Shirt", "Watch"]
    rows = [
        (f"brand{b}", f"Women {colour} {kinds[b % 3]}", f"#{colour} #line{b}", rng.normal(b, 1, 4))
        for b in range(24)
        for colour in rng.choice(colours, 10)
    ]
    posts = pd.DataFrame(rows, columns=["owner", "title", "hashtags", "image_features"])
    posts.to_parquet(tmp_path / "posts.parquet")
    sizes = {"config.train.steps": 60, "config.train.negatives": 64, "config.train.batch_size": 64}
    data = {"data": tmp_path / "posts.parquet", "config.features.sentences": ""}
    run("train", sizes, data, workdir=tmp_path / "run")
    typed = pd.DataFrame({"owner": ["ann"], "title": ["Women Black Handbag"]})
    found = Recommender.load(tmp_path / "run").recommend(typed, top=5)
    assert set(found["title"]) == {"Women Black Handbag"}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--data=synthetic", "--config.train.negativs=3"], "did you mean train.negatives"),
        (["--data=titles.csv"], "owner"),
    ],
)
def test_bad_input_gets_a_short_message_and_no_output(tmp_path, flags, message):
    (tmp_path / "titles.csv").write_text("title\nhello\n")
    command = [sys.executable, "-m", "fashion_its", "train", "--workdir=run", *flags]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr
    assert "Traceback" not in done.stderr
    assert not (tmp_path / "run").exists()


def test_help_imports_nothing_heavy():
    code = (
        "import sys, fashion_its.cli as c; c.main(); import json; print(json.dumps([*sys.modules]))"
    )
    text = subprocess.check_output([sys.executable, "-c", code, "--help"], text=True)
    assert "recommend" in text
    assert not {"jax", "numpy", "polars"} & set(json.loads(text.splitlines()[-1]))
