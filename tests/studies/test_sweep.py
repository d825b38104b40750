import numpy as np
import polars as pl
import pytest
from scipy import stats

from fashion_its import InputError
from fashion_its.studies.sweep import measuring
from fashion_its.studies.sweep.comparison import estimate
from fashion_its.studies.sweep.definition import built_in_studies, load_study
from fashion_its.studies.sweep.plan import make_plan
from fashion_its.studies.sweep.results import StudyFolder
from tests.program import run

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

    monkeypatch.delattr(measuring, "train")
    assert run("sweep", flags) == printed
    with pytest.raises(InputError, match="different study"):
        run("sweep", flags, {"config.train.steps": 11})


@pytest.mark.parametrize("name", built_in_studies())
def test_each_built_in_study_has_variants_to_compare(name, tmp_path):
    data, manifest = "synthetic:owners=30,posts=24", StudyFolder(tmp_path).manifest
    plan = make_plan(load_study(name), data, "", {}, 1, 0, manifest)
    assert len(plan.variants) >= 2
    assert plan.study.reference in [variant.name for variant in plan.variants]


def test_a_paired_interval_is_students():
    ours, theirs = np.random.default_rng(0).random((2, 30, 3))
    expected = stats.ttest_rel(ours.mean(1), theirs.mean(1)).confidence_interval()
    assert estimate("recall@1", ours, theirs)[1:] == pytest.approx(tuple(expected))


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
