"""Warm requests and changes to a catalogue.

python -m benchmarks.serving --workdir=runs/a --items=items.csv

The catalogue is the table's titles, varied until there are enough distinct ones.
"""

import functools
import itertools
import os
import tempfile
import time
from collections.abc import Callable

import jax
import numpy as np
import polars as pl
from absl import app, flags

from fashion_its import Recommender
from fashion_its.cli.output import text_table
from fashion_its.storage import caches

WORKDIR = flags.DEFINE_string("workdir", None, "A model that reads titles.", required=True)
ITEMS = flags.DEFINE_string("items", None, "A CSV file with a title column.", required=True)
HISTORIES = flags.DEFINE_list("histories", [], "More such files, for the requests' titles.")
SIZE = flags.DEFINE_integer("size", 100_000, "The size of the catalogue.")
REQUESTS, POSTS, ADDED = 100, 10, 100


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def titles_of(path: str) -> pl.Series:
    return pl.read_csv(path)["title"].drop_nulls().unique(maintain_order=True)


def main(_: list[str]) -> None:
    empty = tempfile.TemporaryDirectory()
    os.environ["FASHION_ITS_CACHE"] = empty.name
    titles = titles_of(ITEMS.value)
    number = pl.int_range(SIZE.value + ADDED)
    items = pl.select(
        post_id=number,
        title=pl.lit(titles).gather(number % len(titles))
        + " "
        + (number // len(titles)).cast(pl.String),
        price=number * 37 % 100,
        style=number % len(titles),
    )
    recommender, placed = Recommender.load(WORKDIR.value), []
    first = seconds(lambda: placed.append(recommender.catalogue(items[: SIZE.value])))
    warming, catalogue = seconds(lambda: recommender.warm_up(placed[0])), placed[0]

    def features(history: pl.DataFrame) -> None:
        with caches.private():
            recommender.features(history)

    shards = catalogue.items.candidates.shards
    words = jax.device_put(np.asarray(shards).ravel().view(np.float32))
    one_pass, host_words = jax.jit(jax.numpy.sum), np.asarray(words).view(np.int64)
    paths: dict[str, Callable[[pl.DataFrame], object]] = {
        "request": lambda history: recommender.recommend(history, catalogue),
        "with where and one_per": lambda history: recommender.recommend(
            history, catalogue, where="price < 50", one_per="style"
        ),
        "its features": features,
        "a pass over the bytes, in JAX": lambda _: one_pass(words).block_until_ready(),
        "a pass over the bytes, in NumPy": lambda _: host_words.sum(),
    }
    for source in [ITEMS.value, *HISTORIES.value]:
        times, typed = np.zeros((REQUESTS, len(paths))), titles_of(source)
        for request, (path, work) in itertools.product(range(REQUESTS), enumerate(paths.values())):
            history = pl.DataFrame({"owner": "me", "title": typed.sample(POSTS, seed=request)})
            times[request, path] = seconds(functools.partial(work, history))
        quantiles = zip(paths, *np.percentile(times, [50, 99], axis=0) * 1e3, strict=True)
        print(text_table([{source: name, "median ms": a, "99% ms": b} for name, a, b in quantiles]))
    adding = seconds(lambda: catalogue.add(items[SIZE.value :]))
    again = seconds(lambda: recommender.catalogue(items[1:]))
    width = shards.shape[1] * shards.dtype.itemsize
    print(f"{SIZE.value:,} items of {width:,} bytes: {first:.1f} s; warm_up: {warming:.1f} s")
    print(f"Adding {ADDED}: {adding:.2f} s; the changed table, from the cache: {again:.1f} s")


if __name__ == "__main__":
    app.run(main)
