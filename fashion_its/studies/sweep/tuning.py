"""Choosing each variant's learning rate on validation, with the first seed."""

import dataclasses

import numpy as np

from fashion_its.ranking.protocols import headline
from fashion_its.runtime import hosts
from fashion_its.studies.sweep.plan import Plan, Rates, Run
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


def _rates(plan: Plan, variant: Variant) -> list[float]:
    """The variant's own comes first, so that it wins a tie."""
    factors = sorted(plan.study.rates, key=lambda factor: abs(np.log(factor)))
    return [float(f"{variant.config.train.learning_rate * factor:.3g}") for factor in factors]


def trials(plan: Plan, variant: Variant) -> list[Run]:
    """Runs that are trained, and never tested."""
    return [
        dataclasses.replace(run, tested=False, baselines=False, mapped=False, cutoffs=(), asked=())
        for rate in _rates(plan, variant)
        for run in plan.runs_of(variant.at_rate(rate))
        if not run.repeat
    ]


def tuned(plan: Plan, folder: StudyFolder, variants: list[Variant]) -> Plan:
    """With the best rates of those variants whose trials are all in `folder`.

    Each fold chooses its own, as its test owners are among the others' validation owners.
    """
    best: Rates = {}
    for variant in variants:
        runs, rates = trials(plan, variant), _rates(plan, variant)
        if runs and len(finished := folder.finished(runs)) == len(runs):
            scores = np.reshape([validation_score(each) for _, each in finished], (len(rates), -1))
            best |= {(variant.name, fold): rates[at] for fold, at in enumerate(scores.argmax(0))}
    best = {(name, fold): rate for (name, fold), rate in hosts.gather(list(best.items()))[0]}
    return dataclasses.replace(plan, rates=best, notes=plan.notes + _notes(plan, best))


def _notes(plan: Plan, best: Rates) -> list[str]:
    tried = {variant.name: _rates(plan, variant) for variant in plan.variants}
    at_an_end = dict.fromkeys(
        f"“{name}” ({rate:g})"
        for (name, _), rate in best.items()
        if len(tried[name]) > 1 and rate in (min(tried[name]), max(tried[name]))
    )
    text = "The best learning rate was the lowest or the highest that was tried"
    return [f"{text}: {', '.join(at_an_end)}."] * bool(at_an_end)
