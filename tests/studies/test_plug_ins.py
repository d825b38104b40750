import re
import shlex
from pathlib import Path

import jax.numpy as jnp
import pytest

from fashion_its import InputError
from fashion_its.cli import commands, flags
from fashion_its.models import Metric
from fashion_its.studies.checker import check_metric
from tests.program import weights

PAGE = (Path(__file__).parents[2] / "docs" / "plug-ins.md").read_text()


def test_the_doc_page_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, code in re.findall(r"```python\n# (\S+)\n(.*?)```", PAGE, re.S):
        Path(name).write_text(code)
    script = "".join(re.findall(r"```sh\n(.*?)```", PAGE, re.S)).replace("\\\n", "")
    printed = {}
    for line in script.replace("steps=100", "steps=5").splitlines():
        command = flags.parse(shlex.split(line)[1:])
        printed[command.name] = getattr(commands, command.name)(command.flags, command.overrides)
    assert printed["check"].count("ok  ") == 8
    assert len(printed["recommend"].splitlines()) == 7
    assert (weights(tmp_path / "runs/soft")["params/metric/scale"] != 1).any()
    assert weights(tmp_path / "runs/hinge")["params/metric/output"].any()


class Careless(Metric):
    """Ignores the mask, favours the first post, and looks at the other queries."""

    def profile(self, history):
        return history.posts.mean(0) + history.posts[0] + jnp.sqrt(history.posts.var(0))

    def score(self, profile, queries):
        return (queries - queries.mean(0)) @ profile


def test_the_checker_names_each_fault():
    with pytest.raises(InputError) as failure:
        check_metric(Careless())
    named = set(re.findall(r"^  (\w+):", str(failure.value), re.M))
    assert named == {"padding", "order", "gradients", "tiling", "sharding"}
