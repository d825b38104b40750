"""Stores a `taste` run on shared items: python -m tests.stored.make_purchases purchases-v2.zip.

Its items have no text, whose projections would take 3 MB; test_views_have_not_moved stands in.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

from tests.program import run, run_json

SHOP = "synthetic:owners=30,posts=8,items=50,image=8,vocabulary=0"
TRAIN = {
    "config.precision": "float32",
    "config.model.width": 8,
    "config.train.batch_size": 8,
    "config.train.negatives": 16,
    "config.train.steps": 8,
    "config.train.eval_every": 4,
}

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        home = Path(temporary)
        run("prepare", data=SHOP, out=home / "data")
        run("train", TRAIN, data=home / "data", workdir=home / "run")
        found = run_json("recommend", workdir=home / "run", history=home / "data", top=2)
        (home / "found.json").write_text(json.dumps(found))
        for path in [home / "run" / "run.json", *home.rglob("commit_success.txt")]:
            path.write_text(path.read_text().replace(temporary, ""))
        shutil.rmtree(home / "run" / "tensorboard")
        shutil.make_archive(str(Path(__file__).with_name(sys.argv[1]).with_suffix("")), "zip", home)
