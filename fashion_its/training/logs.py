"""A run's figures, as JSON Lines and for TensorBoard."""

import contextlib
import json
import tempfile
import time
from pathlib import Path

from etils import epath
from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.summary import scalar

from fashion_its.storage import files


def read_log(workdir: files.Location) -> list[dict[str, float]]:
    path = files.locate(workdir) / "metrics.jsonl"
    rows = []
    for line in path.read_text().splitlines() if path.exists() else []:
        with contextlib.suppress(ValueError):  # A kill can cut the last line short.
            rows.append(json.loads(line))
    return rows


class Logs(contextlib.AbstractContextManager):
    """Forgets what a killed run logged after its last checkpoint, as those steps are run again."""

    def __init__(self, workdir: epath.Path, step: int) -> None:
        self._workdir = workdir
        # A bucket's files cannot be appended to: they grow locally and are copied by `flush`.
        self._staging = tempfile.TemporaryDirectory() if files.is_remote(workdir) else None
        self._local = Path(self._staging.name if self._staging else workdir)
        kept = [json.dumps(row) + "\n" for row in read_log(workdir) if row["step"] <= step]
        files.write_text(self._local / "metrics.jsonl", "".join(kept))
        (self._local / "tensorboard").mkdir(exist_ok=True)
        # SummaryWriter has a thread of its own, whose errors would not reach the loop.
        with files.named_errors(workdir / "tensorboard"):
            self._board = EventsWriter(str(self._local / "tensorboard" / "events"))
        self._send(step + 1, session_log=SessionLog(status=SessionLog.START))

    def write(self, step: int, values: dict[str, float]) -> None:
        path = self._local / "metrics.jsonl"
        with files.named_errors(path), path.open("a") as file:
            file.write(json.dumps({"step": step} | values) + "\n")
        for name, value in values.items():
            self._send(step, summary=scalar(name.replace("@", "_at_"), value))

    def _send(self, step: int, **fields: object) -> None:
        with files.named_errors(self._local / "tensorboard"):
            self._board.write_event(Event(wall_time=time.time(), step=step, **fields))
            self._board.flush()

    def flush(self) -> None:
        if self._staging:
            for path in [self._local / "metrics.jsonl", *self._local.glob("tensorboard/*")]:
                files.copy(path, self._workdir / path.relative_to(self._local))

    def __exit__(self, *error: object) -> None:
        with contextlib.suppress(OSError):  # `_send` has already reported it.
            self._board.close()
        self.flush()
