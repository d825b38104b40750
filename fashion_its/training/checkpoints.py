"""A run's latest and best states, saved in the background by Orbax on a disk or in a bucket.

All hosts have the state, so the first saves it alone. When all hosts write and one of them
fails, Orbax leaves the others waiting, and that one never reports its error.
"""

import contextlib
import dataclasses
import operator
import os
import re
from collections.abc import Iterator
from typing import Any

import orbax.checkpoint as ocp
from etils import epath
from orbax.checkpoint import checkpoint_managers as policies

from fashion_its.errors import InputError, RunError
from fashion_its.training.step import State

FIRST_HOST = ocp.options.MultiprocessingOptions(active_processes={0})


@dataclasses.dataclass
class Progress:
    """What a run knows beyond its state."""

    best_step: int = 0
    best_score: float | None = None  # on validation
    seconds: float = 0.0
    placement: list[int] = dataclasses.field(default_factory=list)  # `Placement.sizes`


class Checkpoints(contextlib.AbstractContextManager):
    """The first host's. Leaving the context waits for the last save."""

    def __init__(self, folder: epath.Path) -> None:
        score = operator.itemgetter("validation")
        best = policies.BestN(get_metric_fn=score, n=1, keep_checkpoints_without_metrics=False)
        options = ocp.CheckpointManagerOptions(
            step_prefix="step",
            best_fn=score,
            preservation_policy=policies.AnyPreservationPolicy([policies.LatestN(1), best]),
            cleanup_tmp_directories=True,
            create=False,
            multiprocessing_options=FIRST_HOST,
        )
        folder.mkdir(exist_ok=True)
        try:
            self._manager = ocp.CheckpointManager(folder, options=options)
        except ValueError as error:
            raise InputError(f"A checkpoint in {folder} is damaged: {error!r:.300}") from error
        self.latest_step: int | None = self._manager.latest_step()
        self.best_step: int | None = self._manager.best_step()

    def restore(self, step: int, like: State) -> tuple[State, Progress]:
        items = ocp.args.Composite(
            state=ocp.args.StandardRestore(like), progress=ocp.args.JsonRestore()
        )
        try:
            saved = self._manager.restore(step, args=items)
        except Exception as error:
            place = f"step {step} in {self._manager.directory}"
            raise InputError(f"The checkpoint of {place} is damaged: {error!r:.300}") from error
        return saved["state"], Progress(**saved["progress"])

    def save(self, state: State, progress: Progress) -> None:
        """Returns at once. Older checkpoints go only when this one is whole."""
        self.wait()
        self.latest_step = step = int(state.step)
        is_best = progress.best_score is not None and progress.best_step == step
        notes = ocp.args.JsonSave(dataclasses.asdict(progress))
        items = ocp.args.Composite(state=ocp.args.StandardSave(state), progress=notes)
        metrics = {"validation": progress.best_score} if is_best else None
        with self._reported():
            self._manager.save(step, args=items, metrics=metrics, force=True)

    def wait(self) -> None:
        """An error in the background shows only here."""
        with self._reported():
            self._manager.wait_until_finished()

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        with contextlib.suppress(*[RunError] * bool(error)), self._reported():
            self._manager.close()

    @contextlib.contextmanager
    def _reported(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # TensorStore reports a full disk as a ValueError.
            code = re.search(r"os_error_code='(\d+)'", str(error))
            raise RunError(
                f"Could not save step {self.latest_step} in {self._manager.directory}: "
                f"{os.strerror(int(code[1])) if code else str(error)[:300]}\n"
                "The last checkpoint is intact; make room or mend the storage, and run again."
            ) from error
