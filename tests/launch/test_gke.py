import json
import re

import pytest

from fashion_its.cli.carried import unpack_carried_files

BASE = ["--name=run-1", "--image=registry.invalid/its:1"]
TPU = ["--tpu=tpu-v6e-slice", "--topology=4x4"]


def manifest(cluster, *flags, **command):
    result = cluster.launch("gke", *BASE, *flags, "--dry-run", **command)
    assert cluster.read("calls") == ""
    return json.loads(result.stdout)


def parts(jobset):
    job = jobset["spec"]["replicatedJobs"][0]["template"]["spec"]
    pod = job["template"]["spec"]
    return job, pod, pod["containers"][0]


def expand(text):
    """What the kubelet does to arguments and variables."""
    return re.sub(r"\$\$|\$\([^)]*\)", lambda m: "$" if m[0] == "$$" else "EXPANDED", text)


def action(jobset, code, disrupted=False):
    """Follows a failed pod through the rules of the Job and JobSet controllers."""
    reason, message = "BackoffLimitExceeded", "Job has reached the specified backoff limit"
    for rule in parts(jobset)[0]["podFailurePolicy"]["rules"]:
        if disrupted and {"type": "DisruptionTarget", "status": "True"} in rule.get(
            "onPodConditions", []
        ):
            cause = "Pod n/p has condition DisruptionTarget"
        elif code in rule.get("onExitCodes", {}).get("values", []):
            cause = f"Container c for pod n/p failed with exit code {code}"
        else:
            continue
        reason, message = "PodFailurePolicy", f"{cause} matching FailJob rule at index 0"
        break
    for rule in jobset["spec"]["failurePolicy"]["rules"]:
        patterns = rule.get("onJobFailureMessagePatterns", [""])
        if reason in rule["onJobFailureReasons"] and any(re.search(p, message) for p in patterns):
            return rule["action"]
    return "RestartJobSet"


def test_kubectl_gets_what_the_dry_run_prints(cluster, awkward):
    flags = [*TPU, f"--env=NOTE={awkward[2]}", "--kubectl=--namespace=ml"]
    jobset = manifest(cluster, *flags, command=awkward)
    cluster.script(kubectl="1")
    assert cluster.launch("gke", *BASE, *flags, command=awkward).returncode == 1
    [call] = cluster.calls("kubectl")
    assert call["args"] == ["create", "--filename=-", "--namespace=ml"]
    assert json.loads(call["stdin"]) == jobset
    container = parts(jobset)[2]
    assert [expand(word) for word in container["args"]] == awkward
    variables = {variable["name"]: expand(variable["value"]) for variable in container["env"]}
    assert variables == {
        "FASHION_ITS_DISTRIBUTED": "auto",
        "JAX_PLATFORMS": "tpu,cpu",
        "NOTE": awkward[2],
    }


def test_a_config_and_a_plug_in_reach_the_containers(cluster, monkeypatch, tmp_path_factory):
    texts = {"my/config.py": "a = '$(é)'\n", "metric.py": "import util\n", "util.py": "b = 1\n"}
    (cluster.folder / "my").mkdir()
    cluster.script(**texts)
    command = ["train", "--config", "my/config.py", "--config.model.metric=metric.py:Mine"]
    env = parts(manifest(cluster, *TPU, "--file=util.py", command=command))[2]["env"]
    [carried] = (expand(each["value"]) for each in env if each["name"] == "FASHION_ITS_FILES")
    monkeypatch.setenv("FASHION_ITS_FILES", carried)
    monkeypatch.chdir(container := tmp_path_factory.mktemp("container"))
    unpack_carried_files()
    assert {name: (container / name).read_text() for name in texts} == texts
    outside = cluster.launch("gke", *BASE, *TPU, f"--file={cluster.folder}/util.py")
    assert (outside.returncode, "under this folder" in outside.stderr) == (2, True)


def test_restarts(cluster):
    jobset = manifest(cluster, *TPU, "--max-restarts=2", "--grace-seconds=90")
    free = "RestartJobSetAndIgnoreMaxRestarts"
    assert action(jobset, 75) == action(jobset, 137, disrupted=True) == free
    assert action(jobset, 2) == action(jobset, 3) == "FailJobSet"
    assert action(jobset, 1) == action(jobset, 137) == "RestartJobSet"
    job, pod, _ = parts(jobset)
    assert jobset["spec"]["failurePolicy"]["maxRestarts"] == 2
    assert (job["backoffLimit"], pod["restartPolicy"]) == (0, "Never")
    assert pod["terminationGracePeriodSeconds"] == 90


@pytest.mark.parametrize(
    ("size", "hosts", "chips"),
    [("1x1", 1, 1), ("4x4", 4, 4), ("4x4x8", 32, 4), ("2x4 --chips-per-host=8", 1, 8)],
)
def test_a_slice_gets_one_pod_for_each_host(cluster, size, hosts, chips):
    job, pod, container = parts(manifest(cluster, TPU[0], *f"--topology={size}".split()))
    assert job["parallelism"] == job["completions"] == hosts
    assert container["resources"]["limits"] == {"google.com/tpu": chips}
    assert pod["nodeSelector"]["cloud.google.com/gke-tpu-topology"] == size.split()[0]


def test_gpu_pods_meet_at_the_first_pod(cluster):
    flags = ["--gpu=nvidia-l4", "--hosts=3", "--chips-per-host=2", "--spot", "--node-selector=a=b"]
    job, pod, container = parts(manifest(cluster, *flags))
    env = {variable["name"]: variable for variable in container["env"]}
    assert env["FASHION_ITS_COORDINATOR"]["value"] == "run-1-hosts-0-0.run-1:8482"
    assert env["FASHION_ITS_PROCESSES"]["value"] == str(job["parallelism"]) == "3"
    assert env["JAX_PLATFORMS"]["value"] == "cuda,cpu"
    assert "job-completion-index" in str(env["FASHION_ITS_PROCESS_ID"]["valueFrom"])
    assert container["resources"]["limits"] == {"nvidia.com/gpu": 2}
    assert pod["nodeSelector"] == {
        "cloud.google.com/gke-accelerator": "nvidia-l4",
        "cloud.google.com/gke-spot": "true",
        "a": "b",
    }


@pytest.mark.parametrize(
    ("flags", "command", "message"),
    [
        ([TPU[0]], ["train"], "--topology"),
        ([TPU[0], "--topology=3x3"], ["train"], "hosts of 4 chips"),
        (["--gpu=nvidia-l4"], ["train"], "--hosts"),
        ([*TPU, "--name=Run_1"], ["train"], "lower-case"),
        (TPU, ["train", "--workdir", "runs/a"], "gs://"),
        (TPU, ["prepare", "--out=data/a"], "gs://"),
    ],
)
def test_mistakes_are_named(cluster, flags, command, message):
    result = cluster.launch("gke", *BASE, *flags, command=command)
    assert (result.returncode, cluster.read("calls")) == (2, "")
    assert message in result.stderr
