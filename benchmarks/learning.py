"""Time to a published recipe's best validation figure, on real posts.

A peer would need hours to get there. So the step at which the recipe peaks is read from our own run
of it, and multiplied by the peer's measured time for a step on the same posts.
"""

import functools
from collections.abc import Iterator
from pathlib import Path

import polars as pl

from benchmarks.peers import item_to_set, pcd
from benchmarks.steps import make_job, peer, seconds_a_step
from benchmarks.timing import Row, compared
from fashion_its.ranking.protocols import headline
from fashion_its.training.job import Job
from fashion_its.training.logs import read_log
from fashion_its.training.train import train
from fashion_its.workdir import recipe


def curve(data: str, preset: str, workdir: Path) -> list[tuple[float, int, float]]:
    """The validation figure, step and seconds at each validation. A finished run is reused."""
    train(recipe.config_for(data, preset, {}), data, workdir / preset)
    return [
        (headline(figures), int(row["step"]), row["seconds"])
        for row in read_log(workdir / preset)
        if (figures := {k.partition("/")[2]: v for k, v in row.items() if "validation/" in k})
    ]


def time_to_quality(data: str, workdir: Path) -> Iterator[Row]:
    config = recipe.config_for(data, "paper", {"train.negative_source": "per_owner"})
    features = recipe.load_features(data, config)
    # The peer pads no set, so it is timed on the owners that fill one.
    long = features.table.select(pl.len().over("owner") > 2 * config.train.set_size).to_series()
    own = Job(config, features.take(long.arg_true().to_numpy()))
    check = make_job(data, "pcd_released", {"model.options.dropout": 0})
    rivals = {
        "literal": peer(own, functools.partial(item_to_set.Trainer, tuned=False), 1),
        "tuned": peer(check, functools.partial(pcd.Trainer, tuned=True), 3),
    }
    a_step = seconds_a_step(rivals)
    for preset, rival in [("paper", "literal"), ("pcd_released", "tuned")]:
        goal, steps, ours = max(curve(data, preset, workdir), key=lambda point: point[0])
        seconds = {"ours": ours, rival: steps * a_step[rival]}
        yield from compared(f"{preset} to its best validation, {goal:.3f}", seconds)
