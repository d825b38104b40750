"""Runs the launchers with a PATH that holds stand-ins alone, so no real client is reachable."""

import json
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

HERE = Path(__file__).parent
LAUNCH = HERE.parents[1] / "launch"
STAND_INS = ["fashion-its", "sbatch", "srun", "scontrol", "kubectl", "gcloud", "docker"]


class Cluster:
    def __init__(self, folder):
        self.folder = folder
        self.bin = folder / "bin"
        self.bin.mkdir()
        self.env = {"PATH": str(self.bin), "STAND_INS": str(folder), "PYTHONUTF8": "1"}
        stand_in = shlex.join([sys.executable, "-S", str(HERE / "stand_in.py")])
        for name in STAND_INS:
            self.install(name, f'exec {stand_in} {name} "$@"')
        self.install("sudo", 'exec "$@"')
        for name in ("bash", "env", "wc"):
            (self.bin / name).symlink_to(shutil.which(name))

    def install(self, name, line):
        (self.bin / name).write_text(f"#!/bin/sh\n{line}\n")
        (self.bin / name).chmod(0o755)

    def script(self, **steps):
        for name, text in steps.items():
            (self.folder / name).write_text(text)

    def read(self, name):
        path = self.folder / name
        return path.read_text() if path.exists() else ""

    def calls(self, name):
        calls = map(json.loads, self.read("calls").splitlines())
        return [call for call in calls if call["name"] == name]

    def start(self, launcher, *flags, command=("train",)):
        words = [sys.executable, "-S", LAUNCH / f"{launcher}.py", *flags, "--", *command]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(words, env=self.env, cwd=self.folder, text=True, **pipes)

    def launch(self, launcher, *flags, command=("train",)):
        with self.start(launcher, *flags, command=command) as process:
            try:
                out, err = process.communicate(timeout=60)
            finally:
                process.kill()
        return subprocess.CompletedProcess(process.args, process.returncode, out, err)

    def replay(self, dry_run):
        """Runs what a dry run printed, having checked that the dry run itself ran nothing."""
        assert (dry_run.returncode, self.read("calls")) == (0, "")
        shell = [self.bin / "bash", "-c", dry_run.stdout]
        subprocess.run(shell, env=self.env, cwd=self.folder, stdin=subprocess.DEVNULL, check=True)

    def wait_until(self, condition):
        deadline = time.monotonic() + 30
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.01)


@pytest.fixture
def cluster(tmp_path):
    return Cluster(tmp_path)


@pytest.fixture
def awkward():
    """A command whose words a shell, Kubernetes or Slurm would rewrite if they were not quoted."""
    return [
        "train",
        '--data=gs://b/two  spaces/it\'s "été" 👗.csv',
        "$HOME $(PATH) $$(PATH) $$ `true` ${x} {0} \\n; *",
        "100% %j",
        "a\nEND_OF_JOB\n#SBATCH --nodes=9\n",
        "",
        "--",
        "--dry-run",
    ]
