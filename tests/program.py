"""Running the program as its users do, and small tables to run it on."""

import json

import numpy as np
import polars as pl
import pytest
import safetensors.numpy

from fashion_its.cli import commands, flags
from fashion_its.datasets.synthetic import synthetic_posts

TINY = {
    "config": "paper",
    "config.features.word_vectors": "spelling",
    "config.model.width": 8,
    "config.model.options.hidden": 8,
    "config.train.batch_size": 8,
    "config.train.set_size": 4,
    "config.train.negatives": 16,
    "config.train.steps": 20,
    "config.train.eval_every": 10,
}


def arguments(command, *groups, **named):
    merged = {key: value for group in (*groups, named) for key, value in group.items()}
    return [command, *(f"--{key}={value}" for key, value in merged.items())]


def run(command, *groups, **named):
    """What the command prints. It runs in this process, which spares importing and compiling."""
    parsed = flags.parse(arguments(command, *groups, **named))
    return getattr(commands, parsed.name)(parsed.flags, parsed.overrides)


def run_json(command, *groups, **named):
    return json.loads(run(command, *groups, format="json", **named))


def posts_frame(recipe="owners=40,posts=12,image=8"):
    posts = synthetic_posts(f"synthetic:{recipe}")
    table = posts.table.select("owner", "post_id", "title", "hashtags", "vertical")
    if posts.image_features is None:
        return table
    vectors = pl.Series(posts.image_features[:].astype(np.float32)).cast(pl.List(pl.Float32))
    return table.with_columns(image_features=vectors)


def weights(workdir):
    return safetensors.numpy.load_file(workdir / "model.safetensors")


def assert_same_weights(one, other, tolerance=0.0):
    one, other = weights(one), weights(other)
    assert one.keys() == other.keys()
    for name in one:
        np.testing.assert_allclose(one[name], other[name], rtol=0, atol=tolerance, err_msg=name)


def slow(*values):
    """A case of a parametrised test that only `make test-all` runs."""
    return pytest.param(*values, marks=pytest.mark.slow)
