"""Every path beside its peers, in one run: python -m benchmarks [--only=steps,ranking]."""

import importlib
import itertools
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import jax
from absl import app, flags, logging

from benchmarks.timing import Row
from fashion_its.cli.output import text_table
from fashion_its.runtime.precision import compute_dtype
from fashion_its.storage.caches import enable_compile_cache
from fashion_its.storage.hub import SIGLIP
from fashion_its.training.costs import matrix_rate

ONLY = flags.DEFINE_list(
    "only",
    "steps,pcd,ranking,features,start_up",
    "Also: small_step, large_batch, other_sizes, garments, siglip, learning.",
)
POSTS = flags.DEFINE_integer("posts", 1_000_000, "The size of the catalogue.")
SMALL = flags.DEFINE_bool("small", False, "Shrinks `large_batch`, to rehearse it.")
DATA = flags.DEFINE_string("data", None, "For `learning`: real posts with photos and text.")
WORKDIR = flags.DEFINE_string("workdir", "runs/learning", "For `learning`: where runs are kept.")

LARGE = "synthetic:owners=5000,posts=24,image=2112,vocabulary=20000,personal=0,missing=0"


def call(name: str, *arguments: Any, **named: Any) -> Iterable[Row]:
    module, function = name.split(".")
    yield from getattr(importlib.import_module(f"benchmarks.{module}"), function)(
        *arguments, **named
    )


def sections() -> dict[str, list[Iterable[Row]]]:
    step = "steps.item_to_set_step"
    long_histories = (
        "synthetic:owners=150,posts=121,image=2112,vocabulary=20000,personal=0,missing=0"
    )
    return {
        "steps": [call(step, m, literal=m <= 50) for m in (50, 1000, 16_384)],
        "small_step": [call(step, 50, False)],
        "garments": [call("features.garment_regions")],
        "other_sizes": [
            call(step, 333, False, batch=1024, set_size=3),
            call(step, 77, False, long_histories, batch=13, set_size=100),
        ],
        "large_batch": [
            call(step, 4096, False, batch=64)
            if SMALL.value
            else call(step, 65_536, False, LARGE, batch=4096)
        ],
        "pcd": [call("steps.pcd_step")],
        "ranking": [call("ranking.top_25", 1000, POSTS.value)],
        "features": [
            call(f"features.{name}") for name in ("whole_photos", "garment_regions", "texts")
        ],
        "siglip": [call("features.whole_photos", SIGLIP), call("features.siglip_texts")],
        "start_up": [call("start_up.commands")],
        "learning": [call("learning.time_to_quality", DATA.value, Path(WORKDIR.value))],
    }


def main(_: list[str]) -> None:
    logging.set_verbosity(logging.ERROR)
    enable_compile_cache()
    rates = [
        f"{matrix_rate(name) / 1e9:,.0f} GFLOP/s in {name}" for name in ("float32", "bfloat16")
    ]
    print(f"{jax.devices()[0].device_kind}: {', '.join(rates)}; training in {compute_dtype()}")
    for name in ONLY.value:
        print(text_table(list(itertools.chain(*sections()[name]))), end="\n\n", flush=True)


if __name__ == "__main__":
    app.run(main)
