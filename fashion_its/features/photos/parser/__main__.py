"""Trains the parser's head, and prints its IoU on the validation photos.

python -m fashion_its.features.photos.parser --data=street-photos --out=head.safetensors
"""

from pathlib import Path

import numpy as np
from absl import app, flags

from fashion_its.errors import InputError
from fashion_its.features.photos.labels import LABEL_NAMES
from fashion_its.features.photos.parser.examples import training_examples
from fashion_its.features.photos.parser.fitting import fit
from fashion_its.features.photos.parser.head import save_head
from fashion_its.features.photos.parser.labelled import read_splits
from fashion_its.features.photos.parser.parsing import Parser
from fashion_its.features.photos.parser.quality import intersection_over_union

DATA = flags.DEFINE_string("data", None, "The folder of labelled photos.", required=True)
OUT = flags.DEFINE_string("out", None, "The head's file, to be written.", required=True)
STEPS = flags.DEFINE_integer("steps", 3000, "Training steps.", lower_bound=1)
SEED = flags.DEFINE_integer("seed", 0, "Seeds the pictures and the head, not the split.")
FINAL = flags.DEFINE_bool("final", False, "Train on all the photos; print no score.")


def main(_: list[str]) -> None:
    try:
        train, validation, test = read_splits(Path(DATA.value))
    except InputError as error:
        raise SystemExit(str(error)) from None
    out = Path(OUT.value)
    out.parent.mkdir(parents=True, exist_ok=True)
    close, glances = training_examples(
        train + validation + test if FINAL.value else train, SEED.value
    )
    save_head(fit(close, glances, STEPS.value, SEED.value), out)
    if validation and not FINAL.value:
        parses = Parser(out)([photo.picture for photo in validation])
        scores = intersection_over_union(validation, parses)
        for name, score in [*zip(LABEL_NAMES, scores, strict=True), ("mean", np.nanmean(scores))]:
            print(f"{name:<12}{score:.3f}")


if __name__ == "__main__":
    app.run(main)
