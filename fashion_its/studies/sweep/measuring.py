"""Training one model of a study, and measuring the variants that share it."""

import dataclasses
from collections.abc import Iterator

import jax
import numpy as np

from fashion_its.configs import override
from fashion_its.errors import DivergedError
from fashion_its.features.arrays import PostFeatures
from fashion_its.ranking import protocols
from fashion_its.runtime.mesh import device_mesh
from fashion_its.serving import evaluation, target_evaluation
from fashion_its.storage import files
from fashion_its.studies.sweep.embedding_map import embedding_map
from fashion_its.studies.sweep.plan import Run
from fashion_its.studies.sweep.results import Result
from fashion_its.training import costs
from fashion_its.training.job import Job
from fashion_its.training.logs import read_log
from fashion_its.training.runner import Runner
from fashion_its.training.train import train
from fashion_its.workdir.trained import Trained


def measure(
    runs: list[Run], data: str, workdir: files.Location, version: int
) -> Iterator[tuple[Run, Result]]:
    """The results of runs that share one training."""
    config, features = runs[0].training, runs[0].variant.features
    memory = _warm_up(Job(config, features)) if runs[0].costs else {}
    done = 0
    try:
        model = train(config, data, workdir, features, catalogue=False, version=version)
        log = read_log(workdir)
        spent = _speed(log) | memory if runs[0].costs else {}
        for run in runs:
            yield run, dataclasses.replace(_test(run, model, features), log=log, costs=spent)
            done += 1
    except DivergedError as error:
        for run in runs[done:]:
            yield run, Result(diverged=str(error).partition(". ")[0], log=read_log(workdir))


def _test(run: Run, model: Trained, features: PostFeatures) -> Result:
    config = override(run.variant.config, {"eval.folds": run.folds, "eval.fold": run.fold})
    cutoffs = tuple(sorted({*protocols.BRAND_CUTOFFS, *run.cutoffs})) if run.cutoffs else ()
    if model.interactions is None:
        found = evaluation.evaluate(model, features, config, run.baselines, cutoffs)
    else:
        items = (model.posts, model.encoded_posts(model.inputs(features)))
        history, targets = target_evaluation.own_test(model)
        latest = config.eval.set_size * run.variant.sets_size
        found = target_evaluation.evaluate_targets(
            model, history, targets, items, cutoffs, run.baselines, latest
        )
    tables = {name: t.drop("coverage", strict=False) for name, t in found.by_owner.items()}
    own = tables.pop(evaluation.MODEL)
    if run.baselines and (guess := found.as_dict()["baselines"].get("random guess")):
        tables = {"random guess": own.select("owner", **guess)} | tables
    return Result(
        by_owner=own.to_dict(as_series=False),
        baselines={name: table.to_dict(as_series=False) for name, table in tables.items()},
        map=embedding_map(model, features) if run.mapped else {},
    )


def _warm_up(job: Job) -> dict[str, float]:
    """Compiles the step, so that no timing includes that, and gives the memory that it needs.

    A process's own peak never falls, so it would show the largest variant so far. The compiler's
    plan for one device (weights, optimizer, posts and temporaries) is this variant's alone.
    """
    if not job.steps:
        return {}
    mesh = device_mesh()
    runner = Runner(job, mesh, jax.device_get(job.first_state()), job.placement(mesh.size))
    runner.advance(1)
    return {"peak MB": costs.peak_bytes(runner.traced.lower().compile()) / 1e6}


def training_seconds(log: list[dict[str, float]]) -> np.ndarray:
    """The wall time spent in steps up to each row of a log, without validation or saving."""
    timed = [row for row in log if "steps_per_second" in row]
    steps = [0, *(row["step"] for row in timed)]
    seconds = np.cumsum([0, *(np.diff(steps) / [row["steps_per_second"] for row in timed])])
    return np.interp([row["step"] for row in log], steps, seconds)


def _speed(log: list[dict[str, float]]) -> dict[str, float]:
    timed = [row for row in log if "steps_per_second" in row]
    if not timed:
        return {}
    return {
        "negatives": float(np.mean([row["negatives"] for row in timed])),
        "steps/s": float(np.median([row["steps_per_second"] for row in timed])),
        "posts/s": float(np.median([row["posts_per_second"] for row in timed])),
        "seconds": float(training_seconds(log)[-1]),
    }
