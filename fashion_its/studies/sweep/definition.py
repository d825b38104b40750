"""From a study's name or file to its checked definition."""

import dataclasses
import runpy
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fashion_its.configs.loading import PRESET_FOLDER, run_file
from fashion_its.errors import InputError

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
    synthetic: str = "synthetic"  # what --data=synthetic stands for


def built_in_studies() -> dict[str, Study]:
    return runpy.run_path(str(PRESET_FOLDER / "studies.py"))["STUDIES"]


def load_study(name: str) -> Study:
    """A built-in study, or a Python file whose `get_study()` gives a Study or its fields."""
    study = built_in_studies().get(name) or _from_file(name)
    reference = study.reference or next(iter(study.variants))
    return dataclasses.replace(study, reference=reference, maps=tuple(study.maps) or (reference,))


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
    for field in ("maps", "cutoffs"):
        if not isinstance(getattr(study, field), list | tuple):
            raise InputError(f"In {name}, `{field}` must be a list.")
    if not all(isinstance(k, int) and k > 0 for k in study.cutoffs):
        raise InputError(f"In {name}, `cutoffs` must be whole numbers from 1.")
    for label in (study.reference, study.baselines, *study.maps):
        if label and label not in variants:
            raise InputError(f"{name} has no variant {label!r}; it has {', '.join(variants)}.")
    return study
