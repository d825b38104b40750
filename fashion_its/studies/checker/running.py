"""Which checks are run, and the real training steps with which they end."""

import functools
from collections.abc import Callable, Collection, Mapping
from typing import Any

import jax
import numpy as np
import polars as pl
from jax.sharding import Mesh

from fashion_its.configs import Config
from fashion_its.errors import InputError
from fashion_its.features.arrays import PostFeatures
from fashion_its.models import Metric
from fashion_its.posts.own_columns import OWN
from fashion_its.runtime.columns import Columns
from fashion_its.runtime.mesh import simulated_mesh
from fashion_its.studies.checker import metrics, parts
from fashion_its.training.job import Job
from fashion_its.training.runner import Runner
from fashion_its.workdir import recipe

_DATA = "synthetic:owners=24,posts=22,image=16,missing=0.3"
_WIDTH, _DEVICES = 32, 4
_STEPS = 4  # One of them trains a calibrated metric.
# Odd sizes and short tiles, so that padding and streaming are tried.
_SMALL = {
    "precision": "float32",
    "model.width": _WIDTH,
    "model.hidden": _WIDTH,
    "train.batch_size": 7,
    "train.least_set_size": 1,
    "train.negatives": 37,
    "train.tile": 8,
}


def check_metric(metric: Metric, width: int = _WIDTH) -> list[str]:
    """The names of the checks, if all pass; otherwise an InputError that says what failed."""
    return check_config("paper", {"model.width": width}, ["model.metric"], metric)


def check_config(
    preset: str, overrides: Mapping[str, Any], keys: Collection[str], metric: Metric | None = None
) -> list[str]:
    """The same for the parts that these config keys name. A `metric` replaces the config's."""
    mesh, config = (
        simulated_mesh(_DEVICES),
        recipe.config_for(_DATA, preset, _SMALL | dict(overrides)),
    )
    recipe.check_names(config)
    plain = metric or recipe.build_method(config, width=config.model.width).metric
    if not plain.uses_history:
        config.protocol = "brands"
    job = functools.cache(lambda: Job(config, _posts(config, plain), metric=metric))
    checks: dict[str, Callable[[], Any]] = {}
    if "model.metric" in keys:
        checks |= metrics.Trial(plain, config.model.width, mesh).checks
    for key, of_part in parts.CHECKS.items():
        if key in keys:
            checks |= {name: lambda f=check: f(job()) for name, check in of_part.items()}  # type: ignore[misc]
    checks[f"training: {_STEPS} real steps on {_DEVICES} devices, and validation"] = lambda: (
        _trains(job(), mesh)
    )
    if failed := [fault for name, check in checks.items() if (fault := _fault(name, check))]:
        subject = type(metric).__name__ if metric else " with ".join(config[key] for key in keys)
        raise InputError(f"{subject} fails these checks:\n  " + "\n  ".join(failed))
    return list(checks)


def _fault(name: str, check: Callable[[], Any]) -> str:
    try:
        return "" if check() else name
    except Exception as error:  # A plug-in is the user's code, and may raise anything.
        reason = str(error).partition("\n")[0]
        return f"{name} ({type(error).__name__}: {reason})"


def _posts(config: Config, metric: Metric) -> PostFeatures:
    """With times, and with made-up cells for the columns that are read. Some are empty."""
    features = recipe.load_features(_DATA, config)
    columns: Columns = {**metric.reads_columns, **recipe.build_sampler(config).reads_columns}
    row = pl.col("position").cast(pl.Int64)
    cells = [
        pl.when((row + number) % 5 > 0).then(1 + row * row % 7).cast(pl.String).alias(name)
        for number, name in enumerate(columns)
    ]
    time = pl.datetime(2024, 1, 1) + pl.duration(days=row % 1000)
    own = [pl.struct(cells).alias(OWN)] if cells else []
    return features.replace(table=features.table.with_columns(*own, time=time))


def _trains(job: Job, mesh: Mesh) -> bool:
    runner = Runner(job, mesh, jax.device_get(job.first_state()), job.placement(mesh.size))
    losses = [runner.advance(1).metrics.loss for _ in range(_STEPS)]
    state = runner.state_on_host()
    if not all(np.isfinite(x).all() for x in jax.tree.leaves((losses, state))):
        return False
    return job.validation is None or bool(job.validation(state.served, mesh))
