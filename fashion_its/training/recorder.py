"""What the first host writes in a workdir as a run goes on, and reads back to resume it."""

import contextlib
import logging

from fashion_its.errors import InputError
from fashion_its.training import checkpoints_v1
from fashion_its.training.checkpoints import Checkpoints, Progress
from fashion_its.training.job import Job
from fashion_its.training.logs import Logs
from fashion_its.training.step import State
from fashion_its.workdir.folder import WEIGHTS, Description, Workdir

_log = logging.getLogger(__name__)


class Recorder(contextlib.ExitStack):
    def __init__(self, folder: Workdir, description: Description) -> None:
        super().__init__()
        self._folder, self._description = folder, description
        if not folder.exists():  # This is what marks the other files as ours.
            folder.record(description)
        self.checkpoints = self.enter_context(Checkpoints(folder.path / "checkpoints"))

    def resume(self, job: Job, state: State) -> tuple[State, Progress]:
        """The state to go on from. The best weights are published again, in case of a kill."""
        checkpoints, progress = self.checkpoints, Progress()
        best = state.served if job.steps == 0 else None
        older = checkpoints_v1.find(self._folder.path / "checkpoints")
        weights = self._folder.path / WEIGHTS
        if checkpoints.latest_step is not None:
            state, progress = checkpoints.restore(checkpoints.latest_step, state)
            if progress.best_step == state.step:
                best = state.served
            elif checkpoints.best_step is not None:
                best = checkpoints.restore(checkpoints.best_step, state)[0].served
            elif not weights.exists():
                _log.warning("The best weights, of step %d, are gone.", progress.best_step)
                best, progress.best_step, progress.best_score = state.served, int(state.step), None
        elif older:
            state, progress, best = checkpoints_v1.read(older[-1], state)
        elif weights.exists() and self._folder.describe().steps:
            raise InputError(
                f"{self._folder.path} has a trained model, but no checkpoint to go on from. Use "
                f"another --workdir, or delete its {WEIGHTS} to train it anew."
            )
        elif job.steps:
            weights.unlink(missing_ok=True)  # untrained ones
        if state.step > job.steps:
            raise InputError(
                f"{self._folder.path} is at step {state.step}; train.steps cannot go down to "
                f"{job.steps}."
            )
        if state.step:
            _log.info("Resuming from step %d.", state.step)
        self._folder.begin(self._description, job.features, job.posts, job.fitted)
        if best is not None:
            self._folder.publish(best)
        if older and checkpoints.latest_step is None:
            checkpoints.save(state, progress)
            checkpoints.wait()
        for path in older:
            path.rmtree() if path.is_dir() else path.unlink()
        if not job.is_over(int(state.step), progress):
            self.logs = self.enter_context(Logs(self._folder.path, int(state.step)))
        return state, progress

    def save(self, state: State, progress: Progress) -> None:
        is_first = self.checkpoints.latest_step is None
        self.checkpoints.save(state, progress)
        if is_first:  # So that no kill leaves weights without a checkpoint.
            self.checkpoints.wait()
        if progress.best_step == state.step:
            self._folder.publish(state.served)
        self.logs.flush()
