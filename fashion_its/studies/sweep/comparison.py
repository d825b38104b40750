"""Each variant's measures, its differences from the reference and the best, and the verdict."""

import dataclasses
import statistics

import numpy as np
import polars as pl

from fashion_its.reports.rendering import measure_label
from fashion_its.studies.sweep.intervals import MEDIAN_RANK, Estimate, by_seed, estimate
from fashion_its.studies.sweep.plan import Plan
from fashion_its.studies.sweep.results import Finished, Result
from fashion_its.studies.sweep.tuning import validation_score
from fashion_its.studies.sweep.variants import Variant

_USUAL_LEADS = ("recall@25", "recall@20", "ndcg@10")  # what the papers' own curves show
_PRICES = {"GFLOP": "FLOPs", "seconds": "seconds"}


@dataclasses.dataclass(eq=False)
class Row:
    name: str
    table: pl.DataFrame  # a row for each owner and seed
    is_baseline: bool = False
    status: str = ""  # what kept runs from counting
    rate: float | None = None  # of learning, if the study chose it; the median over folds
    results: list[Result] = dataclasses.field(default_factory=list)  # that count
    values: dict[str, Estimate] = dataclasses.field(default_factory=dict)
    differences: dict[str, Estimate] = dataclasses.field(default_factory=dict)
    seed_spreads: dict[str, float] = dataclasses.field(default_factory=dict)
    from_best: Estimate | None = None  # in the leading measure

    @property
    def seeds(self) -> int:
        return self.table["seed"].n_unique() if len(self.table) else 0

    @property
    def owners(self) -> int:
        return self.table["owner"].n_unique() if len(self.table) else 0

    @property
    def costs(self) -> dict[str, float]:
        """Medians over the runs."""
        all_costs = [result.costs for result in self.results]
        names = dict.fromkeys(name for each in all_costs for name in each)
        return {n: float(np.median([c[n] for c in all_costs if n in c])) for n in names}

    @property
    def logs(self) -> list[list[dict[str, float]]]:
        """Equal for variants that share their models."""
        return [result.log for result in self.results]

    @property
    def model(self) -> str:
        """The folder of the run that did best on validation."""
        return max(self.results, key=validation_score).model if self.results else ""


@dataclasses.dataclass(frozen=True)
class Comparison:
    rows: list[Row]
    names: list[str]  # of the measures
    lead: str
    best: Row | None  # of the variants, by that
    tolerance: float  # the share of its value by which a level one may be behind

    def cheapest(self, cost: str) -> Row | None:
        """Of those that are shown to be level with the best, which a noisy one is not."""
        most = self.tolerance * self.best.values[self.lead].value if self.best else 0
        gaps = ((row, row.from_best) for row in self.rows)
        level = [row for row, gap in gaps if gap and gap.has_seeds and (gap.low or 0) >= -most]
        return min((r for r in level if cost in r.costs), key=lambda r: r.costs[cost], default=None)

    @property
    def verdict(self) -> list[str]:
        found = {word: row for cost, word in _PRICES.items() if (row := self.cheapest(cost))}
        if not (found and self.best):
            return []
        best, label = self.best, measure_label(self.lead)
        sentences = [f"“{best.name}” has the best {label}: {best.values[self.lead].value:.4f}."]
        for row in dict.fromkeys(found.values()):
            words = [word for word in found if found[word] is row]
            sentence = f"In {' and in '.join(words)}, the cheapest that is shown to be within "
            sentence += f"{100 * self.tolerance:g}% of that is "
            if row is best or row.from_best is None:
                sentences.append(f"{sentence}itself.")
                continue
            known = [cost for cost in _PRICES if cost in row.costs and best.costs.get(cost)]
            shares = [f"{row.costs[c] / best.costs[c]:.0%} of its {_PRICES[c]}" for c in known]
            gap = "{:+.4f} ({:+.4f} to {:+.4f})".format(*row.from_best).replace("-", "−")
            price = f", for {' and '.join(shares)}" * bool(shares)
            sentences.append(f"{sentence}“{row.name}”: {gap}{price}.")
        return sentences


def compare(plan: Plan, finished: Finished) -> Comparison:
    """A row for each baseline and variant."""
    variants = [_of_variant(plan, variant, finished) for variant in plan.variants]
    rows = [*_of_baselines(plan, finished), *variants]
    reference = next(row for row in variants if row.name == plan.study.reference)
    for row in rows:
        _fill(row, reference)
    found = dict.fromkeys(name for row in reversed(rows) for name in row.values)
    names = sorted(found, key=lambda name: name == MEDIAN_RANK)
    lead = next((name for name in (*plan.study.measures, *_USUAL_LEADS) if name in names), "")
    measured = [row for row in variants if lead in row.values]
    best = max(measured, key=lambda row: row.values[lead].value, default=None)
    for row in measured:
        row.from_best = _difference(lead, row, best or row)
    return Comparison(rows, names, lead, best, plan.study.tolerance)


def _of_variant(plan: Plan, variant: Variant, finished: Finished) -> Row:
    """A seed counts if all its folds have results."""
    own = [(run.repeat, result) for run, result in finished if run.variant.name == variant.name]
    sound = [(seed, result) for seed, result in own if not result.diverged]
    seeds, planned = [seed for seed, _ in sound], plan.seeds * (plan.folds or 1)
    whole = [pair for pair in sound if seeds.count(pair[0]) == (plan.folds or 1)]
    lost = {"diverged": len(own) - len(sound), "pending": planned - len(own)}
    rates = [rate for (name, _), rate in plan.rates.items() if name == variant.name]
    return Row(
        variant.name,
        _stacked([(seed, result.by_owner) for seed, result in whole]),
        status=", ".join(f"{n} of {planned} runs {what}" for what, n in lost.items() if n),
        rate=statistics.median_low(rates) if rates else None,
        results=[result for _, result in whole],
    )


def _of_baselines(plan: Plan, finished: Finished) -> list[Row]:
    folds = [result.baselines for _, result in finished if result.baselines]
    if len(folds) < (plan.folds or 1):
        return []
    names = [name for name in folds[0] if all(name in fold for fold in folds)]
    return [Row(n, _stacked([(0, fold[n]) for fold in folds]), is_baseline=True) for n in names]


def _stacked(parts: list[tuple[int, dict]]) -> pl.DataFrame:
    frames = [pl.DataFrame(columns).with_columns(seed=seed) for seed, columns in parts]
    return pl.concat(frames, how="vertical_relaxed") if frames else pl.DataFrame()


def _fill(row: Row, reference: Row) -> None:
    for name in row.table.drop("owner", "seed", strict=False).columns:
        values = _by_owner(row, name).drop("owner").to_numpy()
        if not len(values):  # cAUC, where no brand has a competitor
            continue
        row.values[name] = estimate(name, values)
        if row.seeds > 1:
            row.seed_spreads[name] = float(by_seed(name, values).std(ddof=1))
        if row is not reference and (difference := _difference(name, row, reference)):
            row.differences[name] = difference


def _difference(name: str, row: Row, other: Row) -> Estimate | None:
    """Owner by owner, and seed by seed too if the two share their models."""
    if name not in other.table:
        return None
    ours, theirs = _by_owner(row, name), _by_owner(other, name)
    ours, theirs = (
        a.join(b, "owner", "semi").sort("owner") for a, b in ((ours, theirs), (theirs, ours))
    )
    if ours.is_empty():
        return None
    same_runs = row.logs == other.logs and ours.columns == theirs.columns
    found = estimate(
        name, ours.drop("owner").to_numpy(), theirs.drop("owner").to_numpy(), same_runs
    )
    is_repeated = all(each.seeds > 1 for each in (row, other) if not each.is_baseline)
    return found._replace(has_seeds=found.has_seeds and is_repeated)


def _by_owner(row: Row, name: str) -> pl.DataFrame:
    """With a column for each seed."""
    return row.table.pivot("seed", index="owner", values=name).drop_nulls().sort("owner")
