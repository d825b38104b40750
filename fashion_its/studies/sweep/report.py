"""A study's report: which tables and figures it has."""

from typing import Any, NamedTuple

import numpy as np

from fashion_its.configs.loading import flatten
from fashion_its.reports import plots
from fashion_its.reports.plots import Line, Panel
from fashion_its.reports.rendering import measure_label, render
from fashion_its.studies.sweep.comparison import MEDIAN_RANK, Estimate, Row, measure_names
from fashion_its.studies.sweep.measuring import training_seconds
from fashion_its.studies.sweep.plan import Plan
from fashion_its.studies.sweep.results import Finished
from fashion_its.studies.sweep.tables import lead_measure

_NEGATIVES = "train.negatives"


class Figure(NamedTuple):
    title: str
    caption: str
    source: str


def report_page(plan: Plan, finished: Finished, rows: list[Row]) -> str:
    names = measure_names(rows)
    variants = [row for row in rows if row.results]
    figures = [
        _differences(plan, rows, names),
        _against_setting(plan, variants, names),
        _against_cutoff(plan, variants, names),
        _costs(plan, variants),
        _convergence(plan, variants, lead_measure(names)),
        _maps(finished),
    ]
    diverged = [
        f"“{run.variant.name}” diverged with seed {run.seed}: {result.diverged}."
        for run, result in finished
        if result.diverged
    ]
    settings = {variant.name: variant.settings for variant in plan.variants}
    base = settings[plan.study.reference]
    return render(
        "report.html",
        plan=plan,
        rows=rows,
        names=names,
        best={name: _best(rows, name) for name in names},
        costs=list(dict.fromkeys(name for row in rows for name in row.costs)),
        figures=[figure for figure in figures if figure],
        notes=list(dict.fromkeys(plan.notes + diverged)),
        base=base,
        changes={
            name: {key: value for key, value in own.items() if value != base[key]}
            for name, own in settings.items()
        },
    )


def _best(rows: list[Row], name: str) -> float:
    values = [row.values[name].value for row in rows if name in row.values]
    return min(values) if name == MEDIAN_RANK else max(values)


def _main(names: list[str]) -> list[str]:
    """The three measures that figures have room for."""
    return [name for name in names if "recall" in name or name in ("auc", "cauc", "ndcg@10")][:3]


def _line(name: str, x: list[Any], estimates: list[Estimate]) -> Line:
    return Line(name, np.array(x, float), *np.array(estimates, float).reshape(-1, 3).T)


def _differences(plan: Plan, rows: list[Row], names: list[str]) -> Figure | None:
    compared = [row for row in rows if row.differences]
    if not compared:
        return None
    columns = {
        measure_label(name): np.array(
            [row.differences.get(name, (None,) * 3) for row in compared], float
        )
        for name in _main(names)
    }
    return Figure(
        f"Differences from “{plan.study.reference}”",
        "Each owner is compared with itself. A grey interval includes zero.",
        plots.differences([row.name for row in compared], columns),
    )


def _positions(plan: Plan, rows: list[Row]) -> list[float]:
    """Each row's value of the varied setting; for negatives, how many really counted."""
    key = plan.study.against
    configured = {variant.name: flatten(variant.config)[key] for variant in plan.variants}
    counted = {row.name: row.costs.get("negatives") for row in rows if key == _NEGATIVES}
    return [counted.get(row.name) or configured[row.name] for row in rows]


def _against_setting(plan: Plan, rows: list[Row], names: list[str]) -> Figure | None:
    if not (plan.study.against and rows):
        return None
    key, x = plan.study.against, _positions(plan, rows)
    panels = [
        Panel(measure_label(name), key, [_line("", x, [row.values[name] for row in rows])])
        for name in _main(names)
    ]
    return Figure(f"Against {key}", "On the test owners, with 95% intervals.", plots.lines(panels))


def _against_cutoff(plan: Plan, rows: list[Row], names: list[str]) -> Figure | None:
    if not (plan.study.cutoffs and rows):
        return None
    cutoffs = {name: int(name.partition("@")[2]) for name in names if name.startswith("ndcg")}
    lines = [
        _line(row.name, list(cutoffs.values()), [row.values[name] for name in cutoffs])
        for row in rows
    ]
    source = plots.lines([Panel("NDCG", "cut-off", lines)])
    return Figure("NDCG by cut-off", "On the test posts, with 95% intervals over brands.", source)


def _costs(plan: Plan, rows: list[Row]) -> Figure | None:
    rows = [row for row in rows if row.costs]
    if not (plan.study.against and rows):
        return None
    x = _positions(plan, rows)
    panels = [
        Panel(title, plan.study.against, [_line("", x, [Estimate(r.costs[name]) for r in rows])])
        for name, title in {
            "posts/s": "Posts a second",
            "seconds": "Seconds of training",
            "peak MB": "Peak memory of a step, MB a device",
        }.items()
    ]
    return Figure("Cost", "Medians over the runs, without compiling.", plots.lines(panels))


def _convergence(plan: Plan, rows: list[Row], lead: str) -> Figure | None:
    validation, title = f"validation/{lead}", f"Validation {measure_label(lead)}"
    panels = [Panel(title, "step", _curves(rows, validation))]
    if plan.study.costs:
        panels.append(Panel(title, "seconds of training", _curves(rows, validation, timed=True)))
    panels.append(Panel("Training loss", "step", _curves(rows, "loss")))
    panels = [panel for panel in panels if panel.lines]
    if not panels:
        return None
    caption = (
        "Means over the runs, with their range shaded. Each run is tested with its best validation "
        "weights. Losses of different objectives are not comparable."
    )
    return Figure("Convergence", caption, plots.lines(panels))


def _curves(rows: list[Row], key: str, timed: bool = False) -> list[Line]:
    lines, drawn = [], []
    for row in rows:
        logs = [result.log for result in row.results]
        curves = [
            [
                (seconds if timed else entry["step"], entry[key])
                for entry, seconds in zip(log, training_seconds(log), strict=True)
                if key in entry
            ]
            for log in logs
        ]
        length = min(map(len, curves))  # Folds' epochs, and so their runs, differ in length.
        if length and logs not in drawn:  # Variants that share a model have one curve.
            x, y = np.array([curve[:length] for curve in curves]).T
            shared = sum(logs == [result.log for result in other.results] for other in rows) > 1
            name = f"{row.name} and others" if shared else row.name
            lines.append(Line(name, x.mean(axis=1), y.mean(axis=1), y.min(axis=1), y.max(axis=1)))
            drawn.append(logs)
    return lines


def _maps(finished: Finished) -> Figure | None:
    maps = {run.variant.name: result.map for run, result in finished if result.map}
    if not maps:
        return None
    caption = "t-SNE of encoded test posts, from the first run. Each colour is one owner."
    return Figure("Embedding", caption, plots.maps(maps))
