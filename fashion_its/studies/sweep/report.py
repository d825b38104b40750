"""A study's report: one page of its verdict, tables, figures and provenance."""

import collections

from fashion_its.reports.rendering import render
from fashion_its.studies.sweep.comparison import Comparison, Row
from fashion_its.studies.sweep.figures import Figures
from fashion_its.studies.sweep.intervals import MEDIAN_RANK
from fashion_its.studies.sweep.plan import Plan
from fashion_its.studies.sweep.results import Finished

_ONE_SEED = "With one seed, the intervals leave out how seeds vary, so no difference is marked."


def report_page(plan: Plan, finished: Finished, comparison: Comparison, command: str) -> str:
    rows = comparison.rows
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
        comparison=comparison,
        rows=rows,
        names=comparison.names,
        best={name: _best(rows, name) for name in comparison.names},
        costs=list(dict.fromkeys(name for row in rows for name in row.costs)),
        figures=Figures(plan, comparison, finished).all(),
        notes=list(dict.fromkeys(plan.notes + diverged + [_ONE_SEED] * (plan.seeds == 1))),
        base=base,
        changes={
            name: {key: value for key, value in own.items() if value != base.get(key)}
            for name, own in settings.items()
        },
        command=command,
        machines=collections.Counter(tuple(result.machine.items()) for _, result in finished),
    )


def _best(rows: list[Row], name: str) -> float:
    values = [row.values[name].value for row in rows if name in row.values]
    return min(values) if name == MEDIAN_RANK else max(values)
