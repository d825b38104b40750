"""Training one model of a study, and measuring the variants that share it."""

import contextlib
import dataclasses
import platform
from collections.abc import Iterator
from importlib import metadata

import jax
import numpy as np

from fashion_its.configs import override
from fashion_its.errors import DivergedError
from fashion_its.ranking import protocols
from fashion_its.runtime import hosts, platforms
from fashion_its.runtime.mesh import device_mesh
from fashion_its.serving import evaluation, histories, target_evaluation
from fashion_its.studies.sweep.embedding_map import embedding_map
from fashion_its.studies.sweep.plan import Plan, Run
from fashion_its.studies.sweep.results import Result
from fashion_its.studies.sweep.trainings import FOLDER, Trainings
from fashion_its.training import costs
from fashion_its.training.job import Job
from fashion_its.training.logs import read_log
from fashion_its.training.runner import Runner
from fashion_its.workdir.trained import Trained

Log = list[dict[str, float]]
_PACKAGES = ("fashion-its", "jax", "jaxlib", "flax", "optax", "numpy")


def measure(runs: list[Run], plan: Plan, trainings: Trainings) -> Iterator[tuple[Run, Result]]:
    """The results of runs that share one training."""
    first, place, done = runs[0], trainings.place(runs[0]), 0
    try:
        model, log = trainings.model(first), read_log(place)
        spent = _spent(log) if first.costs else {}
        if spent and first.tested and not (first.repeat or first.fold):
            spent["peak MB"] = _peak_bytes(Job(first.training, first.variant.features)) / 1e6
        common = {"log": log, "costs": spent, "model": f"{FOLDER}/{place.name}"}
        for run in runs:
            result = _test(run, model, plan) if run.tested else Result()
            yield run, dataclasses.replace(result, machine=_machine(), **common)  # type: ignore[arg-type]
            done += 1
    except DivergedError as error:
        reason = str(error).partition(". ")[0]
        hosts.on_first(lambda: trainings.mark_diverged(first, reason))
        for run in runs[done:]:
            yield run, Result(diverged=reason, log=read_log(place))


def _test(run: Run, model: Trained, plan: Plan) -> Result:
    config = override(run.variant.config, {"eval.folds": run.folds, "eval.fold": run.fold})
    # A kept model has the posts in the order of the table that it was trained on.
    features, asked = model.as_own(run.variant.features), plan.study.measures
    assert features is not None
    cutoffs = tuple(sorted({*protocols.BRAND_CUTOFFS, *run.cutoffs})) if run.cutoffs else ()
    if model.interactions is None and plan.targets is None:
        found = evaluation.evaluate(model, features, config, run.baselines, cutoffs, asked)
    else:
        items = (model.posts, model.encoded_posts(model.inputs(features)))
        if plan.targets is None:
            history, targets = target_evaluation.own_test(model)
        else:
            history, targets = histories.of_training_data(model), plan.targets
        latest = config.eval.set_size * run.variant.sets_size
        found = target_evaluation.evaluate_targets(
            model, history, targets, items, cutoffs, run.baselines, latest, asked
        )
    tables = dict(found.by_owner)
    own = tables.pop(evaluation.MODEL)
    if run.baselines and (guess := found.as_dict()["baselines"].get("random guess")):
        tables = {"random guess": own.select("owner", **guess)} | tables
    return Result(
        by_owner=own.to_dict(as_series=False),
        baselines={name: table.to_dict(as_series=False) for name, table in tables.items()},
        map=embedding_map(model, features) if run.mapped else {},
    )


def _machine() -> dict[str, str]:
    found = {"devices": platforms.devices_in_words(), "Python": platform.python_version()}
    for name in _PACKAGES:
        with contextlib.suppress(metadata.PackageNotFoundError):  # as when run from a source tree
            found[name] = metadata.version(name)
    return found


def _peak_bytes(job: Job) -> int:
    """The compiler's plan for one device: weights, optimizer, posts and temporaries.

    A process's own peak never falls, so it would show the largest variant so far.
    """
    mesh = device_mesh()
    runner = Runner(job, mesh, jax.device_get(job.first_state()), job.placement(mesh.size))
    return costs.peak_bytes(runner.traced.lower().compile())


def _median(log: Log, key: str) -> float:
    return float(np.median([row[key] for row in log if key in row]))


def training_seconds(log: Log) -> np.ndarray:
    """The time in steps up to each row of a log, at the median pace, which no compiling sways."""
    return np.array([row["step"] for row in log]) / _median(log, "steps_per_second")


def _spent(log: Log) -> dict[str, float]:
    if not log:
        return {}
    return {
        "negatives": _median(log, "negatives"),
        "steps": log[-1]["step"],
        "steps/s": _median(log, "steps_per_second"),
        "posts/s": _median(log, "posts_per_second"),
        "GFLOP": log[-1]["step"] * _median(log, "flops_per_step") / 1e9,
        "seconds": float(training_seconds(log)[-1]),
    }
