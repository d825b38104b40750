"""The shipped parser on the photos that it was neither trained nor tuned on.

python -m benchmarks.parser_quality FOLDER
"""

import sys
import time
from pathlib import Path

import numpy as np

from fashion_its.features.photos.labels import LABEL_NAMES
from fashion_its.features.photos.parser import quality
from fashion_its.features.photos.parser.labelled import read_splits
from fashion_its.features.photos.parser.parsing import shipped_parser

if __name__ == "__main__":
    photos, parser = read_splits(Path(sys.argv[1])).test, shipped_parser()
    parser([photos[0].picture])
    started = time.perf_counter()
    parses = parser([photo.picture for photo in photos])
    print(f"{len(photos)} photos at {len(photos) / (time.perf_counter() - started):.1f} a second")
    scores = quality.intersection_over_union(photos, parses)
    for name, score in [*zip(LABEL_NAMES, scores, strict=True), ("mean", np.nanmean(scores))]:
        print(f"{name:<12}{score:.3f}")
    for name, across in {"side by side": True, "stacked": False}.items():
        verdicts = quality.crop_holds_one_person(parser, photos, across)
        print(f"One whole person in {sum(verdicts)} of {len(verdicts)} collages, {name}")
