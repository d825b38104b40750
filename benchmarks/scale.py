"""Time and peak memory of whole commands at large sizes: python -m benchmarks.scale NAME...

The names are negatives, brands and texts. Each needs up to 30 GB of disk in the temporary folder.
"""

import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import psutil

from fashion_its.datasets.synthetic import synthetic_posts

_PAPER = (
    "--config=paper",
    "--config.train.log_every=1",
    "--config.train.eval_every=0",
    "--noencode",
)


def measured(label: str, *arguments: str) -> None:
    """Private memory is sampled; the resident peak also counts pages of memory-mapped files."""
    started, private = time.perf_counter(), 0
    child = subprocess.Popen([sys.executable, "-m", "fashion_its", *arguments])

    def watch() -> None:
        nonlocal private
        try:
            while memory := psutil.Process(child.pid).memory_info():
                private = max(private, memory.rss - memory.shared)
                time.sleep(0.05)
        except psutil.Error:
            return

    threading.Thread(target=watch, daemon=True).start()
    _, status, usage = os.wait4(child.pid, 0)
    assert status == 0, label
    seconds, resident = time.perf_counter() - started, usage.ru_maxrss * 1024
    print(
        f"> {label}: {seconds:.0f} s, {private / 1e9:.2f} GB private, {resident / 1e9:.2f} in all"
    )


def negatives(folder: Path) -> None:
    for owners, counts in {2000: (4096, 16_384, 65_536), 27_000: (1_048_576,)}.items():
        data = (
            f"synthetic:owners={owners},posts=50,image=2112,vocabulary=20000,personal=0,missing=0"
        )
        measured(
            "features",
            "train",
            f"--data={data}",
            *_PAPER,
            f"--workdir={folder}/{owners}",
            "--config.train.steps=0",
        )
        for count in counts:
            run, steps = folder / str(count), 3 if count < 10**6 else 1
            sizes = (f"--config.train.negatives={count}", f"--config.train.steps={steps}")
            measured(
                f"{count:,} negatives",
                "train",
                f"--data={data}",
                *_PAPER,
                f"--workdir={run}",
                *sizes,
            )
            last = json.loads((run / "metrics.jsonl").read_text().splitlines()[-1])
            print(
                f"> {last['negatives']:,.0f} counted, {1 / last['steps_per_second']:.2f} s a step"
            )


def brands(folder: Path) -> None:
    data = "--data=synthetic:owners=927,posts=1252,image=4096,vocabulary=0,missing=0"
    run = f"--workdir={folder}/run"
    measured("prepare", "prepare", data, f"--out={folder}/data", "--config=pcd")
    measured(
        "200 steps",
        "train",
        f"--data={folder}/data",
        run,
        "--config=pcd_released",
        "--config.train.steps=200",
        "--noencode",
    )
    measured("evaluate", "evaluate", run)


def texts(folder: Path) -> None:
    for owners in (5000, 20_000):
        posts = synthetic_posts(
            f"synthetic:owners={owners},posts=50,image=0,vocabulary=20000"
        ).table
        posts = posts.select("owner", "title", posts["hashtags"].list.join(" "))
        posts.write_csv(folder / "posts.csv")
        flags = (f"--data={folder}/posts.csv", f"--out={folder}/{owners}", "--config=paper")
        measured(f"prepare {len(posts):,} text posts", "prepare", *flags)


if __name__ == "__main__":
    for name in sys.argv[1:]:
        with tempfile.TemporaryDirectory() as temporary:
            os.environ["FASHION_ITS_CACHE"] = f"{temporary}/cache"
            {"negatives": negatives, "brands": brands, "texts": texts}[name](Path(temporary))
