"""The training loop."""

import contextlib
import dataclasses
import logging
import os
import signal
import threading
import time
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
import polars as pl
from tqdm import tqdm

from fashion_its.configs import Config
from fashion_its.datasets import synthetic
from fashion_its.errors import DivergedError, InputError, PreemptedError
from fashion_its.features.arrays import PostFeatures
from fashion_its.features.identity import data_digest
from fashion_its.ranking.protocols import headline
from fashion_its.runtime import hosts
from fashion_its.runtime.mesh import device_mesh
from fashion_its.storage import files, locks
from fashion_its.store import splits
from fashion_its.training import checkpoints
from fashion_its.training.checkpoints import Progress
from fashion_its.training.job import Job
from fashion_its.training.logs import Logs
from fashion_its.training.runner import Runner
from fashion_its.training.step import Log, State
from fashion_its.workdir import recipe
from fashion_its.workdir.folder import FORMAT_VERSION, POSTS, Description, Workdir, rows_of_run
from fashion_its.workdir.trained import Trained

_log = logging.getLogger(__name__)
_DISPATCH_SECONDS = 1.0  # Long enough to hide the host, short enough to answer a signal.
_PROFILED_STEPS = 5


def train(
    config: Config,
    data: files.Location,
    workdir: files.Location,
    features: PostFeatures | None = None,
    catalogue: bool = True,
    version: int = FORMAT_VERSION,
) -> Trained:
    """Trains, or resumes, the run in `workdir`. `features` spares reading `data` again.

    Without `catalogue`, the training posts are encoded only when they are first recommended.
    `version` is the format by whose rules a new run reads its posts.
    """
    config, folder = recipe.pinned(config), Workdir(workdir)
    recipe.check_names(config)
    begun = hosts.together(lambda: folder.describe() if folder.exists() else None)
    version = begun.begun_under if begun else version
    features = features or recipe.load_features(data, config, version)
    place = os.fspath(data if synthetic.is_synthetic(data) else files.locate(data))
    split = hosts.together(lambda: _stored_split(folder, begun, config, features))
    job = Job(config, features, split)
    description = Description(
        *(config, place, data_digest(features), job.modalities, job.width, job.steps, version),
        plug_ins=recipe.code_digests(config),
        features=features.notes.get("stamp", ""),
    )
    with locks.exclusive(folder.path):
        hosts.on_first(lambda: _require_free(folder, begun, description))
        _log.info(splits.describe(job.posts))
        state, progress = hosts.together(lambda: _resume(job, folder))
        hosts.on_first(lambda: folder.begin(description, job.posts, job.fitted))
        _run(job, folder, state, progress)
        trained = Trained(workdir)
        if catalogue:
            trained.encoded_posts(job.inputs)
        hosts.on_first(trained.remove_stale_catalogues)
    return trained


def _stored_split(
    folder: Workdir, begun: Description | None, config: Config, features: PostFeatures
) -> pl.DataFrame | None:
    """The split of a run that has begun, in the order of `features`. Refuses a different run."""
    if not begun:
        return None
    now = dataclasses.replace(begun, config=config, plug_ins=recipe.code_digests(config))
    if not (differences := begun.differences(now)):
        if not (folder.path / POSTS).exists() and data_digest(features) == begun.digest:
            return None  # It was killed as it began.
        posts = folder.read_posts() if (folder.path / POSTS).exists() else pl.DataFrame()
        if (rows := rows_of_run(begun, posts, features)) is not None:
            return posts[np.argsort(rows)]
        differences = [f"data: the posts of {features.source} are not those it was trained on"]
    raise InputError(
        f"{folder.path} holds a different run. Use another --workdir, or undo this:\n  "
        + "\n  ".join(differences)
    )


def _require_free(folder: Workdir, begun: Description | None, description: Description) -> None:
    if not begun and folder.exists():
        raise InputError(f"Another run has begun in {folder.path} since this one was started.")
    if not begun and (taken := folder.foreign_files(description)):
        raise InputError(f"A run would overwrite {taken[0]}; choose another --workdir.")


def _resume(job: Job, folder: Workdir) -> tuple[State, Progress]:
    state, devices = jax.device_get(job.first_state()), jax.device_count()
    restored = checkpoints.restore(folder.path / "checkpoints", state)
    if not restored:
        return state, Progress(job.placement(devices), state.served)
    state, progress = restored
    if state.step > job.steps:
        raise InputError(
            f"{folder.path} is at step {state.step}; train.steps cannot go down to {job.steps}."
        )
    _log.info("Resuming from step %d.", state.step)
    if (progress.placement.devices, progress.placement.tile) != (devices, job.config.train.tile):
        progress.placement = job.placement(devices)
    return state, progress


def _run(job: Job, folder: Workdir, state: State, progress: Progress) -> None:
    train, step = job.config.train, int(state.step)
    if step == job.steps:
        hosts.on_first(lambda: folder.publish(progress.best))
        return
    runner = Runner(job, device_mesh(), state, progress.placement)
    validation = job.validation if train.eval_every else None
    periods = (train.log_every, train.eval_every, train.checkpoint_every, job.steps)
    logs = Logs(folder.path, step) if hosts.is_first() else None
    bar = tqdm(desc="Training", total=job.steps, initial=step, unit="step", disable=not logs)
    meter, stride, began = _Meter(job), 1, time.perf_counter() - progress.seconds

    def due(period: int) -> bool:
        return step == job.steps or (period > 0 and step % period == 0)

    with _stop_requests() as stop, bar, logs or contextlib.nullcontext():
        while step < job.steps:
            wanted = min(stride, *(period - step % period for period in periods if period))
            with _maybe_traced(folder, train.profile and step == int(state.step) + 1) as traced:
                started = time.perf_counter()
                log = runner.advance(min(wanted, _PROFILED_STEPS) if traced else wanted)
            seconds = time.perf_counter() - started
            _require_finite(log.losses, step, "The loss")
            meter.add(log, seconds)
            bar.update(runner.step - step)
            step, progress.seconds = runner.step, time.perf_counter() - began
            # All hosts must run the same number of steps, and stop after the same one.
            votes = hosts.gather((stop.is_set(), int(_DISPATCH_SECONDS * log.steps / seconds)))
            stopping, stride = (
                any(s for s, _ in votes),
                max(votes[0][1], _PROFILED_STEPS * (step < 9), 1),
            )

            figures = meter.read(step) if due(train.log_every) else {}
            saving = stopping or due(train.checkpoint_every)
            validating = validation is not None and due(train.eval_every)
            if saving or validating:
                state_now = jax.device_get(runner.state)
                _require_finite(
                    [np.abs(w).sum() for w in jax.tree.leaves(state_now)], step, "A weight", False
                )
            if validation and validating:
                result = validation(state_now.served, runner.mesh)
                figures |= {f"validation/{name}": value for name, value in result.items()}
                if progress.best_score is None or headline(result) > progress.best_score:
                    progress.best, progress.best_step = state_now.served, step
                    progress.best_score = headline(result)
            if figures and logs:
                logs.write(step, figures | {"seconds": progress.seconds})
                bar.set_postfix_str(meter.line(progress), refresh=False)
            if saving:
                progress.placement = runner.placement
                hosts.on_first(lambda: _save(folder, state_now, progress, logs))  # noqa: B023
            if stopping and step < job.steps:
                raise PreemptedError(f"Stopped and saved at step {step}; the same command resumes.")
    _log.info("Serving the weights of step %d.", progress.best_step)


def _save(folder: Workdir, state: State, progress: Progress, logs: Logs | None) -> None:
    if progress.best_score is None:  # Nothing has been validated, so the latest is the best guess.
        progress.best, progress.best_step = state.served, int(state.step)
    checkpoints.save(folder.path / "checkpoints", state, progress)
    folder.publish(progress.best)
    if logs:
        logs.flush()


def _require_finite(values: Any, step: int, what: str, by_step: bool = True) -> None:
    bad = ~np.isfinite(values)
    if bad.any():
        raise DivergedError(
            f"{what} is not finite at step {step + by_step * (1 + bad.argmax())}. The last good "
            "checkpoint is kept. Try a lower train.learning_rate, in a new workdir."
        )


class _Meter:
    """Means over the steps since it was last read."""

    def __init__(self, job: Job) -> None:
        self._job, self._totals = job, np.zeros(4)
        self._last: dict[str, float] = {}

    def add(self, log: Log, seconds: float) -> None:
        self._totals += np.array(
            [log.steps, seconds, log.losses.sum(dtype=float), log.negatives.sum(dtype=float)]
        )

    def read(self, step: int) -> dict[str, float]:
        (steps, seconds, loss, negatives), self._totals = self._totals.tolist(), np.zeros(4)
        self._last = {
            "loss": loss / steps,
            "negatives": negatives / steps,
            "learning_rate": self._job.optimizer.rate(step - 1).item(),
            "steps_per_second": steps / seconds,
            "posts_per_second": self._job.sampler.posts_a_step(self._job.index) * steps / seconds,
        }
        return self._last

    def line(self, progress: Progress) -> str:
        best = "" if progress.best_score is None else f", best validation {progress.best_score:.3f}"
        if not self._last:
            return best.lstrip(", ")
        return f"loss {self._last['loss']:.3f}, {self._last['posts_per_second']:,.0f} posts/s{best}"


@contextlib.contextmanager
def _maybe_traced(folder: Workdir, wanted: bool) -> Iterator[bool]:
    with contextlib.ExitStack() as stack:
        if wanted:
            local = stack.enter_context(files.staged(folder.path / "profile"))
            stack.enter_context(jax.profiler.trace(local))
        yield wanted


@contextlib.contextmanager
def _stop_requests() -> Iterator[threading.Event]:
    """Turns SIGTERM and Ctrl-C into a request that the loop answers between dispatches."""
    stop = threading.Event()
    watched = (
        (signal.SIGTERM, signal.SIGINT)
        if threading.current_thread() is threading.main_thread()
        else ()
    )
    before = {number: signal.signal(number, lambda *_: stop.set()) for number in watched}
    try:
        yield stop
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
