"""Whole commands, beside the time that importing JAX takes."""

import functools
import subprocess
import sys
import tempfile
from collections.abc import Iterator

from benchmarks.timing import Row, compared, race


def python(*arguments: str) -> None:
    subprocess.run([sys.executable, *arguments], check=True, capture_output=True)


def commands() -> Iterator[Row]:
    program = functools.partial(python, "-m", "fashion_its")
    paths = {"--help": functools.partial(program, "--help")}
    with tempfile.TemporaryDirectory() as folder:
        for preset in ("paper", "default"):
            run = f"--workdir={folder}/{preset}"
            program(
                "train", "--data=synthetic", run, f"--config={preset}", "--config.train.steps=0"
            )
            paths[f"recommend, cached, {preset}"] = functools.partial(
                program, "recommend", run, "--history=synthetic:owners=1,seed=1"
            )
        for path, work in paths.items():
            work()
            rivals = {"ours": work, "import jax": functools.partial(python, "-c", "import jax")}
            yield from compared(path, race(rivals))
