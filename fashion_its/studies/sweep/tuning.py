"""Choosing each variant's learning rate on validation, with the first seed."""

import dataclasses

import numpy as np

from fashion_its.ranking.protocols import headline
from fashion_its.studies.sweep.plan import Plan, Run
from fashion_its.studies.sweep.results import Result, StudyFolder
from fashion_its.studies.sweep.variants import Variant

_PREFIX = "validation/"


def validation_score(result: Result) -> float:
    """That of the weights which a run serves."""
    rows = [
        {key.removeprefix(_PREFIX): x for key, x in row.items() if key.startswith(_PREFIX)}
        for row in result.log
    ]
    scores = [headline(row) for row in rows if row and not result.diverged]
    return max(scores, default=-np.inf)


def candidates(plan: Plan, variant: Variant) -> list[Variant]:
    """The variant at each rate. The preset's own comes first, so that it wins a tie."""
    own = variant.config.train.learning_rate
    factors = sorted(plan.study.rates, key=lambda factor: abs(np.log(factor)))
    return [variant.changed({"train.learning_rate": float(f"{own * f:.3g}")}) for f in factors]


def trials(plan: Plan, variant: Variant) -> list[Run]:
    """Runs that are trained, and never tested."""
    return [
        dataclasses.replace(run, tested=False, baselines=False, mapped=False, cutoffs=(), asked=())
        for candidate in candidates(plan, variant)
        for run in plan.runs_of(candidate)
        if not run.repeat
    ]


def chosen(plan: Plan, folder: StudyFolder, variant: Variant) -> Variant:
    """The variant at its best rate, once all its trials are in `folder`."""
    runs = trials(plan, variant)
    if not runs or len(finished := folder.finished(runs)) < len(runs):
        return variant
    scores = np.reshape([validation_score(result) for _, result in finished], (-1, plan.folds or 1))
    return candidates(plan, variant)[scores.mean(axis=1).argmax()]


def notes(plan: Plan, tuned: list[Variant]) -> list[str]:
    found = []
    for variant, best in zip(plan.variants, tuned, strict=True):
        rates = sorted(each.config.train.learning_rate for each in candidates(plan, variant))
        if len(rates) > 1 and (rate := best.config.train.learning_rate) in (rates[0], rates[-1]):
            found.append(f"“{variant.name}” ({rate:g})")
    text = (
        f"The best learning rate was the lowest or the highest that was tried: {', '.join(found)}."
    )
    return [text] * bool(found)
