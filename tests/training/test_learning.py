"""Real runs of `paper`: its learning rate, and that it learns."""

import numpy as np
import pytest

from fashion_its.training.logs import read_log
from tests.program import run, run_json, weights


def test_the_rate_falls_after_each_period_of_epochs(tmp_path):
    # An epoch visits each of the 32 training owners, so 3 epochs are 9.6 steps of 10: 10 steps.
    settings = {"batch_size": 10, "decay_epochs": 3, "log_every": 1, "eval_every": 0}
    # With no momentum and an L2 term that dwarfs the loss, a step shrinks weights by 500 × rate.
    settings |= {"momentum": 0, "weight_decay": 500, "set_size": 2, "negatives": 4}
    options = {f"config.train.{key}": value for key, value in settings.items()}
    options |= {"config": "paper", "config.model.width": 4, "config.model.metric": "average"}
    options |= {"config.model.titles": False, "config.model.hashtags": False}
    data = "synthetic:owners=40,posts=12,image=4,vocabulary=0"
    sizes = []
    for steps in (9, 11, 23):  # Each run resumes the last.
        run("train", options, {"config.train.steps": steps}, data=data, workdir=tmp_path)
        kernels = [w.ravel() for name, w in weights(tmp_path).items() if "kernel" in name]
        sizes.append(np.linalg.norm(np.concatenate(kernels)))
    rates = np.repeat([1e-3, 2e-4, 4e-5], [10, 10, 3])
    np.testing.assert_allclose([row["learning_rate"] for row in read_log(tmp_path)], rates, 1e-5)
    shrunk = np.cumsum(np.log(1 - 500 * rates))[[8, 10, 22]]
    np.testing.assert_allclose(np.diff(np.log(sizes)), np.diff(shrunk), rtol=0.01)


@pytest.mark.slow
def test_paper_learns(tmp_path):
    data = "synthetic:owners=150,posts=30,image=32,missing=0,personal=0.9"
    options = {"config": "paper", "config.model.width": 32, "config.model.options.hidden": 16}
    options |= {"config.train.set_size": 5, "config.train.eval_every": 0, "config.eval.draws": 5}
    options |= {"config.train.learning_rate": 0.015}  # The paper's 0.001 takes many more steps.
    recalls = []
    for steps in (0, 160):
        run("train", options, {"config.train.steps": steps}, data=data, workdir=tmp_path)
        recalls.append(run_json("evaluate", workdir=tmp_path)["recall@10"])
    untrained, trained = recalls  # About 0.2 and 0.55, for owners that it has not seen.
    assert trained > max(untrained + 0.15, 5 * 10 / 150)  # Chance is 10 of the pool's 150 posts.


def test_the_log_has_the_norm_of_the_gradient_and_the_rate_warms_up(tmp_path):
    settings = {"momentum": 0, "log_every": 1, "eval_every": 0, "warmup_steps": 2, "set_size": 2}
    options = {f"config.train.{key}": value for key, value in settings.items()}
    options |= {"config": "paper", "config.model.width": 4, "config.model.metric": "average"}
    options |= {"data": "synthetic:owners=40,posts=4,image=4,vocabulary=0", "workdir": tmp_path}
    points = []
    for steps in range(4):
        run("train", options, {"config.train.steps": steps}, encode=False)
        params = [w.ravel() for name, w in sorted(weights(tmp_path).items()) if "params" in name]
        points.append(np.concatenate(params))
    moves = np.linalg.norm(np.diff(points, axis=0), axis=1)
    norms = [row["gradient_norm"] for row in read_log(tmp_path)]
    np.testing.assert_allclose(moves / [5e-4, 1e-3, 1e-3], norms, rtol=0.02)
    at_once = {"config.train.steps": 3, "config.train.log_every": 3, "workdir": tmp_path / "again"}
    run("train", options, at_once, encode=False)
    assert read_log(tmp_path / "again")[0]["gradient_norm"] == pytest.approx(norms[2], rel=1e-5)
