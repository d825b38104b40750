"""A run's figures, as JSON Lines and for TensorBoard."""

import contextlib
import json
import tempfile
from pathlib import Path

from etils import epath
from tensorboardX import SummaryWriter

from fashion_its.runtime import files


def read_log(workdir: files.Location) -> list[dict[str, float]]:
    path = files.locate(workdir) / "metrics.jsonl"
    rows = []
    for line in path.read_text().splitlines() if path.exists() else []:
        with contextlib.suppress(ValueError):  # A kill can cut the last line short.
            rows.append(json.loads(line))
    return rows


class Logs:
    """Forgets what a killed run logged after its last checkpoint, as those steps are run again."""

    def __init__(self, workdir: epath.Path, step: int) -> None:
        self._workdir = workdir
        # A bucket's files cannot be appended to: they grow locally and are copied by `flush`.
        self._staging = tempfile.TemporaryDirectory() if files.is_remote(workdir) else None
        self._local = Path(self._staging.name if self._staging else workdir)
        kept = [json.dumps(row) + "\n" for row in read_log(workdir) if row["step"] <= step]
        files.write_text(self._local / "metrics.jsonl", "".join(kept))
        self._board = SummaryWriter(str(self._local / "tensorboard"), purge_step=step + 1)

    def write(self, step: int, values: dict[str, float]) -> None:
        with (self._local / "metrics.jsonl").open("a") as file:
            file.write(json.dumps({"step": step} | values) + "\n")
        for name, value in values.items():
            self._board.add_scalar(name.replace("@", "_at_"), value, step)

    def flush(self) -> None:
        self._board.flush()
        if self._staging:
            for path in [self._local / "metrics.jsonl", *self._local.glob("tensorboard/*")]:
                files.copy(path, self._workdir / path.relative_to(self._local))

    def close(self) -> None:
        self._board.close()
        self.flush()
