"""From a study's name or file to its checked definition."""

import dataclasses
import math
import re
import runpy
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fashion_its.configs.loading import PRESET_FOLDER, run_file
from fashion_its.errors import InputError
from fashion_its.ranking.measures import MEASURES

Changes = dict[str, Any]  # config keys and their values; "config" names another preset or file


@dataclasses.dataclass(frozen=True)
class Study:
    variants: dict[str, Changes]
    title: str = "Study"
    config: str = "default"  # what the variants change
    shared: Changes = dataclasses.field(default_factory=dict)  # changes for every variant
    reference: str = ""  # the variant that the others are compared with; by default the first
    baselines: str = ""  # a variant on whose features the untrained baselines are run
    maps: tuple[str, ...] = ()  # variants whose embedding is drawn; by default the reference
    against: str = ""  # a numeric config key to plot the measures against
    cutoffs: tuple[int, ...] = ()  # further cut-offs of NDCG, under the brand protocol
    costs: bool = False  # measure throughput, time and memory too
    tolerance: float = 0.05  # how far behind the best, as a share of it, is still level with it
    measures: tuple[str, ...] = ()  # further ones; the first is what the report goes by
    rates: tuple[float, ...] = ()  # multiples of the learning rate, among which validation chooses
    equal_compute: bool = False  # also run each variant for the reference's FLOPs
    synthetic: str = "synthetic"  # what --data=synthetic stands for


# What the name meant to folders that do not store their study's definition.
_FIRST_NEGATIVES = Study(
    {f"m = {m:,}": {"train.negatives": m} for m in (10, 50, 200, 1024, 4096, 16_384, 65_536)},
    title="Negatives",
    config="paper",
    shared={"train.steps": 1000, "train.eval_every": 100},
    reference="m = 50",
    against="train.negatives",
    costs=True,
    synthetic="synthetic:owners=4000",
)


def built_in_studies() -> dict[str, Study]:
    return runpy.run_path(str(PRESET_FOLDER / "studies.py"))["STUDIES"]


def load_study(name: str, manifest: Mapping[str, Any] | None = None) -> Study:
    """A built-in study, or a Python file whose `get_study()` gives a Study or its fields.

    A built-in one means what it did when the folder with this `manifest` began.
    """
    manifest = manifest or {}
    if stored := manifest.get("built_in", {}).get(name):
        study = Study(**stored)
    elif name == "negatives" and manifest.get("variants") and "built_in" not in manifest:
        study = _FIRST_NEGATIVES
    else:
        study = built_in_studies().get(name) or _from_file(name)
    reference = study.reference or next(iter(study.variants))
    return dataclasses.replace(study, reference=reference, maps=tuple(study.maps) or (reference,))


def with_measures(study: Study, listed: str) -> Study:
    """With those of --measures before its own."""
    names = [str(name).strip().lower() for name in (*listed.split(","), *study.measures)]
    if wrong := [name for name in names if name and not re.fullmatch(MEASURES, name)]:
        raise InputError(
            f"{wrong[0]!r} is no measure; give recall@K, precision@K, ndcg@K or mrr, as in "
            "--measures=ndcg@5,recall@100."
        )
    return dataclasses.replace(study, measures=tuple(dict.fromkeys(filter(None, names))))


def _from_file(name: str) -> Study:
    given = run_file(name, "get_study", f"a study ({', '.join(built_in_studies())})")
    fields = [field.name for field in dataclasses.fields(Study)]
    if isinstance(given, Study):
        study = given
    elif isinstance(given, Mapping) and {"variants"} <= set(given) <= set(fields):
        study = Study(**{"title": Path(name).stem, **given})
    else:
        raise InputError(
            f"get_study() in {name} must return a dict with `variants`, and no other keys than "
            f"{', '.join(fields[1:])}."
        )
    variants = study.variants if isinstance(study.variants, Mapping) else {}
    if not variants or not all(
        isinstance(label, str) and isinstance(changes, Mapping)
        for label, changes in [*variants.items(), ("shared", study.shared)]
    ):
        raise InputError(
            f'In {name}, write `variants` like {{"wide": {{"model.width": 512}}}}, and `shared` '
            'like {"train.steps": 500}.'
        )
    for field in ("maps", "cutoffs", "measures", "rates"):
        if not isinstance(getattr(study, field), list | tuple):
            raise InputError(f"In {name}, `{field}` must be a list.")
    if not all(isinstance(k, int) and k > 0 for k in study.cutoffs):
        raise InputError(f"In {name}, `cutoffs` must be whole numbers from 1.")
    if not all(isinstance(x, int | float) and 0 < x < math.inf for x in study.rates):
        raise InputError(f"In {name}, `rates` must be numbers above 0.")
    if not (isinstance(study.tolerance, int | float) and 0 <= study.tolerance <= 1):
        raise InputError(f"In {name}, `tolerance` must be a share from 0 to 1.")
    for label in (study.reference, study.baselines, *study.maps):
        if label and label not in variants:
            raise InputError(f"{name} has no variant {label!r}; it has {', '.join(variants)}.")
    return study
