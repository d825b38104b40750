"""Real processes, joined over loopback."""

import contextlib
import json
import os
import resource
import shutil
import signal
import socket
import subprocess
import sys
import time

import numpy as np
import pytest

from fashion_its.datasets.folder import read_folder
from fashion_its.features.sentences import sentence_vectors
from fashion_its.training.logs import read_log
from tests.program import TINY, arguments, assert_same_weights, run, run_json
from tests.stored import make_purchases

KILLS = int(os.environ.get("KILLS", 2))
STEPS = 30 * KILLS
JOB = TINY | {
    "data": "synthetic:owners=30,posts=9,image=8",
    "config.model.titles": False,
    "config.train.steps": STEPS,
    "config.train.eval_every": STEPS,
    "config.train.checkpoint_every": 10,
    "config.train.log_every": 10,
}


@contextlib.contextmanager
def started(command, folders=(None, None), devices=2):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    shared = os.environ | {"JAX_NUM_CPU_DEVICES": str(devices), "FASHION_ITS_PEER_TIMEOUT": "20"}
    if len(folders) > 1:
        shared["FASHION_ITS_COORDINATOR"] = f"127.0.0.1:{port}"
        shared["FASHION_ITS_PROCESSES"] = str(len(folders))
    hosts = [
        subprocess.Popen(
            [sys.executable, "-m", "fashion_its", *command],
            env=shared | {"FASHION_ITS_PROCESS_ID": str(number)},
            cwd=folder,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        for number, folder in enumerate(folders)
    ]
    try:
        yield hosts
    finally:
        for host in hosts:
            host.kill()
            host.wait()


def finish(hosts, code=0):
    outputs = [host.communicate(timeout=300) for host in hosts]
    assert [host.returncode for host in hosts] == [code] * len(hosts), outputs
    return outputs


def wait_for_step(hosts, workdir, step):
    while not any(row["step"] >= step for row in read_log(workdir)):
        assert all(host.poll() is None for host in hosts), [host.communicate() for host in hosts]
        time.sleep(0.005)


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    workdir = tmp_path_factory.mktemp("alone")
    with started(arguments("train", JOB, workdir=workdir), [None], devices=1) as hosts:
        finish(hosts)
    return workdir


@pytest.mark.slow
def test_a_run_killed_at_random_moments_ends_bit_for_bit_the_same(alone, tmp_path):
    command, rng = arguments("train", JOB, workdir=tmp_path), np.random.default_rng(0)
    for kill in range(KILLS):
        with started(command, [None], devices=1) as hosts:
            # A step is logged just before it is saved, so most of these fall inside a save.
            wait_for_step(hosts, tmp_path, 10 + 30 * kill)
            time.sleep(rng.uniform(0, 0.08))
        assert hosts[0].returncode == -signal.SIGKILL
    with started(command, [None], devices=1) as hosts:
        finish(hosts)
    assert_same_weights(tmp_path, alone)
    assert [row["loss"] for row in read_log(tmp_path)] == [row["loss"] for row in read_log(alone)]


@pytest.mark.slow
def test_two_hosts_stop_together_and_resume_on_any_topology(alone, tmp_path):
    with started(arguments("train", JOB, workdir=tmp_path / "two")) as hosts:
        wait_for_step(hosts, tmp_path / "two", 10)
        hosts[1].terminate()
        messages = {errors.splitlines()[-1] for _, errors in finish(hosts, code=75)}
    assert len(messages) == 1
    assert "Stopped and saved at step" in messages.pop()
    for name in ("one", "eight"):
        shutil.copytree(tmp_path / "two", tmp_path / name)
    for name, folders, devices in [("two", [None] * 2, 2), ("one", [None], 1)]:
        with started(arguments("train", JOB, workdir=tmp_path / name), folders, devices) as hosts:
            finish(hosts)
    run("train", JOB, workdir=tmp_path / "eight")
    for name in ("two", "one", "eight"):
        assert_same_weights(tmp_path / name, alone, tolerance=2e-3)


@pytest.mark.slow
def test_two_hosts_save_a_later_run_of_a_study_when_preempted(tmp_path):
    variants = {"short": {"train.steps": 30}, "long": {"train.steps": 10**6}}
    (tmp_path / "study.py").write_text(f"def get_study(): return {{'variants': {variants}}}")
    study = {"study": tmp_path / "study.py", "workdir": tmp_path / "s", "seeds": 1, "folds": 0}
    with started(arguments("sweep", JOB, study), devices=1) as hosts:
        assert any("Run 2 of 2" in line for line in hosts[0].stderr)
        hosts[1].terminate()
        finish(hosts, code=75)
    (run_folder,) = (tmp_path / "s/training").iterdir()
    assert list((run_folder / "checkpoints").glob("step_*"))


@pytest.mark.parametrize("command", ["evaluate", "recommend"])
def test_two_hosts_rank_as_one_does(alone, command):
    flags = {"workdir": alone} | ({"history": JOB["data"]} if command == "recommend" else {})
    with started(arguments(command, flags, format="json")) as hosts:
        (printed, _), (nothing, _) = finish(hosts)
    found, expected = json.loads(printed), run_json(command, flags)
    assert not nothing
    if command == "evaluate":
        assert found["recall@10"] == pytest.approx(expected["recall@10"], abs=0.01)
    else:
        assert [row["post_id"] for row in found] == [row["post_id"] for row in expected]


@pytest.mark.slow
def test_storage_that_hosts_do_not_share_is_an_error_on_both(tmp_path):
    folders = [tmp_path / "a", tmp_path / "b"]
    for folder in folders:
        folder.mkdir()
    with started(arguments("train", JOB, workdir="run"), folders) as hosts:
        assert all("does not see the files" in errors for _, errors in finish(hosts, code=2))


@pytest.mark.slow
def test_a_save_that_fails_ends_both_hosts(tmp_path):
    with started(arguments("train", JOB, {"config.train.steps": 10**6}, workdir=tmp_path)) as hosts:
        wait_for_step(hosts, tmp_path, 20)
        resource.prlimit(hosts[0].pid, resource.RLIMIT_FSIZE, (8000, 8000))  # The logs are smaller.
        (_, first), (_, second) = (host.communicate(timeout=40) for host in hosts)
    assert [host.returncode for host in hosts] == [3, 3]
    assert all("File too large" in errors for errors in (first, second))
    assert "Traceback" not in first + second


@pytest.mark.slow
def test_a_lost_peer_ends_the_run(tmp_path):
    with started(arguments("train", JOB, {"config.train.steps": 10**6}, workdir=tmp_path)) as hosts:
        wait_for_step(hosts, tmp_path, 10)
        hosts[1].kill()
        ((_, errors),) = finish(hosts[:1], code=4)
    assert "Lost contact with another host" in errors


@pytest.mark.slow
def test_two_hosts_hold_a_table_between_them(tmp_path):
    job = make_purchases.TRAIN | {"data": make_purchases.SHOP, "config.train.optimizer": "sgd"}
    run("train", job, workdir=tmp_path / "one")
    job |= {"config.train.tables": "sharded"}
    with started(arguments("train", job, workdir=tmp_path / "two")) as hosts:
        finish(hosts)
    assert_same_weights(tmp_path / "two", tmp_path / "one", 1e-5)


@pytest.mark.slow
def test_two_hosts_divide_the_sentences_of_a_table(minilm, tmp_path):
    titles = ["red coat", "a blue hat", "wool", "linen shirt", "sandals"]
    (tmp_path / "posts.csv").write_text("owner,title\n" + "".join(f"ann,{t}\n" for t in titles))
    with started(arguments("prepare", data=tmp_path / "posts.csv", out=tmp_path / "out")) as hosts:
        finish(hosts)
    prepared = read_folder(tmp_path / "out", "out")
    expected = sentence_vectors(prepared.table["title"].to_list(), minilm)
    np.testing.assert_allclose(np.float32(prepared.dense["sentence"]), expected, atol=0.01)
