"""Each variant's measures, and their differences from the reference, with intervals over owners."""

import dataclasses
from typing import NamedTuple

import numpy as np
import polars as pl

from fashion_its.ranking import measures
from fashion_its.studies.sweep.plan import Plan
from fashion_its.studies.sweep.results import Finished, Result

MEDIAN_RANK = "medr"  # the one measure that is a median, and better when lower
_RESAMPLES = 2000


class Estimate(NamedTuple):
    """A value and its 95% interval, which a single owner cannot give."""

    value: float
    low: float | None = None
    high: float | None = None


@dataclasses.dataclass
class Row:
    name: str
    is_baseline: bool = False
    status: str = ""  # what kept runs from counting
    seeds: int = 0  # that count
    owners: int = 0
    values: dict[str, Estimate] = dataclasses.field(default_factory=dict)
    differences: dict[str, Estimate] = dataclasses.field(default_factory=dict)
    seed_spreads: dict[str, float] = dataclasses.field(default_factory=dict)
    costs: dict[str, float] = dataclasses.field(default_factory=dict)
    results: list[Result] = dataclasses.field(default_factory=list)  # that count


def compare(plan: Plan, finished: Finished) -> list[Row]:
    """A row for each baseline and variant. A seed counts if all its folds have results."""
    rows, tables = [], []
    for name, table in _baselines(plan, finished).items():
        rows.append(Row(name, is_baseline=True))
        tables.append(table)
    for variant in plan.variants:
        own = [(run.seed, result) for run, result in finished if run.variant is variant]
        sound = [(seed, result) for seed, result in own if not result.diverged]
        seeds = [seed for seed, _ in sound]
        whole = [pair for pair in sound if seeds.count(pair[0]) == (plan.folds or 1)]
        status = _status(plan.seeds * (plan.folds or 1), len(own), len(sound))
        rows.append(Row(variant.name, status=status, results=[result for _, result in whole]))
        tables.append(_stacked([(seed, result.by_owner) for seed, result in whole]))
    reference = next(
        table
        for row, table in zip(rows, tables, strict=True)
        if row.name == plan.study.reference and not row.is_baseline
    )
    for row, table in zip(rows, tables, strict=True):
        if len(table):
            _fill(row, table, None if table is reference or not len(reference) else reference)
    return rows


def _status(planned: int, finished: int, sound: int) -> str:
    parts = {"diverged": finished - sound, "pending": planned - finished}
    return ", ".join(f"{count} of {planned} runs {what}" for what, count in parts.items() if count)


def _baselines(plan: Plan, finished: Finished) -> dict[str, pl.DataFrame]:
    folds = [result.baselines for _, result in finished if result.baselines]
    if len(folds) < (plan.folds or 1):
        return {}
    names = [name for name in folds[0] if all(name in fold for fold in folds)]
    return {name: _stacked([(0, fold[name]) for fold in folds]) for name in names}


def _stacked(parts: list[tuple[int, dict]]) -> pl.DataFrame:
    frames = [pl.DataFrame(columns).with_columns(seed=seed) for seed, columns in parts]
    return pl.concat(frames, how="vertical_relaxed") if frames else pl.DataFrame()


def _fill(row: Row, table: pl.DataFrame, reference: pl.DataFrame | None) -> None:
    row.seeds, row.owners = table["seed"].n_unique(), table["owner"].n_unique()
    for name in table.drop("owner", "seed").columns:
        own = _by_seed(table, name)
        if not len(own):  # cAUC, where no brand has a competitor
            continue
        row.values[name] = estimate(name, _matrix(own))
        if row.seeds > 1:
            row.seed_spreads[name] = float(_over_owners(name, _matrix(own)).std(ddof=1))
        if reference is not None and name in reference.columns:
            other = _by_seed(reference, name).join(own, "owner", "semi").sort("owner")
            paired = own.join(other, "owner", "semi").sort("owner")
            if len(paired):
                row.differences[name] = estimate(name, _matrix(paired), _matrix(other))
    if row.results:
        costs = [result.costs for result in row.results]
        row.costs = {name: float(np.median([each[name] for each in costs])) for name in costs[0]}


def _by_seed(table: pl.DataFrame, name: str) -> pl.DataFrame:
    return table.pivot("seed", index="owner", values=name).drop_nulls().sort("owner")


def _matrix(by_seed: pl.DataFrame) -> np.ndarray:
    return by_seed.drop("owner").to_numpy()


def _over_owners(name: str, values: np.ndarray) -> np.ndarray:
    return np.median(values, axis=0) if name == MEDIAN_RANK else values.mean(axis=0)


def estimate(name: str, values: np.ndarray, minus: np.ndarray | None = None) -> Estimate:
    """A measure from [owners, seeds] values, less the same owners' values in `minus`.

    Owners are the independent units: more seeds steady each owner's value but add no owner.
    Means get Student's interval, and the median rank a bootstrap.
    """
    other = np.zeros((len(values), 1)) if minus is None else minus

    def of(owners: np.ndarray | slice) -> float:
        return float(
            _over_owners(name, values[owners]).mean() - _over_owners(name, other[owners]).mean()
        )

    value, half = of(slice(None)), measures.half_width(values.mean(axis=1) - other.mean(axis=1))
    if half is None:
        return Estimate(value)
    if name == MEDIAN_RANK:
        draws = np.random.default_rng(0).integers(len(values), size=(_RESAMPLES, len(values)))
        return Estimate(value, *np.quantile([of(draw) for draw in draws], [0.025, 0.975]).tolist())
    return Estimate(value, max(value - half, 0 if minus is None else -1), min(value + half, 1))


def measure_names(rows: list[Row]) -> list[str]:
    """Those of the variants, with the median rank last."""
    names = dict.fromkeys(name for row in reversed(rows) for name in row.values)
    return sorted(names, key=lambda name: name == MEDIAN_RANK)
