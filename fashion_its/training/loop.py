"""The training loop."""

import contextlib
import functools
import logging
import time
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from tqdm import tqdm

from fashion_its.errors import DivergedError, PreemptedError
from fashion_its.ranking.protocols import headline
from fashion_its.runtime import hosts
from fashion_its.runtime.mesh import device_mesh
from fashion_its.storage import files
from fashion_its.training.checkpoints import Progress
from fashion_its.training.job import Job
from fashion_its.training.meter import Meter
from fashion_its.training.preemption import Preemption
from fashion_its.training.recorder import Recorder
from fashion_its.training.runner import Runner
from fashion_its.training.step import State
from fashion_its.workdir.folder import Description, Workdir

_log = logging.getLogger(__name__)
_DISPATCH_SECONDS = 2.0  # Long enough to hide the host, short enough to answer a signal.
_TRIAL_STEPS = 5  # of the second dispatch, which is timed and may be profiled


def run(job: Job, folder: Workdir, description: Description, first: State | None = None) -> None:
    """Takes the run in `folder` from its last checkpoint, or from `first`, to its last step."""
    mesh, state = device_mesh(), first or jax.device_get(job.first_state())
    with contextlib.ExitStack() as stack:
        recorder: Any = hosts.on_first(lambda: stack.enter_context(Recorder(folder, description)))
        resumed = hosts.on_first(lambda: recorder.resume(job, state))
        state, progress = resumed or (state, Progress())
        state, progress = hosts.broadcast(state), Progress(**hosts.gather(vars(progress))[0])
        if job.is_over(int(state.step), progress):
            return
        runner = Runner(job, mesh, state, job.placement(mesh.size).resumed(progress.placement))
        stopped = _loop(runner, folder, recorder, progress, stack.enter_context(Preemption()))
        hosts.on_first(lambda: recorder.checkpoints.wait())
    if stopped:
        raise PreemptedError(f"Stopped and saved at step {runner.step}; the same command resumes.")
    _log.info("Serving the weights of step %d.", progress.best_step)


def _loop(
    runner: Runner,
    folder: Workdir,
    recorder: Any,  # None on all hosts but the first
    progress: Progress,
    preemption: Preemption,
) -> bool:
    """Returns whether a signal asked it to stop."""
    job, train = runner.job, runner.job.config.train
    validation = job.validation if train.eval_every else None
    periods = [p for p in (train.log_every, train.eval_every, train.checkpoint_every) if p]
    meter, began = Meter(runner), time.perf_counter() - progress.seconds
    dispatch, stride, stopping = 0, 1, False  # The first dispatch compiles, and takes one step.

    def due(period: int) -> bool:
        return runner.step == job.steps or (period > 0 and runner.step % period == 0)

    with tqdm(
        desc="Training", total=job.steps, initial=runner.step, unit="step", disable=not recorder
    ) as bar:
        while not (job.is_over(runner.step, progress) or stopping):
            # Train, up to the next step at which the host has something to do.
            steps = min(stride, job.steps - runner.step, *(p - runner.step % p for p in periods))
            with _profiled(folder) if train.profile and dispatch == 1 else contextlib.nullcontext():
                started = time.perf_counter()
                log = runner.advance(steps)
                seconds = time.perf_counter() - started
            if not np.isfinite(log.metrics.loss).all():
                raise _diverged("The loss", runner.step)
            meter.add(log, seconds)
            progress.seconds = time.perf_counter() - began

            # Pace. The hosts agree on a stride ever more seldom, and keep in step without talking.
            if dispatch == 0:
                stride = _TRIAL_STEPS
            elif dispatch.bit_count() == 1:
                stride = hosts.gather(max(int(_DISPATCH_SECONDS * log.steps / seconds), 1))[0]
            dispatch, stopping = dispatch + 1, preemption.reached(int(log.steps))

            # Validate.
            figures = meter.read() if due(train.log_every) and recorder else {}
            saving = stopping or due(train.checkpoint_every)
            if validation and due(train.eval_every):
                result = validation(_finite(runner).served, runner.mesh)
                figures |= {f"validation/{name}": value for name, value in result.items()}
                if progress.best_score is None or headline(result) > progress.best_score:
                    progress.best_step, progress.best_score = runner.step, headline(result)
                saving |= progress.best_step == runner.step or job.is_over(runner.step, progress)

            # Log.
            bar.update(int(log.steps))
            if figures and recorder:
                recorder.logs.write(runner.step, figures | {"seconds": progress.seconds})
                bar.set_postfix_str(meter.line(progress.best_score), refresh=False)

            # Save.
            if saving:
                progress.placement, state = runner.placement.sizes, _finite(runner)
                if progress.best_score is None:  # With no validation yet, the latest is served.
                    progress.best_step = runner.step
                hosts.on_first(functools.partial(Recorder.save, recorder, state, progress))
    if runner.step < job.steps and not stopping:
        _log.info("Stopped at step %d, as validation no longer improves.", runner.step)
    return stopping


def _finite(runner: Runner) -> State:
    state = runner.state_on_host()
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(state)):
        raise _diverged("A weight", int(state.step))
    return state


def _diverged(what: str, step: int) -> DivergedError:
    return DivergedError(
        f"{what} is not finite at step {step}. The last good checkpoint is kept. "
        "Try a lower train.learning_rate, in a new workdir."
    )


@contextlib.contextmanager
def _profiled(folder: Workdir) -> Iterator[None]:
    with files.staged(folder.path / "profile") as local, jax.profiler.trace(local):
        yield
