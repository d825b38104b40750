import re
import shlex
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest

from fashion_its import InputError
from fashion_its.cli import commands, flags
from fashion_its.models import History, Metric
from fashion_its.models.examples import multi_interest, set_transformer
from fashion_its.studies.checker import check_metric
from tests.program import run, slow, weights
from tests.training.support import loss_on, one_batch, small_job

PAGE = (Path(__file__).parents[2] / "docs" / "plug-ins.md").read_text()


@pytest.fixture
def examples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, code in re.findall(r"```python\n# (\S+)\n(.*?)```", PAGE, re.S):
        Path(name).write_text(code)


@pytest.mark.slow
@pytest.mark.usefixtures("examples")
def test_the_doc_page_runs():
    script = "".join(re.findall(r"```sh\n(.*?)```", PAGE, re.S)).replace("\\\n", "")
    printed = {"check": [], "train": [], "recommend": []}
    for line in script.replace("steps=100", "steps=5").splitlines():
        command = flags.parse(shlex.split(line)[1:])
        text = getattr(commands, command.name)(command.flags, command.overrides)
        printed[command.name].append(len(text.splitlines()))
    assert (printed["check"], printed["recommend"]) == ([10, 10, 4, 2], [7])
    assert (weights(Path("runs/soft"))["params/metric/scale"] != 1).any()
    assert weights(Path("runs/hinge"))["params/metric/of_query/output/kernel0"].any()
    assert "params/encoder/Dense_2/kernel" in weights(Path("runs/mean"))


@pytest.mark.slow
@pytest.mark.usefixtures("examples")
@pytest.mark.parametrize(
    "name",
    [
        "sequence.py:Recurrent",
        f"{set_transformer.__file__}:SetTransformer",
        f"{multi_interest.__file__}:MultiInterest",
    ],
    ids=lambda name: name.rpartition(":")[2],
)
def test_the_examples_pass_the_checks_as_plug_ins(name):
    assert run("check", metric=name).count("ok  ") == 10


class Careless(Metric):
    """Ignores the mask, favours the first post, and looks at the other queries."""

    def profile(self, history):
        return history.posts.mean(0) + history.posts[0] + jnp.sqrt(history.posts.var(0))

    def score(self, profile, queries):
        return (queries - queries.mean(0)) @ profile


def failed_checks(check, *arguments, **named):
    with pytest.raises(InputError) as failure:
        check(*arguments, **named)
    return set(re.findall(r"^  ([\w ]+):", str(failure.value), re.M))


def test_the_checker_names_each_fault():
    named = failed_checks(check_metric, Careless())
    assert named == {"padding", "order", "gradients", "tiling", "sharding", "training"}


FAULTY = """
import flax.linen as nn
import jax.numpy as jnp
from fashion_its.models import Encoder, Metric, NegativeSampler, Objective

class Normalised(Encoder):
    @nn.compact
    def __call__(self, batch, rng=None):
        photos = nn.Dense(4, use_bias=False)(batch.dense["image"])
        return jnp.sqrt(photos**2) - photos.mean(0)

class Hardest(Objective):
    def accumulate(self, total, positive, negatives, mask):
        return total + jnp.where(mask, negatives, -9).max()

class Rare(NegativeSampler):
    def weights(self, posts, positives):
        return -posts["owners"]

class Unready(Metric):
    def profile(self, history):
        return (history.posts * history.mask[:, None]).sum(0)

    def score(self, profile, queries):
        return queries @ profile

    def explain(self, profile, queries):
        return queries

    def penalty(self, history):
        return history.posts.sum(0)
"""


@pytest.mark.parametrize(
    ("parts", "faults"),
    [
        slow(
            {"encoder": "Normalised", "objective": "Hardest", "sampler": "Rare"},
            {"batch", "empty posts", "folding", "weights", "training"},
        ),
        ({"metric": "Unready"}, {"serving", "training"}),
    ],
)
def test_faults_of_the_other_parts_and_of_training_alone_are_named(tmp_path, parts, faults):
    (tmp_path / "faulty.py").write_text(FAULTY)
    names = {part: f"{tmp_path}/faulty.py:{name}" for part, name in parts.items()}
    assert failed_checks(run, "check", names) == faults


DROPOUT = """
import flax.linen as nn
from fashion_its.models import Encoder, Metric

class Dropped(Encoder):
    @nn.compact
    def __call__(self, batch, rng=None):
        return nn.Dropout(0.5)(nn.Dense(4)(batch.dense["image"]), not self.training)

class Noisy(Metric):
    def setup(self):
        self.dropout = nn.Dropout(0.5, deterministic=not self.training)

    def profile(self, history):
        return self.dropout((history.posts * history.mask[:, None]).sum(0))

    def score(self, profile, queries):
        return self.dropout(queries) @ profile
"""


def test_flax_dropout_works_in_plug_ins_and_only_in_training(tmp_path):
    (tmp_path / "mine.py").write_text(DROPOUT)
    names = {
        "model__metric": f"{tmp_path}/mine.py:Noisy",
        "model__encoder": f"{tmp_path}/mine.py:Dropped",
    }
    job = small_job(data="synthetic:owners=9,posts=4,image=4,vocabulary=0", **names)
    variables, training = job.first_state().variables, job.method.for_training()
    history = History(jnp.ones((2, 3, 64)), jnp.ones((2, 3), bool), jnp.zeros(2, int))
    one, other = training.profiles(variables, history._replace(rng=jnp.arange(2, dtype="uint32")))
    assert set(one.tolist()) == {0, 6}
    assert (one != other).any()
    assert (job.method.profiles(variables, history) == 3).all()
    batch = one_batch(job)
    losses = [loss_on(2, job, variables, batch._replace(rng=np.uint32(n)))[0] for n in (0, 1)]
    assert np.isfinite(losses).all()
    assert losses[0] != losses[1]
