"""Recall and training time on purchases, beside peers: python -m benchmarks.purchases --data=DIR.

DIR holds items.csv, and train.csv, validation.csv and test.csv with `owner` and `post_id`.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import polars as pl
from absl import app, flags

from benchmarks.timing import Row
from fashion_its import Recommender
from fashion_its.cli.output import text_table
from fashion_its.serving import histories, target_evaluation

DATA = flags.DEFINE_string("data", None, "The folder of tables.", required=True)
PEERS = flags.DEFINE_string("peers", None, "A Python with rectools[torch], for EASE and SASRec.")
ONLY = flags.DEFINE_list("only", "default,short,peers", "Which runs to make.")
WORKDIR = flags.DEFINE_string("workdir", "runs/purchases", "A new folder for the runs.")

_MEASURES = ("recall@10", "recall@20", "ndcg@10")
_SHORT = ("--config.features.sentences=", "--config.train.steps=40", "--config.train.eval_every=0")


def _timed(*command: object, **environment: str) -> tuple[str, float]:
    started = time.perf_counter()
    done = subprocess.run(
        list(map(str, command)), stdout=subprocess.PIPE, check=True, env=os.environ | environment
    )
    return done.stdout.decode(), time.perf_counter() - started


def ours(data: Path, name: str, workdir: Path, *changes: str) -> Row:
    """The whole command is timed, from an empty cache of features and compiled programs."""
    program, place = (sys.executable, "-m", "fashion_its"), f"--workdir={workdir}"
    with tempfile.TemporaryDirectory() as cache:
        tables = (f"--data={data}/train.csv", f"--items={data}/items.csv")
        _, seconds = _timed(*program, "train", place, *tables, *changes, FASHION_ITS_CACHE=cache)
    sought = (f"--targets={data}/test.csv", "--nobaselines", "--format=json")
    result = json.loads(_timed(*program, "evaluate", place, *sought)[0])
    return {"method": name} | {key: result[key] for key in _MEASURES} | {"seconds": seconds}


def untrained(data: Path, workdir: Path) -> Iterator[Row]:
    """These have nothing to fit, so their time is that of ranking for every owner."""
    recommender = Recommender.load(workdir)
    model, targets = recommender.model, recommender.interactions(data / "test.csv")
    known = histories.of_training_data(model)
    trials, _ = target_evaluation.trials_of(model, known, targets, model.posts, (10, 20))
    model.interactions = model.interactions.with_columns(trained=True)  # They hold out nothing.
    for name in target_evaluation.baselines_of(model, trials, known, model.posts):
        started = time.perf_counter()
        means = target_evaluation.baselines_of(model, trials, known, model.posts)[name]()
        figures = means.select(_MEASURES).mean().row(0, named=True)
        yield {"method": name} | figures | {"seconds": time.perf_counter() - started}


def peer(data: Path, name: str, out: Path) -> Row:
    script = Path(__file__).parent / "peers" / "collaborative.py"
    seconds = float(_timed(PEERS.value, "-I", script, data, name, out)[0].split()[-1])
    lists, targets = (pl.read_csv(path, infer_schema=False) for path in (out, data / "test.csv"))
    rank, ideal = pl.col("rank"), pl.int_range(pl.len().clip(0, 10))
    found = lists.with_columns(rank=pl.int_range(pl.len()).over("owner"))
    by_owner = targets.join(found, ("owner", "post_id"), "left").group_by("owner")
    figures = by_owner.agg(
        *((rank < k).fill_null(False).mean().alias(f"recall@{k}") for k in (10, 20)),
        (((rank < 10) / (rank + 2).log(2)).sum() / (1 / (ideal + 2).log(2)).sum()).alias("ndcg@10"),
    )
    return (
        {"method": name}
        | figures.select(_MEASURES).mean().row(0, named=True)
        | {"seconds": seconds}
    )


def measured(data: Path, folder: Path) -> Iterator[Row]:
    if "default" in ONLY.value:
        yield ours(data, "default", folder / "default")
        yield from untrained(data, folder / "default")
    if "short" in ONLY.value:
        yield ours(data, "default, 40 steps, no sentences", folder / "short", *_SHORT)
    if "peers" in ONLY.value and PEERS.value:
        yield from (peer(data, name, folder / f"{name}.csv") for name in ("EASE", "SASRec"))


def main(_: list[str]) -> None:
    folder, rows = Path(WORKDIR.value), []
    folder.mkdir(parents=True)
    for row in measured(Path(DATA.value), folder):
        print(row, file=sys.stderr)  # The whole table takes a while.
        rows.append(row)
    print(text_table([row | {key: f"{row[key]:.4f}" for key in _MEASURES} for row in rows]))


if __name__ == "__main__":
    app.run(main)
