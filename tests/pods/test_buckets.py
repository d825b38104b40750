"""gs:// paths, against a file system in memory."""

import fsspec
import pytest
from fsspec.implementations.memory import MemoryFileSystem

from fashion_its import InputError, Recommender
from fashion_its.storage import files, locks
from fashion_its.training.logs import read_log
from tests.program import TINY, posts_frame, run, run_json


class Bucket(MemoryFileSystem):
    protocol = ("gs", "gcs")

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(str(path).removeprefix("gs://").removeprefix("gcs://"))


@pytest.fixture(autouse=True)
def bucket(monkeypatch):
    for name in Bucket.protocol:
        fsspec.register_implementation(name, Bucket, clobber=True)
    monkeypatch.setattr(locks, "LEASE_SECONDS", 0.1)


def test_the_main_job_runs_from_and_to_a_bucket(tmp_path):
    posts_frame("owners=20,posts=8,image=8,vocabulary=0").write_parquet(tmp_path / "posts.parquet")
    run("prepare", TINY, data=tmp_path / "posts.parquet", out="gs://bucket/data")
    for steps in (10, 20):
        changes = {"config.train.steps": steps}
        run("train", TINY, changes, data="gs://bucket/data", workdir="gs://bucket/run")
    run("train", TINY, data=tmp_path / "posts.parquet", workdir=tmp_path / "run")
    served = files.locate("gs://bucket/run/model.safetensors").read_bytes()
    assert served == (tmp_path / "run" / "model.safetensors").read_bytes()
    assert [row["step"] for row in read_log("gs://bucket/run")] == [10, 20]
    assert run_json("evaluate", workdir="gs://bucket/run")["owners"] == 4
    assert len(Recommender.load("gs://bucket/run").recommend("gs://bucket/data", top=2)) == 40


def test_a_live_lease_keeps_a_second_run_out_and_a_dead_one_does_not():
    folder = files.locate("gs://bucket/busy")
    with locks.exclusive(folder), pytest.raises(InputError, match="Another run"):
        locks.exclusive(folder).__enter__()
    (folder / ".lease").write_text("of a killed run")
    with locks.exclusive(folder):
        assert (folder / ".lease").read_text() != "of a killed run"
