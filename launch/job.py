"""What every launcher shares: the flags, the meaning of exit codes and the rule for restarts."""

import argparse
import json
import logging
import re
import shutil
import signal
import sys
from collections.abc import Callable
from pathlib import Path

PROGRAM = "fashion-its"

FINISHED = 0
BAD_INPUT = 2
CANNOT_GO_ON = 3
PREEMPTED = 75
HOPELESS = (BAD_INPUT, CANNOT_GO_ON)

DETECT_CLUSTER = {"FASHION_ITS_DISTRIBUTED": "auto"}
# Unless its platform is named, JAX takes the CPU when an accelerator fails to start.
ON_TPUS, ON_GPUS = {"JAX_PLATFORMS": "tpu,cpu"}, {"JAX_PLATFORMS": "cuda,cpu"}
MOST_CARRIED_BYTES = 100_000  # Linux allows a variable 128 KiB.

log = logging.getLogger("launch")


class LaunchError(Exception):
    """A launch that cannot proceed. The message names the cause and the fix."""


def at_least(minimum: int) -> Callable[[str], int]:
    def whole_number(text: str) -> int:
        if not text.isdecimal() or int(text) < minimum:
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from {minimum} up")
        return int(text)

    return whole_number


def matching(pattern: str, expected: str) -> Callable[[str], str]:
    def checked(text: str) -> str:
        if not re.fullmatch(pattern, text, re.DOTALL):
            raise argparse.ArgumentTypeError(f"{text!r} is not {expected}")
        return text

    return checked


# Kubernetes has the strictest rule: with its suffixes, a pod's name must fit in 63 characters.
job_name = matching(
    r"[a-z]([a-z0-9-]{0,38}[a-z0-9])?",
    "a name such as run-1: up to 40 lower-case letters, digits and inner hyphens",
)


def as_dict(assignments: list[str]) -> dict[str, str]:
    return dict(assignment.split("=", 1) for assignment in assignments)


def new_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, usage="%(prog)s [flags] -- COMMAND [ARGS]", allow_abbrev=False
    )
    add = parser.add_argument
    add("--dry-run", action="store_true", help="print what would run, and run nothing")
    add(
        "--env",
        action="append",
        default=[],
        type=matching(r"[A-Za-z_][A-Za-z0-9_]*=.*", "NAME=VALUE"),
        metavar="NAME=VALUE",
        help="set a variable on every host (repeatable)",
    )
    add(
        "--max-restarts",
        type=at_least(0),
        default=5,
        help="restarts after crashes; preemptions do not count (default: %(default)s)",
    )
    add(
        "--grace-seconds",
        type=at_least(1),
        default=120,
        help="time to save after SIGTERM (default: %(default)s)",
    )
    return parser


def add_passthrough(parser: argparse.ArgumentParser, name: str, example: str) -> None:
    """A repeatable flag whose values go to the cluster's own client."""
    about = f"passed on, as in --{name}={example} (repeatable)"
    parser.add_argument(f"--{name}", action="append", default=[], metavar="FLAG", help=about)


def main(parser: argparse.ArgumentParser, launch: Callable[[argparse.Namespace], int]) -> None:
    """Parses the flags before `--`, keeps the words after it as `command`, and launches."""
    logging.basicConfig(format=f"{parser.prog}: %(message)s", level=logging.INFO)
    words = sys.argv[1:]
    divider = words.index("--") if "--" in words else len(words)
    flags = parser.parse_args(words[:divider])
    flags.command = words[divider + 1 :]
    flags.env = as_dict(flags.env)
    if flags.command[:1] == [PROGRAM]:
        del flags.command[0]
    if not flags.command:
        parser.error(f"put a {PROGRAM} command after --, as in: -- train --config=pod")

    # Each request to stop becomes a KeyboardInterrupt, unless nohup has turned it off.
    for request in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(request) != signal.SIG_IGN:
            signal.signal(request, signal.default_int_handler)
    try:
        sys.exit(launch(flags))
    except LaunchError as error:
        log.error("%s", error)
        sys.exit(BAD_INPUT)
    except KeyboardInterrupt:
        log.info("Stopped. The same command resumes from the last checkpoint.")
        sys.exit(PREEMPTED)


def require_installed(program: str) -> None:
    if not shutil.which(program):
        raise LaunchError(f"{program} is not on PATH. Install it, or activate its environment.")


def require_bucket_outputs(command: list[str]) -> None:
    """Refuses a job whose checkpoints or results would vanish with its containers."""
    for word, following in zip(command, [*command[1:], ""], strict=True):
        flag, equals, value = word.partition("=")
        path = value if equals else following
        if flag in ("--workdir", "--out") and not path.startswith("gs://"):
            raise LaunchError(f"{flag}={path} would be lost with its container. Use a gs:// path.")


def add_file_flag(parser: argparse.ArgumentParser) -> None:
    about = "a file to carry besides those in the command, such as a plug-in's import (repeatable)"
    parser.add_argument("--file", action="append", default=[], help=about)


def carried_files(flags: argparse.Namespace) -> dict[str, str]:
    """The variable from which each container gets the user's config and plug-in files."""
    found = (re.fullmatch(r"(?:--[^=]*=)?(.+\.py)(?::\w+)?", word) for word in flags.command)
    named = [match[1] for match in found if match and Path(match[1]).is_file()]
    texts = {}
    for name in [*named, *flags.file]:
        if Path(name).is_absolute() or ".." in Path(name).parts:
            raise LaunchError(f"To be carried, {name} must be named by a path under this folder.")
        try:
            texts[name] = Path(name).read_text(encoding="utf-8-sig")
        except (OSError, UnicodeError) as error:
            raise LaunchError(f"Cannot read {name} as UTF-8 text: {error}") from error
    if len(packed := json.dumps(texts)) > MOST_CARRIED_BYTES:
        raise LaunchError(f"Files of over {MOST_CARRIED_BYTES:,} bytes must be in the image.")
    return {"FASHION_ITS_FILES": packed} if texts else {}


def explicit_cluster(coordinator: str, processes: int) -> dict[str, str]:
    """Each process also needs its own FASHION_ITS_PROCESS_ID."""
    return {"FASHION_ITS_COORDINATOR": coordinator, "FASHION_ITS_PROCESSES": str(processes)}


def use_gpus(first: int, count: int) -> dict[str, str]:
    return ON_GPUS | {"JAX_LOCAL_DEVICE_IDS": ",".join(str(first + i) for i in range(count))}


def run_with_restarts(attempt: Callable[[], int], max_restarts: int) -> int:
    """Repeats `attempt` after every preemption, and after at most `max_restarts` crashes."""
    crashes = 0
    while (code := attempt()) not in (FINISHED, *HOPELESS):
        if code == PREEMPTED:
            log.info("Preempted. Restarting.")
            continue
        crashes += 1
        if crashes > max_restarts:
            log.error("Exit code %d. Giving up after %d restarts.", code, max_restarts)
            break
        log.warning("Exit code %d. Restart %d of %d.", code, crashes, max_restarts)
    return code
