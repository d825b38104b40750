"""Submits a fashion-its command to Slurm, as one task on each node that drives all of its GPUs."""

import argparse
import shlex
import subprocess
from pathlib import Path

import job

# Slurm may send a time limit's warning this much earlier than asked.
EARLY_WARNING_SECONDS = 60
# JAX ends a task whose peer is gone within five minutes; srun kills one that still hangs.
STRAGGLER_SECONDS = 600

# A requeued script starts from the top, so it counts its crashes in a file.
BATCH_SCRIPT = """\
#!/bin/bash
# The shell itself gets SIGTERM only when Slurm is already cancelling or requeuing the job.
trap 'exit {preempted}' TERM
export {variables}
{srun}
code=$?
case $code in
  {final_codes}) exit $code ;;
  {preempted}) echo "Preempted. Requeuing." >&2 ;;
  *)
    crashes={log_stem}-$SLURM_JOB_ID.crashes
    echo $code >> "$crashes" || exit $code
    if (( $(wc -l < "$crashes") > {max_restarts} )); then
      echo "Exit code $code. Giving up after {max_restarts} restarts." >&2
      exit $code
    fi
    echo "Exit code $code. Requeuing." >&2 ;;
esac
scontrol requeue "$SLURM_JOB_ID"
exit $code
"""


def log_stem(flags: argparse.Namespace) -> str:
    return str(flags.log_dir.absolute() / flags.name)


def task_options(flags: argparse.Namespace) -> list[str]:
    """Given to both sbatch and srun, since srun does not inherit them on every cluster."""
    cpus = [f"--cpus-per-task={flags.cpus_per_node}"] if flags.cpus_per_node else []
    return [f"--nodes={flags.nodes}", "--ntasks-per-node=1", "--export=ALL", *cpus]


def batch_script(flags: argparse.Namespace) -> str:
    # Left to itself, JAX would give each Slurm task a single GPU.
    gpus = job.use_gpus(0, flags.gpus_per_node) if flags.gpus_per_node else {}
    variables = job.DETECT_CLUSTER | gpus | flags.env
    # The first task to save and exit must not get the others killed.
    endings = ["--kill-on-bad-exit=0", f"--wait={STRAGGLER_SECONDS}"]
    return BATCH_SCRIPT.format(
        variables=shlex.join(f"{name}={value}" for name, value in variables.items()),
        srun=shlex.join(["srun", *task_options(flags), *endings, job.PROGRAM, *flags.command]),
        final_codes="|".join(map(str, (job.FINISHED, *job.HOPELESS))),
        preempted=job.PREEMPTED,
        log_stem=shlex.quote(log_stem(flags)),
        max_restarts=flags.max_restarts,
    )


def sbatch_command(flags: argparse.Namespace) -> list[str]:
    if "\\" in log_stem(flags):
        raise job.LaunchError("Slurm drops backslashes from log paths. Choose another --log-dir.")
    if flags.minutes and flags.minutes * 60 <= 2 * (flags.grace_seconds + EARLY_WARNING_SECONDS):
        raise job.LaunchError(
            f"--minutes={flags.minutes} leaves too little time to train before the signal to save."
            " Raise it, or lower --grace-seconds."
        )
    return [
        "sbatch",
        f"--job-name={flags.name}",
        *task_options(flags),
        *([f"--gpus-per-node={flags.gpus_per_node}"] if flags.gpus_per_node else []),
        *([] if flags.cpus_per_node else ["--exclusive", "--mem=0"]),
        *([f"--time={flags.minutes}"] if flags.minutes else []),
        f"--signal=TERM@{flags.grace_seconds}",
        "--requeue",
        f"--output={log_stem(flags).replace('%', '%%')}-%j.log",
        "--open-mode=append",
        *flags.sbatch,
    ]


def launch(flags: argparse.Namespace) -> int:
    sbatch, script = sbatch_command(flags), batch_script(flags)
    if flags.dry_run:
        end = "END_OF_JOB"
        while end in script:
            end += "_"
        print(f"{shlex.join(sbatch)} <<'{end}'\n{script}{end}")
        return job.FINISHED
    job.require_installed("sbatch")
    job.require_installed(job.PROGRAM)
    try:
        flags.log_dir.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise job.LaunchError(f"{error}. Choose another --log-dir.") from error
    return subprocess.run(sbatch, input=script, text=True).returncode


def parser() -> argparse.ArgumentParser:
    parser = job.new_parser(__doc__)
    add = parser.add_argument
    add("--name", type=job.job_name, default=job.PROGRAM, help="default: %(default)s")
    add("--nodes", type=job.at_least(1), required=True)
    add("--gpus-per-node", type=job.at_least(0), required=True)
    add("--cpus-per-node", type=job.at_least(1), help="default: whole nodes with all their memory")
    add("--minutes", type=job.at_least(1), help="time limit of each turn (default: Slurm's)")
    add("--log-dir", type=Path, default=Path("runs/slurm"), help="default: %(default)s")
    job.add_passthrough(parser, "sbatch", example="--partition=gpu")
    return parser


if __name__ == "__main__":
    job.main(parser(), launch)
