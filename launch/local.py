"""Runs a fashion-its command as several processes on this machine, joined over loopback."""

import argparse
import contextlib
import os
import shlex
import socket
import subprocess
import time

import job

POLL_SECONDS = 0.05
LAST_WORDS_SECONDS = 10


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def environments(flags: argparse.Namespace) -> list[dict[str, str]]:
    """The variables of each process."""
    cluster = job.explicit_cluster(f"127.0.0.1:{free_port()}", flags.processes)
    cpus = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(flags.cpu_devices)}
    return [
        cluster
        | {"FASHION_ITS_PROCESS_ID": str(index)}
        | (job.use_gpus(index * flags.gpus, flags.gpus) if flags.gpus else cpus)
        | flags.env
        for index in range(flags.processes)
    ]


def first_failure(processes: list[subprocess.Popen]) -> int:
    """Waits for all to finish or one to fail. Later failures only follow from the first."""
    while True:
        codes = [process.poll() for process in processes]
        # Python reports death by signal N as -N, and shells as 128 + N.
        if failures := [code if code > 0 else 128 - code for code in codes if code]:
            return min(failures, key=lambda code: code not in job.HOPELESS)
        if None not in codes:
            return job.FINISHED
        time.sleep(POLL_SECONDS)


def wait(processes: list[subprocess.Popen], seconds: int) -> None:
    deadline = time.monotonic() + seconds
    with contextlib.suppress(subprocess.TimeoutExpired):
        for process in processes:
            process.wait(deadline - time.monotonic())


def stop(processes: list[subprocess.Popen], grace_seconds: int) -> None:
    """Asks the processes to save, and kills those that outlast the grace or a second Ctrl-C."""
    try:
        for process in processes:
            process.terminate()
        wait(processes, grace_seconds)
    finally:
        for process in processes:
            process.kill()
            process.wait()


def attempt(flags: argparse.Namespace) -> int:
    processes: list[subprocess.Popen] = []
    try:
        for variables in environments(flags):
            # In a session of its own, a process gets our SIGTERM and not the terminal's Ctrl-C.
            process = subprocess.Popen(
                [job.PROGRAM, *flags.command], env=os.environ | variables, start_new_session=True
            )
            processes.append(process)
        code = first_failure(processes)
        if code in job.HOPELESS:
            # The process that prints the error need not be the first to exit.
            wait(processes, LAST_WORDS_SECONDS)
        return code
    finally:
        stop(processes, flags.grace_seconds)


def launch(flags: argparse.Namespace) -> int:
    if flags.dry_run:
        for variables in environments(flags):
            assignments = [f"{name}={value}" for name, value in variables.items()]
            print(shlex.join(["env", *assignments, job.PROGRAM, *flags.command]), "&")
        print("wait")
        return job.FINISHED
    job.require_installed(job.PROGRAM)
    return job.run_with_restarts(lambda: attempt(flags), flags.max_restarts)


def parser() -> argparse.ArgumentParser:
    parser = job.new_parser(__doc__)
    parser.add_argument("--processes", type=job.at_least(1), default=2, help="default: 2")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--cpu-devices", type=job.at_least(1), default=1, help="for each process (default: 1)")
    add("--gpus", type=job.at_least(1), help="for each process, in place of the CPU")
    return parser


if __name__ == "__main__":
    job.main(parser(), launch)
