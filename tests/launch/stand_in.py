"""Plays the command that it is called as. Its script and its records are files in $STAND_INS."""

import json
import os
import signal
import sys
import time

FOLDER = os.environ["STAND_INS"]
NAME, *ARGS = sys.argv[1:]


def path(name):
    return f"{FOLDER}/{name}"


def read(name, default=""):
    try:
        with open(path(name)) as file:  # noqa: PTH123 - pathlib would double the start-up time
            return file.read()
    except FileNotFoundError:
        return default


def write(name, text, mode="w"):
    with open(path(name), mode) as file:  # noqa: PTH123
        file.write(text)


def record(**details):
    call = {"name": NAME, "args": ARGS, "env": dict(os.environ), **details}
    write("calls", json.dumps(call) + "\n", "a")


def next_step(name, default):
    """Takes the first word of a script. The last word repeats for ever."""
    first, *rest = read(name, default).split()
    write(name, " ".join(rest or [first]))
    return first


def option(name):
    return next(arg.split("=", 1)[1] for arg in ARGS if arg.startswith(f"{name}="))


def run(command, **variables):
    return os.spawnvpe(os.P_WAIT, command[0], command, os.environ | variables)


def save_and_exit(*_):
    write("saved", "x", "a")
    sys.exit(75)


def fashion_its():
    step = next_step("program" + os.environ.get("FASHION_ITS_PROCESS_ID", ""), "0")
    signal.signal(signal.SIGTERM, signal.SIG_IGN if step == "hang" else save_and_exit)
    record()
    if step in ("train", "hang"):
        time.sleep(30)
    # Like real peers, the processes of one attempt end only once all have joined.
    peers = int(os.environ.get("FASHION_ITS_PROCESSES", 1))
    attempt = f'"{os.environ.get("FASHION_ITS_COORDINATOR")}"'
    while peers > 1 and read("calls").count(attempt) < peers:
        time.sleep(0.005)
    if step == "explain":
        time.sleep(0.3)
        print("the cause", file=sys.stderr)
        return 2
    if step == "killed":
        os.kill(os.getpid(), signal.SIGKILL)
    if step == "cancelled":
        os.kill(os.getppid(), signal.SIGTERM)
        return 75
    if step == "preempted":
        write("request", "SUSPENDING SUSPENDED")
        return 255
    return int(step)


def sbatch():
    """Runs the job at once, and again whenever it was requeued."""
    script = sys.stdin.read()
    record()
    write("job.sh", script)
    while True:
        write("requeued", "")
        write("job_code", str(run(["bash", path("job.sh")], SLURM_JOB_ID="7")))
        if not read("requeued"):
            return 0


def srun():
    record()
    command = ARGS[next(i for i, arg in enumerate(ARGS) if not arg.startswith("-")) :]
    os.execvp(command[0], command)


def scontrol():
    assert ARGS == ["requeue", "7"]
    write("requeued", "yes")


def kubectl():
    record(stdin=sys.stdin.read())
    return int(read("kubectl", "0"))


def gcloud():
    record()
    if ARGS[0] == "auth":
        return 0
    verb = ARGS[3]
    if next_step(verb, "works") == "fails":
        return 1
    if verb == "list":
        states = {"other": "ACTIVE", "run-1": read("request") and next_step("request", "")}
        place = "projects/p/locations/z/queuedResources"
        listing = [{"name": f"{place}/{k}", "state": {"state": v}} for k, v in states.items() if v]
        print(json.dumps(listing))
    elif verb == "describe":
        print("no capacity")
    elif verb == "create":
        assert not read("request")
        write("request", read("queue", "ACTIVE"))
    elif verb == "delete":
        write("request", "")
    elif verb == "ssh":
        if read("remote") == "busy" and "docker run" in option("--command"):
            write("running", "yes")
            time.sleep(30)
        return run(["bash", "-c", option("--command")])
    return 0


def docker():
    """A container runs to its end at once, and leaves its exit code."""
    verb = ARGS[0]
    record()
    if verb == "run":
        image = next(i for i, arg in enumerate(ARGS) if i and not arg.startswith("-"))
        variables = dict(arg[6:].split("=", 1) for arg in ARGS[:image] if arg.startswith("--env="))
        write("container", str(run(["fashion-its", *ARGS[image + 1 :]], **variables)))
    elif verb == "pull":
        return int(read("pull", "0"))
    elif not read("container"):
        return 1
    elif verb == "wait":
        print(read("container"))
    elif verb == "rm":
        write("container", "")
    return 0


sys.exit(globals()[NAME.replace("-", "_")]())
