import pytest


@pytest.mark.parametrize("dry_run", [False, True])
def test_processes_get_their_words_and_their_places(cluster, awkward, dry_run):
    flags = ["--processes=2", "--cpu-devices=3", f"--env=NOTE={awkward[2]}"]
    if dry_run:
        cluster.replay(cluster.launch("local", *flags, "--dry-run", command=awkward))
    else:
        assert cluster.launch("local", *flags, command=["fashion-its", *awkward]).returncode == 0
    calls = cluster.calls("fashion-its")
    assert [call["args"] for call in calls] == [awkward] * 2
    first, second = sorted((c["env"] for c in calls), key=lambda e: e["FASHION_ITS_PROCESS_ID"])
    assert (first["FASHION_ITS_PROCESS_ID"], second["FASHION_ITS_PROCESS_ID"]) == ("0", "1")
    assert first["FASHION_ITS_COORDINATOR"] == second["FASHION_ITS_COORDINATOR"]
    assert first["FASHION_ITS_COORDINATOR"].startswith("127.0.0.1:")
    assert (first["FASHION_ITS_PROCESSES"], first["JAX_NUM_CPU_DEVICES"]) == ("2", "3")
    assert first["NOTE"] == awkward[2]


def test_processes_do_not_share_gpus(cluster):
    cluster.launch("local", "--gpus=2")
    environments = [call["env"] for call in cluster.calls("fashion-its")]
    assert sorted(env["JAX_LOCAL_DEVICE_IDS"] for env in environments) == ["0,1", "2,3"]
    assert environments[0]["JAX_PLATFORMS"] == "cuda,cpu"


@pytest.mark.parametrize(
    ("endings", "code", "attempts"),
    [("75 75 1 0", 0, 4), ("2", 2, 1), ("75 3", 3, 2), ("killed", 137, 2)],
)
def test_restarts(cluster, endings, code, attempts):
    cluster.script(program0=endings)
    assert cluster.launch("local", "--processes=1", "--max-restarts=1").returncode == code
    assert len(cluster.calls("fashion-its")) == attempts


@pytest.mark.parametrize("peer", ["train", "hang"])
def test_a_crash_ends_the_peers_and_is_not_taken_for_a_preemption(cluster, peer):
    cluster.script(program0=peer, program1="killed")
    assert cluster.launch("local", "--max-restarts=0", "--grace-seconds=1").returncode == 137
    assert len(cluster.calls("fashion-its")) == 2


def test_the_first_process_gets_to_explain_bad_input(cluster):
    cluster.script(program0="explain", program1="2")
    result = cluster.launch("local")
    assert (result.returncode, result.stderr) == (2, "the cause\n")


def test_sigterm_lets_every_process_save_and_restarts_none(cluster):
    cluster.script(program0="train", program1="train")
    with cluster.start("local") as launcher:
        cluster.wait_until(lambda: cluster.read("calls").count("\n") == 2)
        launcher.terminate()
        launcher.communicate()
    assert (launcher.returncode, cluster.read("saved")) == (75, "xx")
    assert len(cluster.calls("fashion-its")) == 2


@pytest.mark.parametrize(
    ("flags", "command", "message"),
    [
        ([], [], "after --"),
        (["--processes=0"], ["train"], "from 1 up"),
        (["--env=NOTE"], ["train"], "NAME=VALUE"),
        ([], ["train"], "fashion-its is not on PATH"),
    ],
)
def test_mistakes_are_named(cluster, flags, command, message):
    (cluster.bin / "fashion-its").unlink()
    result = cluster.launch("local", *flags, command=command)
    assert result.returncode == 2
    assert message in result.stderr
