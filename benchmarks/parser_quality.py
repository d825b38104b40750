"""The parser with its older head, on the fifth of the photos that this was not trained on.

python -m benchmarks.parser_quality FOLDER
"""

import sys
import time
from pathlib import Path

import numpy as np
from PIL import Image

from fashion_its.features.photos.labels import LABEL_NAMES
from fashion_its.features.photos.parser import head_file, quality
from fashion_its.features.photos.parser.labelled import Labelled, read_splits
from fashion_its.features.photos.parser.parsing import Parser
from fashion_its.features.photos.parser.scenes import collage

WHOLE, STRAY = 0.98, 0.02  # shares of a person's pixels


def crop_holds_one_person(parser: Parser, photos: list[Labelled], across: bool) -> list[bool]:
    """For collages of two and three photos: is one person WHOLE, and no other more than STRAY?"""
    rng = np.random.default_rng(0)
    sheets = []
    for number in range(len(photos) // 2):
        chosen = rng.choice(len(photos), 2 + number % 2, replace=False)
        people = [_as_person(photos[index], k) for k, index in enumerate(chosen, start=1)]
        sheets.append(collage(people, across, gap=8 * (number // 2 % 2)))
    verdicts = []
    for sheet, parse in zip(sheets, parser([sheet.picture for sheet in sheets]), strict=True):
        inside, total = sheet.classes.crop(parse.box).histogram(), sheet.classes.histogram()
        shares = sorted(part / whole for part, whole in zip(inside[1:], total[1:]) if whole)  # noqa: B905
        verdicts.append(shares[-1] >= WHOLE and shares[-2] <= STRAY)
    return verdicts


def _as_person(photo: Labelled, number: int) -> Labelled:
    return photo._replace(
        classes=Image.fromarray((np.asarray(photo.classes) > 0) * np.uint8(number))
    )


if __name__ == "__main__":
    photos, parser = read_splits(Path(sys.argv[1])).test, Parser(head_file(1))
    parser([photos[0].picture])
    started = time.perf_counter()
    parses = parser([photo.picture for photo in photos])
    print(f"{len(photos)} photos at {len(photos) / (time.perf_counter() - started):.1f} a second")
    scores = quality.intersection_over_union(photos, parses)
    for name, score in [*zip(LABEL_NAMES, scores, strict=True), ("mean", np.nanmean(scores))]:
        print(f"{name:<12}{score:.3f}")
    for name, across in {"side by side": True, "stacked": False}.items():
        verdicts = crop_holds_one_person(parser, photos, across)
        print(f"One whole person in {sum(verdicts)} of {len(verdicts)} collages, {name}")
