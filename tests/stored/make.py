"""Stores what this release writes, for later ones to open: python -m tests.stored.make v2.zip.

Run it once for each new format version. Never write an existing archive again.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

from tests.program import TINY, run, run_json

POSTS = "synthetic:owners=12,posts=22,image=8,vocabulary=30"
COMMON = {"config.train.eval_every": 0, "config.train.batch_size": 8, "config.train.steps": 4}
RECIPES = {
    "paper": TINY | COMMON,
    # With text, the whitening alone would take 16 MB; test_marks_have_not_moved stands in.
    "default": COMMON | {"config.model.titles": False, "config.model.hashtags": False},
    "pcd": COMMON
    | {"config": "pcd", "config.model.hidden": 8, "config.model.width": 8}
    | {"config.model.options.associations": 4},
}

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        home = Path(temporary)
        run("prepare", TINY, data=POSTS, out=home / "data")
        for name, recipe in RECIPES.items():
            run("train", recipe, data=home / "data", workdir=home / name)
            found = run_json("recommend", workdir=home / name, history=home / "data", top=2)
            (home / f"{name}.json").write_text(json.dumps(found))
            for path in [home / name / "run.json", *home.rglob("commit_success.txt")]:
                path.write_text(path.read_text().replace(temporary, ""))
            shutil.rmtree(home / name / "tensorboard")
        shutil.make_archive(str(Path(__file__).with_name(sys.argv[1]).with_suffix("")), "zip", home)
