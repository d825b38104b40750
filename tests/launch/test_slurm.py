import pytest

SIZE = ["--nodes=2", "--gpus-per-node=4"]


@pytest.mark.parametrize("dry_run", [False, True])
def test_words_reach_the_program_unchanged(cluster, awkward, dry_run):
    flags = [*SIZE, f"--env=NOTE={awkward[2]}", "--log-dir=50% 'off'", "--sbatch=--comment=a b"]
    if dry_run:
        cluster.replay(cluster.launch("slurm", *flags, "--dry-run", command=awkward))
    else:
        assert cluster.launch("slurm", *flags, command=awkward).returncode == 0
    assert (cluster.folder / "50% 'off'").exists() != dry_run
    [program], [sbatch] = cluster.calls("fashion-its"), cluster.calls("sbatch")
    assert (program["args"], program["env"]["NOTE"]) == (awkward, awkward[2])
    assert f"--output={cluster.folder}/50%% 'off'/fashion-its-%j.log" in sbatch["args"]
    assert sbatch["args"][-1] == "--comment=a b"


def test_a_task_drives_every_gpu_of_its_node_and_is_warned_in_time(cluster):
    cluster.launch("slurm", *SIZE, "--minutes=60", "--cpus-per-node=16")
    [program], [sbatch], [srun] = map(cluster.calls, ["fashion-its", "sbatch", "srun"])
    assert program["env"]["JAX_LOCAL_DEVICE_IDS"] == "0,1,2,3"
    assert program["env"]["FASHION_ITS_DISTRIBUTED"] == "auto"
    assert program["env"]["JAX_PLATFORMS"] == "cuda,cpu"
    tasks = {"--nodes=2", "--ntasks-per-node=1", "--cpus-per-task=16"}
    assert tasks | {"--kill-on-bad-exit=0"} <= set(srun["args"])
    turns = {"--time=60", "--signal=TERM@120", "--requeue", "--open-mode=append"}
    assert tasks | turns | {"--gpus-per-node=4"} <= set(sbatch["args"])


@pytest.mark.parametrize(
    ("endings", "code", "attempts"),
    [("75 75 1 0", 0, 4), ("2", 2, 1), ("3", 3, 1), ("134", 134, 2), ("cancelled 0", 75, 1)],
)
def test_requeues(cluster, endings, code, attempts):
    cluster.script(program=endings)
    cluster.launch("slurm", *SIZE, "--max-restarts=1", "--log-dir=my $logs")
    assert (int(cluster.read("job_code")), len(cluster.calls("fashion-its"))) == (code, attempts)


@pytest.mark.parametrize(
    ("flag", "message"), [("--minutes=3", "too little time"), ("--log-dir=a\\b", "backslashes")]
)
def test_mistakes_are_named(cluster, flag, message):
    result = cluster.launch("slurm", *SIZE, flag)
    assert (result.returncode, cluster.read("calls")) == (2, "")
    assert message in result.stderr
