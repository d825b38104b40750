"""gs:// paths, against a folder that stands in for the bucket."""

import errno
import shutil
import tarfile
import threading
from pathlib import Path

import fsspec
import numpy as np
import pytest
from fsspec.implementations.dirfs import DirFileSystem
from fsspec.implementations.local import LocalFileSystem
from gcsfs.retry import HttpError
from orbax.checkpoint._src.path import gcs_utils

from fashion_its import InputError, Recommender, cli
from fashion_its.cli import commands
from fashion_its.datasets import sources
from fashion_its.errors import PassingError, RunError
from fashion_its.features.arrays import FeatureSettings
from fashion_its.posts import TableOptions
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


@pytest.mark.slow
def test_a_study_in_a_bucket_goes_on_from_its_shorter_run(tmp_path, caplog):
    variants = {str(steps): {"train.steps": steps} for steps in (10, 20)}
    (tmp_path / "study.py").write_text(f"def get_study(): return {{'variants': {variants}}}")
    flags = {"study": tmp_path / "study.py", "seeds": 1, "folds": 0, "workdir": "gs://bucket/study"}
    with caplog.at_level("INFO", "fashion_its"):
        run("sweep", TINY, flags, data="synthetic:owners=20,posts=8,image=8,vocabulary=0")
    assert "Resuming from step 10." in caplog.text
    assert files.locate("gs://bucket/study/report.html").exists()


def test_a_live_lease_keeps_a_second_run_out_and_a_dead_one_does_not():
    folder = files.locate("gs://bucket/busy")
    with locks.exclusive(folder), pytest.raises(InputError, match="Another run"):
        locks.exclusive(folder).__enter__()
    (folder / ".lease-7").write_text("of a killed run")
    with locks.exclusive(folder):
        assert (folder / ".lease-8").exists()
    assert not list(folder.iterdir())


def test_of_two_runs_that_find_a_lease_dead_only_one_gets_it(monkeypatch):
    folder = files.locate("gs://bucket/raced")
    folder.mkdir(parents=True)
    (folder / ".lease-1").write_text("of a killed run")
    create = Bucket.pipe_file

    def too_late(self, path, value, **options):
        (folder / ".lease-2").write_text("of a quicker run")
        create(self, path, value, **options)

    monkeypatch.setattr(Bucket, "pipe_file", too_late)
    with pytest.raises(InputError, match="Another run"):
        locks.exclusive(folder).__enter__()
    assert (folder / ".lease-2").read_text() == "of a quicker run"


def test_a_lease_outlives_storage_errors_and_a_run_that_has_lost_it_ends(monkeypatch):
    folder, failures, ended = files.locate("gs://bucket/shaky"), [], threading.Event()

    def failing(*_, **__):
        failures.append(1)
        if len(failures) == 2:
            (folder / ".lease-2").write_text("of a newcomer")
        raise HttpError({"code": 503, "message": "Backend Error"})

    monkeypatch.setattr(locks, "_give_way", lambda _: ended.set())
    with locks.exclusive(folder):
        monkeypatch.setattr(Bucket, "pipe_file", failing)
        assert ended.wait(20)
    assert [path.name for path in folder.iterdir()] == [".lease-2"]


@pytest.mark.parametrize(
    ("cause", "code"),
    [
        (HttpError({"code": 503, "message": "Backend Error"}), 4),
        (OSError(errno.ESTALE, "Stale file handle"), 4),
        (ValueError("UNAVAILABLE: All 32 retry attempts failed"), 4),
        (OSError(errno.ENOSPC, "No space left on device"), 3),
        (HttpError({"code": 401, "message": "Invalid Credentials"}), 3),
    ],
)
def test_a_passing_storage_error_gives_a_code_that_launchers_restart_on(cause, code, monkeypatch):
    def save(_):
        raise RunError("Could not save.") from cause

    monkeypatch.setattr(commands, "run", save)
    with pytest.raises((RunError, PassingError)) as raised:
        cli._run(None)
    assert raised.value.exit_code == code


def test_scattered_rows_come_in_a_few_requests(monkeypatch):
    values = np.arange(40_000 * 16, dtype=np.float32).reshape(-1, 16)
    files.write_array("gs://bucket/rows.npy", len(values), [values])
    rows, requests = files.open_array("gs://bucket/rows.npy"), []
    fetch = rows._fetch
    monkeypatch.setattr(rows, "_fetch", lambda a, b: requests.extend(b - a) or fetch(a, b))
    wanted = np.random.default_rng(0).choice(
        [*range(3000), *range(39_000, 40_000), 20_000], (99, 9)
    )
    wanted[0, 0] = 20_000
    np.testing.assert_array_equal(rows[wanted], values[wanted])
    assert len(requests) == 3
    assert sum(requests) <= 4001
    assert rows[wanted[:0]].shape == (0, 9, 16)


def test_a_table_and_its_photos_are_read_from_a_bucket_and_again_once_changed(bucket):
    (bucket / "bucket/shop/photos/a").mkdir(parents=True)
    (bucket / "bucket/shop/photos/a/1.jpg").write_bytes(b"photo")
    options = TableOptions(photos="gs://bucket/shop/photos")
    for title in ("red coat", "a blue hat"):
        (bucket / "bucket/shop/posts.csv").write_text(f"owner,title,image\nann,{title},a/1.jpg\n")
        posts = sources.load_features(
            "gs://bucket/shop/posts.csv", FeatureSettings(), options
        ).table
        assert posts["title"].to_list() == [title]
        assert Path(posts["image"][0]).read_bytes() == b"photo"
