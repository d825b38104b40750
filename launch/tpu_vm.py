"""Queues for a Cloud TPU slice, runs a fashion-its command on it, and deletes it at the end.

It must keep running, since it is what queues again after a preemption.
"""

import argparse
import json
import shlex
import subprocess
import time

import job
from job import log

DOCKER = "sudo docker"
CONTAINER = "fashion-its"
STATE_TRIES = 10
# States that pass by themselves, and in which a deletion may be refused.
CHANGING = ("CREATING", "PROVISIONING", "SUSPENDING", "DELETING")
TAKEN_AWAY = ("SUSPENDING", "SUSPENDED")

# Lets a running container save, then removes it.
STOP_SCRIPT = f"{DOCKER} stop {CONTAINER} >/dev/null 2>&1; {DOCKER} rm {CONTAINER} >/dev/null 2>&1"


def pull_script(image: str) -> str:
    registry = image.partition("/")[0]
    steps = [STOP_SCRIPT]
    if registry.endswith(("pkg.dev", "gcr.io")):
        steps.append(f"sudo gcloud auth configure-docker {shlex.quote(registry)} --quiet")
    return f"{{ {'; '.join(steps)}; {DOCKER} pull --quiet {shlex.quote(image)}; }} >&2"


def run_script(flags: argparse.Namespace) -> str:
    """Safe to repeat, since gcloud runs a command again when its connection drops."""
    values = job.DETECT_CLUSTER | job.ON_TPUS | job.carried_files(flags) | flags.env
    variables = [f"--env={k}={v}" for k, v in values.items()]
    options = ["--detach", f"--name={CONTAINER}", "--privileged", "--network=host"]
    options += [f"--stop-timeout={flags.grace_seconds}", *variables]
    start = f"{DOCKER} run {shlex.join([*options, flags.image, *flags.command])}"
    return (
        f"{DOCKER} container inspect {CONTAINER} >/dev/null 2>&1 || {start} >&2 || exit 1; "
        f"{DOCKER} logs --follow {CONTAINER}; "
        f"code=$({DOCKER} wait {CONTAINER}) || exit 1; exit $code"
    )


def run(command: list[str]) -> int:
    return subprocess.run(command, stdin=subprocess.DEVNULL).returncode


class Slice:
    """A queued resource and its one TPU node, which share a name."""

    def __init__(self, flags: argparse.Namespace) -> None:
        self.flags = flags
        self.list_command = self.gcloud("queued-resources", "list", "--format=json")
        self.delete_command = self.gcloud("queued-resources", "delete", flags.name, "--force")
        self.create_command = self.gcloud(
            "queued-resources",
            "create",
            flags.name,
            f"--node-id={flags.name}",
            f"--accelerator-type={flags.accelerator_type}",
            f"--runtime-version={flags.runtime_version}",
            *(["--spot"] if flags.spot else []),
            *flags.create,
        )
        # Pulling is a step of its own, so that the hosts then start within JAX's time limit.
        self.pull_command = self.ssh(pull_script(flags.image))
        self.run_command = self.ssh(run_script(flags))

    def gcloud(self, *words: str) -> list[str]:
        place = [f"--project={self.flags.project}", f"--zone={self.flags.zone}"]
        return ["gcloud", "compute", "tpus", *words, *place, "--quiet"]

    def ssh(self, script: str) -> list[str]:
        # Without keep-alives, the connection to a preempted host would hang.
        options = ["--worker=all", "--ssh-flag=-oServerAliveInterval=15", *self.flags.ssh]
        return self.gcloud("tpu-vm", "ssh", self.flags.name, *options, f"--command={script}")

    def pause(self) -> None:
        time.sleep(self.flags.poll_seconds)

    def state(self, tries: int = STATE_TRIES) -> str | None:
        """None if there is no such request. A list, unlike describe, tells that from an error."""
        for tries_left in reversed(range(tries)):
            listing = subprocess.run(self.list_command, stdout=subprocess.PIPE)
            if listing.returncode == 0:
                found = {r["name"].split("/")[-1]: r for r in json.loads(listing.stdout)}
                request = found.get(self.flags.name)
                return request["state"]["state"] if request else None
            if tries_left:
                self.pause()
        raise job.LaunchError("gcloud cannot list queued resources. See its message above.")

    def acquire(self) -> None:
        """Queues, unless a live request exists, and waits for the request to be granted."""
        if self.state() in (None, *TAKEN_AWAY):
            self.release()
            if run(self.create_command):
                raise job.LaunchError("gcloud refused the request. See its message above.")
        previous = None
        while (state := self.state()) not in ("ACTIVE", *TAKEN_AWAY):
            if state is None:
                raise job.LaunchError("The request was deleted while it waited.")
            if state == "FAILED":
                raise job.LaunchError(f"The request failed:\n{self.describe()}")
            if state != previous:
                log.info("%s is %s.", self.flags.name, state)
            previous = state
            self.pause()

    def describe(self) -> str:
        command = self.gcloud("queued-resources", "describe", self.flags.name)
        return subprocess.run(command, stdout=subprocess.PIPE, text=True).stdout

    def release(self) -> None:
        while (state := self.state()) in CHANGING:
            self.pause()
        if state and run(self.delete_command):
            raise job.LaunchError("gcloud could not delete the request. See its message above.")

    def release_or_remind(self) -> None:
        released = False
        try:
            if not self.flags.keep:
                self.release()
                released = True
        finally:
            if not released:
                log.warning("The TPU is billed until you run: %s", shlex.join(self.delete_command))

    def attempt(self) -> int:
        self.acquire()
        try:
            code = run(self.pull_command) or run(self.run_command)
        except KeyboardInterrupt:
            log.info("Stopping the hosts, so that they save.")
            run(self.ssh(STOP_SCRIPT))
            raise
        if code == job.FINISHED:
            return code
        # The request's state lags behind the loss of its hosts.
        self.pause()
        return code if self.state() == "ACTIVE" else job.PREEMPTED


def launch(flags: argparse.Namespace) -> int:
    job.require_bucket_outputs(flags.command)
    tpu = Slice(flags)
    if flags.dry_run:
        print(shlex.join(tpu.create_command))
        print("# Wait until the request is ACTIVE.")
        deletion = [] if flags.keep else [tpu.delete_command]
        for command in (tpu.pull_command, tpu.run_command, *deletion):
            print(shlex.join(command))
        return job.FINISHED
    job.require_installed("gcloud")
    if tpu.state(tries=1) and not flags.adopt:
        raise job.LaunchError(
            f"The queued resource {flags.name} exists. Choose another --name, or take it over"
            " with --adopt, which stops its job and, without --keep, deletes it at the end."
        )
    try:
        return job.run_with_restarts(tpu.attempt, flags.max_restarts)
    finally:
        tpu.release_or_remind()


def parser() -> argparse.ArgumentParser:
    parser = job.new_parser(__doc__)
    add = parser.add_argument
    add("--name", type=job.job_name, required=True, help="of the queued resource and its TPU")
    add("--image", required=True, help="built from the project's Dockerfile")
    add("--project", required=True)
    add("--zone", required=True)
    add("--accelerator-type", required=True, help="such as v6e-16")
    add("--runtime-version", required=True, help="such as v2-alpha-tpuv6e")
    add("--spot", action="store_true", help="ask for Spot capacity")
    add("--keep", action="store_true", help="do not delete the TPU at the end")
    add("--adopt", action="store_true", help="take over an existing request of this name")
    add("--poll-seconds", type=job.at_least(0), default=30, help="default: %(default)s")
    job.add_file_flag(parser)
    job.add_passthrough(parser, "create", example="--reserved")
    job.add_passthrough(parser, "ssh", example="--internal-ip")
    return parser


if __name__ == "__main__":
    job.main(parser(), launch)
