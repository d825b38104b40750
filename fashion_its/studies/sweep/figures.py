"""The figures of a study's report."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from fashion_its.configs.loading import flatten
from fashion_its.reports import plots
from fashion_its.reports.plots import Line, Panel
from fashion_its.reports.rendering import measure_label
from fashion_its.studies.sweep.budgets import EQUAL_FLOPS, EQUAL_STEPS, twin_name
from fashion_its.studies.sweep.comparison import Comparison, Row
from fashion_its.studies.sweep.intervals import Estimate
from fashion_its.studies.sweep.measuring import training_seconds
from fashion_its.studies.sweep.plan import Plan
from fashion_its.studies.sweep.results import Finished

_NEGATIVES = "train.negatives"
_COSTS = {"GFLOP": "GFLOP of training", "seconds": "seconds of training"}
_SPEEDS = {"steps/s": "Steps a second", "posts/s": "Posts a second", "peak MB": "Peak MB a device"}


class Figure(NamedTuple):
    title: str
    caption: str
    source: str


@dataclasses.dataclass(frozen=True)
class Figures:
    plan: Plan
    comparison: Comparison
    finished: Finished

    def all(self) -> list[Figure]:
        if not self._variants:
            return []
        first = self.against_costs() if self.plan.study.costs else self._against_setting()
        rest = (self._differences, self._against_cutoff, self._speed, self._convergence, self._maps)
        return [figure for figure in (first, *(draw() for draw in rest)) if figure]

    @property
    def _variants(self) -> list[Row]:
        return [row for row in self.comparison.rows if row.results]

    @property
    def _main(self) -> list[str]:
        """The three measures that figures have room for."""
        names = self.comparison.names
        usual = [name for name in names if "recall" in name or name in ("auc", "cauc", "ndcg@10")]
        return list(dict.fromkeys([*self.plan.study.measures, *usual]))[:3]

    @property
    def _budgets(self) -> dict[str, list[Row]]:
        """The rows of each line. The reference lies on both."""
        rows, study = self._variants, self.plan.study
        if not study.equal_compute:
            return {"": rows}
        twins = [row for row in rows if row.name in map(twin_name, study.variants)]
        return {
            EQUAL_STEPS: [row for row in rows if row not in twins],
            EQUAL_FLOPS: [row for row in rows if row in twins or row.name == study.reference],
        }

    def _position(self, row: Row) -> float:
        """Its value of the varied setting; for negatives, how many really counted."""
        key = self.plan.study.against
        config = next(variant.config for variant in self.plan.variants if variant.name == row.name)
        return (key == _NEGATIVES and row.costs.get("negatives")) or flatten(config)[key]

    def _by_setting(self, name: str) -> Panel:
        lines = [
            _line(budget, [self._position(row) for row in rows], [row.values[name] for row in rows])
            for budget, rows in self._budgets.items()
        ]
        key = self.plan.study.against
        label = "negatives that counted" if key == _NEGATIVES and self.plan.study.costs else key
        return Panel(measure_label(name), label, lines, self._levels(name))

    def _levels(self, name: str) -> dict[str, float]:
        rows = self.comparison.rows
        return {r.name: r.values[name].value for r in rows if r.is_baseline and name in r.values}

    def against_costs(self) -> Figure | None:
        lead, against = self.comparison.lead, self.plan.study.against
        groups = self._budgets if against else {row.name: [row] for row in self._variants}
        panels = [self._by_setting(lead)] if against else []
        for cost, label in _COSTS.items():
            lines, left = [], [row for row in self._variants if cost in row.costs]
            for name, group in groups.items():
                rows, left = [r for r in left if r in group], [r for r in left if r not in group]
                line = _line(name, [r.costs[cost] for r in rows], [r.values[lead] for r in rows])
                labels = [_rounded(self._position(row)) if against else "" for row in rows]
                lines += [line._replace(labels=labels)] * bool(rows)
            cheapest = self.comparison.cheapest(cost)
            ring = (cheapest.costs[cost], cheapest.values[lead].value) if cheapest else None
            panels += [Panel(measure_label(lead), label, lines, self._levels(lead), ring)] * bool(
                lines
            )
        caption = (
            "With 95% intervals. A ring marks the cheapest that is level with the best, and dashed "
            "lines are the untrained baselines."
        )
        return Figure("What the compute buys", caption, plots.lines(panels)) if panels else None

    def _against_setting(self) -> Figure | None:
        if not (key := self.plan.study.against):
            return None
        panels = [self._by_setting(name) for name in self._main]
        return Figure(f"Against {key}", "With 95% intervals.", plots.lines(panels))

    def _differences(self) -> Figure | None:
        compared = [row for row in self.comparison.rows if row.differences]
        if self.plan.study.costs:  # Its baselines are drawn already, and would dwarf the rest.
            compared = [row for row in compared if not row.is_baseline]
        if not compared:
            return None
        columns = {}
        for name in self._main:
            found = [row.differences.get(name, Estimate(np.nan)) for row in compared]
            columns[measure_label(name)] = np.array([(*x[:3], x.sign) for x in found], float)
        return Figure(
            f"Differences from “{self.plan.study.reference}”",
            "Each owner is compared with itself. A grey one is not shown to differ.",
            plots.differences([row.name for row in compared], columns),
        )

    def _against_cutoff(self) -> Figure | None:
        if not self.plan.study.cutoffs:
            return None
        cutoffs = {n: int(n.partition("@")[2]) for n in self.comparison.names if "ndcg" in n}
        lines = [
            _line(row.name, list(cutoffs.values()), [row.values[name] for name in cutoffs])
            for row in self._variants
        ]
        source = plots.lines([Panel("NDCG", "cut-off", lines)])
        return Figure("NDCG by cut-off", "With 95% intervals.", source)

    def _speed(self) -> Figure | None:
        rows = [
            row for row in next(iter(self._budgets.values())) if _SPEEDS.keys() <= row.costs.keys()
        ]
        if not (self.plan.study.against and rows):
            return None
        x = [self._position(row) for row in rows]
        panels = [
            Panel(
                title, self.plan.study.against, [_line("", x, [Estimate(r.costs[n]) for r in rows])]
            )
            for n, title in _SPEEDS.items()
        ]
        return Figure("Speed and memory", "Medians over the runs.", plots.lines(panels))

    def _convergence(self) -> Figure | None:
        rows = next(iter(self._budgets.values()))
        logged = {key for row in rows for entry in row.results[0].log for key in entry}
        names = [
            n
            for n in (self.comparison.lead, *self.comparison.names[::-1])
            if f"validation/{n}" in logged
        ]
        panels = []
        for name in names[:1]:
            key, title = f"validation/{name}", f"Validation {measure_label(name)}"
            panels.append(Panel(title, "step", _curves(rows, key)))
            if self.plan.study.costs:
                panels.append(Panel(title, _COSTS["seconds"], _curves(rows, key, timed=True)))
        panels.append(Panel("Training loss", "step", _curves(rows, "loss")))
        if not (panels := [panel for panel in panels if panel.lines]):
            return None
        caption = (
            "Means over the runs, with their range shaded. Each run is tested with its best "
            "validation weights. Losses of different objectives are not comparable."
        )
        return Figure("Convergence", caption, plots.lines(panels))

    def _maps(self) -> Figure | None:
        maps = {run.variant.name: result.map for run, result in self.finished if result.map}
        if not maps:
            return None
        caption = "t-SNE of encoded test posts, from the first run. Each colour is one owner."
        return Figure("Embedding", caption, plots.maps(maps))


def _rounded(value: float) -> str:
    value = float(f"{value:.2g}")
    return f"{value / 1000:,g}k" if value >= 1000 else f"{value:g}"


def _line(name: str, x: list[Any], estimates: list[Estimate]) -> Line:
    values = np.array([each[:3] for each in estimates], float).reshape(-1, 3)
    return Line(name, np.array(x, float), *values.T)


def _curves(rows: list[Row], key: str, timed: bool = False) -> list[Line]:
    lines, drawn = [], []
    for row in rows:
        logs = row.logs
        if not all(logs):
            continue
        curves = [
            [
                (seconds if timed else entry["step"], entry[key])
                for entry, seconds in zip(log, training_seconds(log), strict=True)
                if key in entry
            ]
            for log in logs
        ]
        length = min(map(len, curves))  # Runs stop at different steps.
        if length and logs not in drawn:  # Variants that share a model have one curve.
            x, y = np.array([curve[:length] for curve in curves]).T
            shared = sum(logs == other.logs for other in rows) > 1
            name = f"{row.name} and others" if shared else row.name
            lines.append(Line(name, x.mean(axis=1), y.mean(axis=1), y.min(axis=1), y.max(axis=1)))
            drawn.append(logs)
    return lines
