import pytest

TPU = [
    "--name=run-1",
    "--image=nowhere-docker.pkg.dev/p/r/its:1",
    "--project=p",
    "--zone=z",
    "--accelerator-type=v6e-16",
    "--runtime-version=v2-alpha-tpuv6e",
    "--poll-seconds=0",
]


def changes(cluster):
    verbs = [call["args"][3] for call in cluster.calls("gcloud")]
    return [verb for verb in verbs if verb in ("create", "delete")]


def test_a_preempted_slice_is_queued_again_and_deleted_at_the_end(cluster, awkward):
    cluster.script(queue="WAITING_FOR_RESOURCES ACTIVE", program="preempted 0")
    cluster.script(list="works works fails works")
    flags = [*TPU, "--max-restarts=0", f"--env=NOTE={awkward[2]}"]
    assert cluster.launch("tpu_vm", *flags, command=awkward).returncode == 0
    assert changes(cluster) == ["create", "delete"] * 2
    programs = cluster.calls("fashion-its")
    assert [program["args"] for program in programs] == [awkward] * 2
    assert programs[0]["env"]["NOTE"] == awkward[2]
    assert programs[0]["env"]["FASHION_ITS_DISTRIBUTED"] == "auto"


def test_the_dry_run_can_be_pasted_and_a_reconnection_starts_no_second_job(cluster, awkward):
    flags = [*TPU, "--spot", "--create=--network=n", "--dry-run"]
    dry_run = cluster.launch("tpu_vm", *flags, command=awkward)
    start = dry_run.stdout.split("\ngcloud ")[2]
    dry_run.stdout += f"gcloud {start}"
    cluster.replay(dry_run)
    assert [program["args"] for program in cluster.calls("fashion-its")] == [awkward]
    create, pull, login, *_ = (call["args"] for call in cluster.calls("gcloud"))
    assert {"--node-id=run-1", "--accelerator-type=v6e-16", "--spot", "--network=n"} < set(create)
    assert "--worker=all" in pull
    assert login[:3] == ["auth", "configure-docker", "nowhere-docker.pkg.dev"]


@pytest.mark.parametrize(("failing", "runs"), [("program", 1), ("pull", 0)])
def test_a_real_error_ends_the_job_and_frees_the_slice(cluster, failing, runs):
    cluster.script(**{failing: "134"})
    assert cluster.launch("tpu_vm", *TPU, "--max-restarts=0").returncode == 134
    assert len(cluster.calls("fashion-its")) == runs
    assert changes(cluster) == ["create", "delete"]


@pytest.mark.parametrize(
    ("script", "message", "expected"),
    [
        ({"request": "ACTIVE"}, "--adopt", []),
        ({"list": "fails"}, "cannot list", []),
        ({"create": "fails"}, "refused", ["create"]),
        ({"queue": "FAILED"}, "no capacity", ["create", "delete"]),
        ({"queue": "FAILED", "delete": "fails"}, "billed until", ["create", "delete"]),
    ],
)
def test_trouble_with_the_request_is_named(cluster, script, message, expected):
    cluster.script(**script)
    result = cluster.launch("tpu_vm", *TPU)
    assert (result.returncode, changes(cluster)) == (2, expected)
    assert message in result.stderr


def test_an_adopted_slice_can_be_kept(cluster):
    cluster.script(request="ACTIVE", container="1")
    result = cluster.launch("tpu_vm", *TPU, "--adopt", "--keep", "--max-restarts=0")
    assert (result.returncode, changes(cluster)) == (0, [])
    assert "queued-resources delete run-1" in result.stderr


def test_sigterm_stops_the_containers_before_it_frees_the_slice(cluster):
    cluster.script(remote="busy")
    with cluster.start("tpu_vm", *TPU) as launcher:
        cluster.wait_until(lambda: cluster.read("running"))
        launcher.terminate()
        launcher.communicate()
    assert launcher.returncode == 75
    *_, stop, _, delete = (" ".join(call["args"]) for call in cluster.calls("gcloud"))
    assert "docker stop" in stop and "docker pull" not in stop
    assert "delete run-1 --force" in delete
