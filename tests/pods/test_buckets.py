"""gs:// paths, against a folder that stands in for the bucket."""

import shutil
import tarfile
from pathlib import Path

import fsspec
import pytest
from fsspec.implementations.dirfs import DirFileSystem
from fsspec.implementations.local import LocalFileSystem
from orbax.checkpoint._src.path import gcs_utils

from fashion_its import InputError, Recommender
from fashion_its.storage import files, locks
from fashion_its.training.logs import read_log
from tests.program import TINY, assert_same_weights, posts_frame, run, run_json
from tests.stored import make


class Bucket(DirFileSystem):
    protocol, cachable, root = ("gs", "gcs"), False, None

    def __init__(self, **_):
        super().__init__(self.root, LocalFileSystem(auto_mkdir=True))


@pytest.fixture(autouse=True)
def bucket(monkeypatch, tmp_path_factory):
    root = tmp_path_factory.getbasetemp() / "buckets"
    monkeypatch.setattr(Bucket, "root", str(root))
    for name in Bucket.protocol:
        fsspec.register_implementation(name, Bucket, clobber=True)
    # Orbax asks Google of a bucket's kind, and writes arrays through TensorStore, not fsspec.
    monkeypatch.setattr(gcs_utils, "_get_bucket_info", lambda _: gcs_utils._BucketInfo())
    monkeypatch.setattr(
        gcs_utils,
        "get_kvstore_for_gcs",
        lambda path: {"driver": "file", "path": str(path).replace("gs:/", str(root))},
    )
    monkeypatch.setattr(locks, "LEASE_SECONDS", 0.1)
    return root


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


def test_a_version_1_run_in_a_bucket_resumes(bucket, tmp_path):
    shutil.unpack_archive(Path(make.__file__).with_name("v1.zip"), tmp_path)
    workdir = shutil.copytree(tmp_path / "pcd", bucket / "bucket/old")
    shutil.rmtree(workdir / "checkpoints/4")
    with tarfile.open(workdir / "checkpoints/latest.tar", "w") as archive:
        archive.add(tmp_path / "pcd/checkpoints", ".")
    for place in ("gs://bucket/old", tmp_path / "pcd"):
        longer = {"config.train.steps": 6}
        run("train", make.RECIPES["pcd"], longer, data=tmp_path / "data", workdir=place)
    assert_same_weights(workdir, tmp_path / "pcd")
    assert [row["step"] for row in read_log(workdir)] == [4, 6]
    assert [path.name for path in (workdir / "checkpoints").iterdir()] == ["step_6"]


def test_a_live_lease_keeps_a_second_run_out_and_a_dead_one_does_not():
    folder = files.locate("gs://bucket/busy")
    with locks.exclusive(folder), pytest.raises(InputError, match="Another run"):
        locks.exclusive(folder).__enter__()
    (folder / ".lease").write_text("of a killed run")
    with locks.exclusive(folder):
        assert (folder / ".lease").read_text() != "of a killed run"
