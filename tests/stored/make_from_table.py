"""Stores a run and a study of a table with float32 features, dead rows and marked brands.

Run once by release 0.1.0, as: python -m tests.stored.make_from_table table-v1.zip
"""

import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

from tests.program import TINY, run, run_json

TRAIN = TINY | {"data": "posts.parquet", "config.protocol": "brands", "config.train.steps": 2}
TRAIN |= {"config.precision": "float32"}  # so that any machine gives the same scores
TRAIN |= {"config.model.titles": False, "config.model.hashtags": False}
SWEEP = {"study": "study.py", "data": "posts.parquet", "workdir": "study", "seeds": 1, "folds": 0}
STUDY = """def get_study():
    changes = {"train.steps": 0, "model.encoder": "frozen", "model.metric": "nearest"}
    return {"config": "paper", "shared": {"features.word_vectors": "spelling"},
            "variants": {"nearest": changes}}
"""


def table():
    row, rng = np.arange(8 * 24), np.random.default_rng(0)
    vectors = 5 + rng.standard_normal((len(row), 6), np.float32) + (row // 24)[:, None] % 3
    return pl.DataFrame(
        {
            "owner": row // 24,
            "post_id": row,
            "title": [f"coat #{number}" for number in row],
            "split": np.where(row < 48, "test", "train"),
            "image_features": [None if n % 7 == 3 else v.tolist() for n, v in enumerate(vectors)],
        }
    )


def histories():
    return table().head(30).with_columns(owner=pl.col("owner") + 100, post_id=None)


if __name__ == "__main__":
    archive = Path(__file__).with_name(sys.argv[1]).with_suffix("").resolve()
    with tempfile.TemporaryDirectory() as home:
        os.chdir(home)
        table().write_parquet("posts.parquet")
        histories().write_parquet("histories.parquet")
        Path("study.py").write_text(STUDY)
        run("train", TRAIN, workdir="run")
        found = run_json("recommend", workdir="run", history="histories.parquet", top=200)
        Path("found.json").write_text(json.dumps([[*row.values()][:4] for row in found]))
        Path("printed.txt").write_text(run("sweep", SWEEP))
        for path in [Path("run/run.json"), *Path().rglob("commit_success.txt")]:
            path.write_text(path.read_text().replace(f"{home}/", ""))
        for path in ["run/tensorboard", "study/training"]:
            shutil.rmtree(path)
        Path("study/report.html").unlink()
        shutil.make_archive(str(archive), "zip", home)
