"""A study's workdirs. Each keeps its logs and its best weights, and in the end no checkpoints."""

import contextlib
import re

from etils import epath

from fashion_its.errors import DivergedError
from fashion_its.runtime import hosts
from fashion_its.storage import files
from fashion_its.studies.sweep.plan import Plan, Run
from fashion_its.training.train import train
from fashion_its.workdir.folder import FITTED, POSTS, WEIGHTS, Workdir
from fashion_its.workdir.trained import Trained

FOLDER = "runs"
_FINISHED = "finished"  # A file that says that the checkpoints may be gone.
_DIVERGED = "diverged"  # One that says why the weights are not to be measured.


class Trainings:
    def __init__(self, folder: epath.Path, plan: Plan, version: int) -> None:
        self._folder, self._plan, self._version = folder / FOLDER, plan, version
        self._shorter: dict[str, tuple[int, epath.Path]] = {}

    def place(self, run: Run) -> epath.Path:
        """Its name is for TensorBoard, and its end tells the training."""
        key = run.training_key[:12]
        if self._folder.exists() and (found := sorted(self._folder.glob(f"*-{key}"))):
            return found[0]
        name = re.sub(r"[^\w+]+", "-", run.variant.name).strip("-")[:40]
        rate = f"-rate{run.training.train.learning_rate:g}" * bool(self._plan.study.rates)
        return (
            self._folder
            / f"{name}{rate}-seed{run.seed}{f'-fold{run.fold}' * bool(run.folds)}-{key}"
        )

    def model(self, run: Run) -> Trained:
        """The one that is kept, or else a new one. All hosts must call this together."""
        place, config, plan = self.place(run), run.training, self._plan
        if hosts.gather((place / _DIVERGED).exists())[0]:
            raise DivergedError((place / _DIVERGED).read_text())
        if hosts.gather((place / _FINISHED).exists())[0]:
            return Trained(place)
        # The learning rate does not depend on a run's length, so a longer run can go on from this.
        steps, source = self._shorter.get(run.lineage, (0, None))
        if source and steps <= (config.train.steps or 0):
            hosts.on_first(lambda: _begin_as(source, place))
        named = {"catalogue": False, "version": self._version, "items": plan.items or None}
        model = train(config, plan.data, place, run.variant.features, **named)  # type: ignore[arg-type]
        if (steps := config.train.steps) and not steps % (config.train.eval_every or 1):
            self._shorter[run.lineage] = steps, place
        return model

    def mark_diverged(self, run: Run, reason: str) -> None:
        files.write_text(self.place(run) / _DIVERGED, reason)

    def finish(self, run: Run, keep_model: bool) -> None:
        """Dozens of checkpoints would fill a disk. The catalogue is encoded again on demand."""
        place = self.place(run)
        if not place.exists():
            return
        keep_model &= (place / WEIGHTS).exists() and not (place / _DIVERGED).exists()
        if keep_model:
            files.write_text(place / _FINISHED, "")
        with contextlib.suppress(FileNotFoundError):
            (place / "checkpoints").rmtree()
        unwanted = () if keep_model else (_FINISHED, WEIGHTS, FITTED, POSTS)
        for path in [*place.glob("run-posts-*.npy"), *(place / name for name in unwanted)]:
            path.unlink(missing_ok=True)


def _begin_as(source: epath.Path, target: epath.Path) -> None:
    if Workdir(target).exists() or not (source / "checkpoints").exists():
        return
    with contextlib.suppress(FileNotFoundError):
        target.rmtree()
    _copy(source, target)


def _copy(source: epath.Path, target: epath.Path) -> None:
    """Without locks. `run.json` marks a workdir as whole, so it comes last."""
    target.mkdir(parents=True, exist_ok=True)
    for path in sorted(source.iterdir(), key=lambda path: path.name == "run.json"):
        if not path.name.startswith("."):
            (_copy if path.is_dir() else files.copy)(path, target / path.name)
