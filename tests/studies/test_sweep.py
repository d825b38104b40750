import dataclasses
import json

import jax
import polars as pl
import pytest

import fashion_its
from fashion_its import InputError
from fashion_its.datasets.synthetic import synthetic_posts
from fashion_its.errors import DivergedError
from fashion_its.studies.sweep import trainings, tuning
from fashion_its.studies.sweep.definition import Study, built_in_studies, load_study
from fashion_its.studies.sweep.plan import make_plan
from fashion_its.studies.sweep.results import Result, StudyFolder
from fashion_its.workdir.folder import Workdir
from tests.program import assert_same_weights, run, run_json

DATA = "synthetic:owners=24,posts=8,image=8,vocabulary=0"
STUDY = """
def get_study():
    return {
        "shared": {"train.steps": 10, "train.negatives": 8, "train.eval_every": 5, "eval.draws": 2},
        "variants": {"<b>long</b>": {}, "=short": {"eval.set_size": 1}},
        "baselines": "<b>long</b>",
    }
"""


@pytest.mark.slow
def test_a_study_is_split_over_jobs_resumes_and_reports(tmp_path, monkeypatch):
    (tmp_path / "study.py").write_text(STUDY)
    flags = {"study": tmp_path / "study.py", "data": DATA, "workdir": tmp_path / "out"}
    flags |= {"seeds": 2, "folds": 2}
    run("sweep", flags, job="1/2")
    assert not (tmp_path / "out" / "report.html").exists()
    printed = run("sweep", flags, job="2/2")
    table = pl.read_csv(tmp_path / "out" / "results.csv")
    long, short = table.tail(2).rows(named=True)
    assert (short["variant"], short["seeds"], short["owners"]) == ("'=short", 2, 24)
    assert short["recall@10 difference"] == pytest.approx(short["recall@10"] - long["recall@10"])
    assert "photo nearest" in table["variant"]
    page = (tmp_path / "out" / "report.html").read_text()
    assert "&lt;b&gt;long" in page
    assert "<b>long" not in page
    assert 'src="http' not in page

    monkeypatch.delattr(trainings, "train")
    assert run("sweep", flags) == printed
    with pytest.raises(InputError, match="different study"):
        run("sweep", flags, {"config.train.steps": 11})


@pytest.mark.parametrize("name", built_in_studies())
def test_each_built_in_study_has_variants_to_compare(name, tmp_path):
    data, manifest = "synthetic:owners=30,posts=24", StudyFolder(tmp_path).manifest
    study = dataclasses.replace(load_study(name), equal_compute=False)
    plan = make_plan(study, data, "", {}, 1, 0, manifest)
    assert len(plan.variants) >= 2
    assert plan.study.reference in [variant.name for variant in plan.variants]


def test_a_folder_keeps_the_meaning_of_its_built_in_study():
    older = {"variants": {"m = 50": {}}}
    assert load_study("negatives", older).reference == "m = 50"
    stored = json.loads(json.dumps(vars(load_study("set_size")) | {"title": "As it was"}))
    assert load_study("metrics", older | {"built_in": {"metrics": stored}}).title == "As it was"


TUNED = """
def get_study():
    return {
        "config": "quick",
        "shared": {"train.steps": 8, "train.eval_every": 4, "train.log_every": 4,
                   "train.batch_size": 16, "train.gradient": "full", "model.width": 8},
        "variants": {"many": {"train.negatives": 64}, "few": {"train.negatives": 16}},
        "baselines": "many", "against": "train.negatives", "costs": True,
        "rates": [1e-6, 1], "equal_compute": True,
    }
"""


@pytest.mark.slow
def test_a_study_tunes_matches_compute_and_keeps_its_models(tmp_path, monkeypatch):
    (tmp_path / "study.py").write_text(TUNED)
    posts, out = synthetic_posts("synthetic:owners=300,posts=9,items=200,image=0"), tmp_path / "out"
    is_latest = pl.col("time") == pl.col("time").max().over("owner")
    posts.table.select("post_id", "title", "hashtags").write_parquet(tmp_path / "items.parquet")
    for name, rows in {"bought": ~is_latest, "later": is_latest}.items():
        posts.interactions.filter(rows).drop("split").write_csv(tmp_path / f"{name}.csv")
    flags = {"study": tmp_path / "study.py", "workdir": out, "seeds": 2}
    flags |= {"data": tmp_path / "bought.csv", "items": tmp_path / "items.parquet"}
    run("sweep", flags, targets=tmp_path / "later.csv")
    many, few, longer = pl.read_csv(out / "results.csv").tail(3).rows(named=True)
    assert {many["learning rate"], few["learning rate"], longer["learning rate"]} == {0.01}
    assert (longer["variant"], few["steps"], many["owners"]) == ("few, equal FLOPs", 8, 300)
    assert longer["GFLOP"] == pytest.approx(many["GFLOP"], rel=0.05)
    assert longer["GFLOP"] > 2 * few["GFLOP"]
    page = (out / "report.html").read_text()
    for text in ("the cheapest that is shown", "--seeds=2", f"jax {jax.__version__}", "8 x cpu"):
        assert text in page

    runs = pl.read_csv(out / "runs.csv")
    assert len(list(out.glob("runs/*/tensorboard/events*"))) >= 9
    assert {path.parent for path in out.glob("runs/*/model.safetensors")} == {
        out / model for model in runs["model"]
    }
    assert not list(out.glob("runs/*/checkpoints"))
    last = runs.row(-1, named=True)
    again = run_json("evaluate", workdir=out / last["model"], targets=tmp_path / "later.csv", at=3)
    assert again["mrr"] == pytest.approx(last["mrr"])
    # It went on from the shorter run, and is what an unbroken one would be.
    config = Workdir(out / last["model"]).describe().config
    fashion_its.train(flags["data"], tmp_path / "whole", items=flags["items"], config=config)
    assert_same_weights(out / last["model"], tmp_path / "whole")

    monkeypatch.delattr(trainings, "train")
    pl.read_parquet(flags["items"]).reverse().write_parquet(flags["items"])
    run("sweep", flags, targets=tmp_path / "later.csv", measures="Recall@3,precision@7")
    assert pl.read_csv(out / "runs.csv")["recall@3"][-1] == pytest.approx(again["recall@3"])
    with pytest.raises(InputError, match="'map@5' is no measure"):
        run("sweep", flags, measures="map@5")


def test_a_run_that_diverged_is_not_measured_later(tmp_path, monkeypatch):
    def diverging(*arguments, real=trainings.train, **named):
        real(*arguments, **named)
        raise DivergedError("The loss is not finite at step 9. More.")

    (tmp_path / "study.py").write_text("def get_study(): return {'variants': {'a': {}}}")
    flags = {"study": tmp_path / "study.py", "data": DATA, "workdir": tmp_path / "out", "seeds": 1}
    flags |= {"config": "brandavg", "config.protocol": "item_to_set", "folds": 0}
    with monkeypatch.context() as patch:
        patch.setattr(trainings, "train", diverging)
        assert "1 of 1 runs diverged" in run("sweep", flags)
    assert "1 of 1 runs diverged" in run("sweep", flags, measures="mrr")


def test_each_fold_chooses_its_own_rate(tmp_path):
    folder, study = StudyFolder(tmp_path), Study({"a": {}}, config="quick", rates=(1, 3, 0.1))
    plan = make_plan(study, DATA, "", {}, 2, 2, folder.manifest)
    folder.begin(plan, "", study)
    for trial in tuning.trials(plan, plan.variants[0]):
        score = trial.training.train.learning_rate * (1 if trial.fold else -1)
        folder.write(trial, Result(log=[{"validation/recall@1": score}]))
    runs = tuning.tuned(plan, folder, plan.variants).runs
    assert [run.training.train.learning_rate for run in runs] == [0.001, 0.001, 0.03, 0.03]


METRIC = """
from fashion_its.models import Metric

class Mine(Metric):
    def profile(self, history):
        return (history.posts * history.mask[:, None]).sum(0)

    def score(self, profile, queries):
        return {sign}queries @ profile
"""


def test_an_edited_plug_in_is_run_again(tmp_path):
    (tmp_path / "study.py").write_text("def get_study(): return {'variants': {'mine': {}}}")
    flags = {"study": tmp_path / "study.py", "data": DATA, "workdir": tmp_path / "out"}
    flags |= {"config": "paper", "config.model.metric": f"{tmp_path}/mine.py:Mine"}
    flags |= {"config.model.encoder": "frozen", "config.train.steps": 0, "seeds": 1, "folds": 0}
    recalls = []
    for sign in "+-":
        (tmp_path / "mine.py").write_text(METRIC.format(sign=sign))
        run("sweep", flags)
        recalls.append(pl.read_csv(tmp_path / "out" / "results.csv")["recall@10"][0])
    assert recalls[0] > 0.5 > recalls[1]
