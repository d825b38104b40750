"""Submits a fashion-its command to GKE as a JobSet, on one TPU slice or on GPU nodes."""

import argparse
import json
import math
import subprocess
from dataclasses import dataclass
from typing import Any

import job

Manifest = dict[str, Any]

HOSTS_JOB = "hosts"
COORDINATOR_PORT = 8482
CHIPS_PER_TPU_HOST = 4
SPOT_LABEL = "cloud.google.com/gke-spot"
POD_INDEX = "metadata.annotations['batch.kubernetes.io/job-completion-index']"


@dataclass(frozen=True)
class Hardware:
    hosts: int
    limits: dict[str, int]
    node_selector: dict[str, str]
    variables: dict[str, str]


def tpu_slice(flags: argparse.Namespace) -> Hardware:
    if not flags.topology or flags.hosts:
        raise job.LaunchError("--tpu takes its size from --topology, such as 4x4, not --hosts.")
    chips = math.prod(map(int, flags.topology.split("x")))
    per_host = flags.chips_per_host or min(chips, CHIPS_PER_TPU_HOST)
    if chips % per_host:
        raise job.LaunchError(
            f"--topology={flags.topology} does not split into hosts of {per_host} chips."
            " Check it and --chips-per-host against the node pool."
        )
    selector = {
        "cloud.google.com/gke-tpu-accelerator": flags.tpu,
        "cloud.google.com/gke-tpu-topology": flags.topology,
    }
    variables = job.DETECT_CLUSTER | job.ON_TPUS
    return Hardware(chips // per_host, {"google.com/tpu": per_host}, selector, variables)


def gpu_nodes(flags: argparse.Namespace) -> Hardware:
    if flags.topology or not (flags.hosts and flags.chips_per_host):
        raise job.LaunchError("--gpu takes its size from --hosts and --chips-per-host.")
    # JAX's own Kubernetes detection would need another package and the right to list pods.
    coordinator = f"{flags.name}-{HOSTS_JOB}-0-0.{flags.name}:{COORDINATOR_PORT}"
    driver = {"LD_LIBRARY_PATH": "/usr/local/nvidia/lib64"}
    return Hardware(
        flags.hosts,
        {"nvidia.com/gpu": flags.chips_per_host},
        {"cloud.google.com/gke-accelerator": flags.gpu},
        job.explicit_cluster(coordinator, flags.hosts) | driver | job.ON_GPUS,
    )


def literal(text: str) -> str:
    """Kubernetes expands $(NAME) in arguments and variables, and reads $$ as $."""
    return text.replace("$", "$$")


def pod_spec(flags: argparse.Namespace, hardware: Hardware) -> Manifest:
    variables = hardware.variables | job.carried_files(flags) | flags.env
    env: list[Manifest] = [{"name": k, "value": literal(v)} for k, v in variables.items()]
    if flags.gpu:
        index = {"fieldRef": {"fieldPath": POD_INDEX}}
        env.append({"name": "FASHION_ITS_PROCESS_ID", "valueFrom": index})
    container = {
        "name": job.PROGRAM,
        "image": flags.image,
        "args": [literal(word) for word in flags.command],
        "env": env,
        "resources": {"limits": hardware.limits},
        # NCCL needs more shared memory than a container's default.
        "volumeMounts": [{"name": "shared-memory", "mountPath": "/dev/shm"}],
    }
    spec = {
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": flags.grace_seconds,
        "serviceAccountName": flags.service_account,
        "nodeSelector": hardware.node_selector | job.as_dict(flags.node_selector),
        "containers": [container],
        "volumes": [{"name": "shared-memory", "emptyDir": {"medium": "Memory"}}],
    }
    if flags.spot:
        spec["nodeSelector"][SPOT_LABEL] = "true"
        spec["tolerations"] = [{"key": SPOT_LABEL, "operator": "Exists", "effect": "NoSchedule"}]
    return spec


def pod_failure_policy() -> Manifest:
    """Writes the cause into the Job's failure message, where the JobSet's rules can read it."""
    codes = {"operator": "In", "values": sorted([*job.HOPELESS, job.PREEMPTED])}
    disrupted = [{"type": "DisruptionTarget", "status": "True"}]
    return {
        "rules": [
            {"action": "FailJob", "onPodConditions": disrupted},
            {"action": "FailJob", "onExitCodes": codes},
        ]
    }


def failure_policy(max_restarts: int) -> Manifest:
    """A failure that matches no rule is a crash, and counts towards maxRestarts."""
    preempted = {
        "name": "preempted",
        "action": "RestartJobSetAndIgnoreMaxRestarts",
        "onJobFailureReasons": ["PodFailurePolicy"],
        "onJobFailureMessagePatterns": ["DisruptionTarget", f"exit code {job.PREEMPTED} "],
    }
    hopeless = {
        "name": "hopeless",
        "action": "FailJobSet",
        "onJobFailureReasons": ["PodFailurePolicy"],
    }
    return {
        "maxRestarts": max_restarts,
        # The old pods must finish saving before new ones open the workdir.
        "restartStrategy": "BlockingRecreate",
        "rules": [preempted, hopeless],
    }


def jobset(flags: argparse.Namespace) -> Manifest:
    hardware = tpu_slice(flags) if flags.tpu else gpu_nodes(flags)
    metadata: Manifest = {"name": flags.name}
    if flags.tpu and hardware.hosts > 1:
        # A slice is one node pool; without this, pods could land on two slices.
        metadata["annotations"] = {
            "alpha.jobset.sigs.k8s.io/exclusive-topology": "cloud.google.com/gke-nodepool"
        }
    hosts = {
        "completionMode": "Indexed",
        "parallelism": hardware.hosts,
        "completions": hardware.hosts,
        # One host cannot rejoin alone, so any failure restarts them all.
        "backoffLimit": 0,
        "podFailurePolicy": pod_failure_policy(),
        "template": {"spec": pod_spec(flags, hardware)},
    }
    return {
        "apiVersion": "jobset.x-k8s.io/v1alpha2",
        "kind": "JobSet",
        "metadata": metadata,
        "spec": {
            "network": {"enableDNSHostnames": True},
            "failurePolicy": failure_policy(flags.max_restarts),
            "replicatedJobs": [{"name": HOSTS_JOB, "replicas": 1, "template": {"spec": hosts}}],
        },
    }


def launch(flags: argparse.Namespace) -> int:
    job.require_bucket_outputs(flags.command)
    manifest = json.dumps(jobset(flags), indent=2)
    if flags.dry_run:
        print(manifest)
        return job.FINISHED
    job.require_installed("kubectl")
    create = ["kubectl", "create", "--filename=-", *flags.kubectl]
    return subprocess.run(create, input=manifest, text=True).returncode


def parser() -> argparse.ArgumentParser:
    parser = job.new_parser(__doc__)
    add = parser.add_argument
    add("--name", type=job.job_name, required=True, help="of the JobSet")
    add("--image", required=True, help="built from the project's Dockerfile")
    kind = parser.add_mutually_exclusive_group(required=True)
    kind.add_argument(
        "--tpu",
        type=job.matching(r"tpu.+", "a GKE accelerator label such as tpu-v6e-slice"),
        help="such as tpu-v6e-slice, tpu-v5-lite-podslice or tpu-v5p-slice",
    )
    kind.add_argument("--gpu", help="such as nvidia-h100-80gb or nvidia-l4")
    add(
        "--topology",
        type=job.matching(r"[1-9][0-9]*(x[1-9][0-9]*){1,2}", "a topology such as 4x4 or 2x2x4"),
        help="of the TPU slice, such as 4x4",
    )
    add("--hosts", type=job.at_least(1), help="number of GPU nodes")
    add("--chips-per-host", type=job.at_least(1), help="GPUs, or TPU chips (default for TPUs: 4)")
    add("--spot", action="store_true", help="run on Spot VMs")
    add("--service-account", default="default", help="Kubernetes account that may use the buckets")
    add(
        "--node-selector",
        action="append",
        default=[],
        type=job.matching(r"[^=]+=.*", "LABEL=VALUE"),
        metavar="LABEL=VALUE",
        help="such as a reservation's label (repeatable)",
    )
    job.add_file_flag(parser)
    job.add_passthrough(parser, "kubectl", example="--namespace=ml")
    return parser


if __name__ == "__main__":
    job.main(parser(), launch)
