"""The training loop."""

import contextlib
import logging
import signal
import threading
import time
from collections.abc import Iterator

import jax
import numpy as np
from tqdm import tqdm

from fashion_its.errors import DivergedError, InputError, PreemptedError
from fashion_its.ranking.protocols import headline
from fashion_its.runtime import hosts
from fashion_its.runtime.mesh import device_mesh, replicate
from fashion_its.storage import files
from fashion_its.training import checkpoints_v1
from fashion_its.training.checkpoints import Checkpoints, Progress
from fashion_its.training.job import Job
from fashion_its.training.logs import Logs
from fashion_its.training.meter import Meter
from fashion_its.training.runner import Runner
from fashion_its.training.step import State
from fashion_its.workdir.folder import Description, Workdir

_log = logging.getLogger(__name__)
_DISPATCH_SECONDS = 1.0  # Long enough to hide the host, short enough to answer a signal.
_TRIAL_STEPS = 5  # of the second dispatch, which is timed and may be profiled


def run(job: Job, folder: Workdir, description: Description) -> None:
    """Takes the run in `folder` from its last checkpoint to its last step."""
    mesh = device_mesh()
    if not hosts.gather(folder.exists())[0]:  # This is what marks the other files as ours.
        hosts.on_first(lambda: folder.record(description))
    with Checkpoints(folder.path / "checkpoints", mesh) as checkpoints:
        state, progress = _resume(job, folder, checkpoints)
        hosts.on_first(lambda: folder.begin(description, job.posts, job.fitted))
        if state.step == job.steps:
            return
        runner = Runner(job, mesh, state, job.placement(mesh.size).resumed(progress.placement))
        logs = Logs(folder.path, runner.step) if hosts.is_first() else None
        with _stop_requests() as stop, logs or contextlib.nullcontext():
            _loop(runner, folder, checkpoints, progress, logs, stop)
    if runner.step < job.steps:
        raise PreemptedError(f"Stopped and saved at step {runner.step}; the same command resumes.")
    _log.info("Serving the weights of step %d.", progress.best_step)


def _loop(
    runner: Runner,
    folder: Workdir,
    checkpoints: Checkpoints,
    progress: Progress,
    logs: Logs | None,
    stop: threading.Event,
) -> None:
    job, train = runner.job, runner.job.config.train
    validation = job.validation if train.eval_every else None
    periods = [p for p in (train.log_every, train.eval_every, train.checkpoint_every) if p]
    meter, began = Meter(runner), time.perf_counter() - progress.seconds
    dispatch, stride, stopping = 0, 1, False  # The first dispatch compiles, and takes one step.

    def due(period: int) -> bool:
        return runner.step == job.steps or (period > 0 and runner.step % period == 0)

    with tqdm(desc="Training", total=job.steps, initial=runner.step, disable=not logs) as bar:
        while runner.step < job.steps and not stopping:
            # Train, up to the next step at which the host has something to do.
            steps = min(stride, job.steps - runner.step, *(p - runner.step % p for p in periods))
            with _profiled(folder) if train.profile and dispatch == 1 else contextlib.nullcontext():
                started = time.perf_counter()
                log = runner.advance(steps)
                seconds = time.perf_counter() - started
            if not np.isfinite(log.sums.loss):
                raise _diverged("The loss", runner.step)
            meter.add(log, seconds)
            progress.seconds = time.perf_counter() - began

            # Pace. The hosts agree on a stride once, and then keep in step without talking.
            if dispatch == 1:
                stride = hosts.gather(max(int(_DISPATCH_SECONDS * log.steps / seconds), 1))[0]
            elif dispatch == 0:
                stride = _TRIAL_STEPS
            dispatch, stopping = dispatch + 1, stop.is_set()
            stopping |= checkpoints.reached_preemption(runner.step)
            checkpoints.check()

            # Validate.
            figures = meter.read() if due(train.log_every) and logs else {}
            saving = stopping or due(train.checkpoint_every)
            if validation and due(train.eval_every):
                result = validation(_finite(runner.state).served, runner.mesh)
                figures |= {f"validation/{name}": value for name, value in result.items()}
                if progress.best_score is None or headline(result) > progress.best_score:
                    progress.best_step, progress.best_score = runner.step, headline(result)
                    saving = True

            # Log.
            bar.update(int(log.steps))
            if figures and logs:
                logs.write(runner.step, figures | {"seconds": progress.seconds})
                bar.set_postfix_str(meter.line(progress.best_score), refresh=False)

            # Save.
            if saving:
                _save(runner, folder, checkpoints, progress, logs)


def _save(
    runner: Runner, folder: Workdir, checkpoints: Checkpoints, progress: Progress, logs: Logs | None
) -> None:
    served, progress.placement = _finite(runner.state).served, runner.placement.sizes
    if progress.best_score is None:  # Nothing has been validated, so the latest is the best guess.
        progress.best_step = runner.step
    checkpoints.save(runner.state, progress)
    if progress.best_step == runner.step:
        hosts.on_first(lambda: folder.publish(served))
    if logs:
        logs.flush()


def _resume(job: Job, folder: Workdir, checkpoints: Checkpoints) -> tuple[State, Progress]:
    """The state to go on from. The best weights so far are published again, in case of a kill."""
    state, progress = jax.device_get(job.first_state()), Progress()
    best = state.served if job.steps == 0 else None
    older = checkpoints_v1.find(folder.path / "checkpoints")
    if checkpoints.latest_step is not None:
        if checkpoints.best_step is not None:
            best = checkpoints.restore(checkpoints.best_step, state)[0].served
        state, progress = checkpoints.restore(checkpoints.latest_step, state)
        best = state.served if progress.best_score is None else best
    elif older:
        state, progress, best = checkpoints_v1.read(older[-1], state)
    if state.step > job.steps:
        raise InputError(
            f"{folder.path} is at step {state.step}; train.steps cannot go down to {job.steps}."
        )
    if state.step:
        _log.info("Resuming from step %d.", state.step)
    if best is not None:
        hosts.on_first(lambda: folder.publish(best))
    if older and checkpoints.latest_step is None:
        checkpoints.save(replicate(device_mesh(), state), progress)
        checkpoints.wait()
    hosts.on_first(lambda: [path.rmtree() if path.is_dir() else path.unlink() for path in older])
    return state, progress


def _finite(state: State) -> State:
    """A copy on the host."""
    state = jax.device_get(state)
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


@contextlib.contextmanager
def _stop_requests() -> Iterator[threading.Event]:
    """Turns SIGTERM and Ctrl-C into a request that the loop answers between dispatches."""
    stop, is_alone = threading.Event(), jax.process_count() == 1

    def request(*_: object) -> None:
        stop.set() if is_alone else signal.raise_signal(signal.SIGTERM)

    # Among several hosts SIGTERM is left to JAX, which tells all of them.
    watched = (signal.SIGINT, signal.SIGTERM) if is_alone else (signal.SIGINT,)
    is_main = threading.current_thread() is threading.main_thread()
    before = {number: signal.signal(number, request) for number in watched if is_main}
    try:
        yield stop
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
