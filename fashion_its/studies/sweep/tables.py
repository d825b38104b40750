"""A study's results as tables: to print, and for spreadsheets."""

from typing import Any

import polars as pl

from fashion_its.ranking.protocols import summarise
from fashion_its.studies.sweep.comparison import Comparison, Row
from fashion_its.studies.sweep.intervals import Estimate
from fashion_its.studies.sweep.results import Finished


def brief_table(comparison: Comparison, reference: str) -> pl.DataFrame:
    """Each measure, and the paired difference in the one that the report plots."""
    names, lead = comparison.names, comparison.lead

    def record(row: Row) -> dict[str, Any]:
        values = {name: row.values[name].value if name in row.values else None for name in names}
        change = row.differences.get(lead)
        paired = change and f"{change.value:+.3f}"
        if change and change.low is not None:
            paired = f"{paired} [{change.low:+.3f}, {change.high:+.3f}]"
        rest = {f"{lead} less {reference}": paired, "rate": row.rate} | row.costs
        rest |= {"status": row.status or None}
        return {"variant": row.name} | values | rest

    table = _frame([record(row) for row in comparison.rows])
    return table.select(column.name for column in table if column.is_not_null().any())


def full_table(comparison: Comparison) -> pl.DataFrame:
    def record(row: Row) -> dict[str, Any]:
        cells: dict[str, Any] = {"variant": row.name, "status": row.status or None}
        cells |= {"seeds": row.seeds, "owners": row.owners}
        for name in comparison.names:
            cells |= _cells(name, row.values.get(name))
            cells |= _cells(f"{name} difference", row.differences.get(name))
            cells[f"{name} seed sd"] = row.seed_spreads.get(name)
        cells |= _cells(f"{comparison.lead} less the best", row.from_best)
        return cells | row.costs | {"learning rate": row.rate, "model": row.model or None}

    return _frame([record(row) for row in comparison.rows])


def runs_table(finished: Finished) -> pl.DataFrame:
    return _frame(
        [
            {"variant": run.variant.name, "seed": run.seed, "fold": run.fold}
            | {"diverged": result.diverged or None}
            | (summarise(pl.DataFrame(result.by_owner)) if result.by_owner else {})
            | result.costs
            | {"model": result.model or None}
            for run, result in finished
        ]
    )


def _cells(name: str, estimate: Estimate | None) -> dict[str, float | None]:
    return dict(
        zip((name, f"{name} low", f"{name} high"), (estimate or [None] * 3)[:3], strict=True)
    )


def _frame(records: list[dict[str, Any]]) -> pl.DataFrame:
    return pl.DataFrame(records, infer_schema_length=None)
