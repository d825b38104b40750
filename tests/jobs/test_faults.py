"""A full disk, a read-only cache and a kill each end in one message, or do no harm."""

import resource
import signal
import subprocess
import sys
import time

import polars as pl
import pytest

from fashion_its import Recommender
from fashion_its.datasets import sources
from fashion_its.errors import RunError
from fashion_its.storage import caches, files
from tests.program import TINY, arguments, posts_frame, run

DATA = "synthetic:owners=20,posts=8,image=8,vocabulary=0"


def program(*command, largest_file="unlimited"):
    limited = ["sh", "-c", f'ulimit -f {largest_file}; exec "$@"', "-"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([*limited, sys.executable, "-m", "fashion_its", *command], **pipes)


@pytest.mark.slow
def test_a_save_that_finds_no_room_ends_in_one_message(tmp_path):
    changes = {"config.model.width": 256, "config.train.steps": 1, "config.train.eval_every": 0}
    command = arguments("train", TINY, changes, data=DATA, workdir=tmp_path)
    train = program(*command, largest_file=400)  # blocks, which all but the checkpoint fit in
    printed, errors = train.communicate()
    assert (train.returncode, printed) == (3, "")
    assert errors.count("fashion-its: Could not") == 1
    assert "File too large" in errors
    assert "Traceback" not in errors
    assert "Warning" not in errors


def test_a_table_that_finds_no_room_is_a_run_error(tmp_path):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, before[1]))
    try:
        with pytest.raises(RunError, match="Could not write .*posts.parquet: File too large"):
            files.write_table(tmp_path / "posts.parquet", posts_frame())
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert not list(tmp_path.iterdir())


def test_a_cache_that_cannot_be_written_is_still_read(tmp_path, monkeypatch):
    run("train", TINY, {"config.train.steps": 0}, data=DATA, workdir=tmp_path / "run", encode=False)
    posts = posts_frame("owners=3,posts=4,image=8,seed=1")
    for name in ("old", "new"):
        posts.write_parquet(tmp_path / f"{name}.parquet")

    def recommend(catalogue):
        return Recommender.load(tmp_path / "run").recommend(posts, catalogue)

    expected = recommend(tmp_path / "old.parquet")
    with monkeypatch.context() as patch:  # Permissions would not bind root.
        patch.setattr(caches, "can_write", lambda _: False)
        patch.delattr(sources.folder, "write_folder")
        patch.delattr(files, "write_array")
        assert recommend(tmp_path / "old.parquet").equals(expected)
    monkeypatch.setenv("FASHION_ITS_CACHE", str(tmp_path / "old.parquet" / "not a folder"))
    assert recommend(tmp_path / "new.parquet").equals(expected)


def test_a_signal_that_lands_in_a_finaliser_still_ends_the_command():
    script = """
import signal, sys, time, weakref
from fashion_its import cli

def command(_):
    weakref.finalize(set(), signal.raise_signal, signal.SIGTERM)
    time.sleep(20)

cli._run, sys.argv[1:] = command, ["evaluate", "--workdir=run"]
cli.main()
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (143, "fashion-its: Interrupted.\n")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_killed_prepare_leaves_nothing_beside_its_folder(tmp_path, number):
    out = tmp_path / "out"
    prepare = program(*arguments("prepare", TINY, data="synthetic:owners=2000", out=out))
    while not list(out.glob(".*/*")):
        assert prepare.poll() is None, prepare.communicate()
        time.sleep(0.002)
    prepare.send_signal(number)
    _, errors = prepare.communicate()
    if number == signal.SIGTERM:
        assert (prepare.returncode, errors.splitlines()[-1]) == (143, "fashion-its: Interrupted.")
        assert not out.exists()
    run("prepare", TINY, data=DATA, out=out)
    assert list(tmp_path.iterdir()) == [out]
    assert {path.name for path in out.glob(".*")} <= {".lock"}
    assert len(pl.read_parquet(out / "posts.parquet")) == 160
