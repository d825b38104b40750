"""From a study's name or file to its checked definition."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path

from fashion_its.configs.loading import run_file
from fashion_its.configs.studies import STUDIES, Study
from fashion_its.errors import InputError


def load_study(name: str) -> Study:
    """A built-in study, or a Python file whose `get_study()` gives a Study or its fields."""
    study = STUDIES.get(name) or _from_file(name)
    reference = study.reference or next(iter(study.variants))
    return dataclasses.replace(study, reference=reference, maps=tuple(study.maps) or (reference,))


def _from_file(name: str) -> Study:
    given = run_file(name, "get_study", f"a study ({', '.join(STUDIES)})")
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
