"""A study's results as tables: to print, and for spreadsheets."""

from typing import Any

import polars as pl

from fashion_its.ranking.protocols import summarise
from fashion_its.studies.sweep.comparison import Estimate, Row, measure_names
from fashion_its.studies.sweep.results import Finished


def brief_table(rows: list[Row], reference: str) -> pl.DataFrame:
    """Each measure, and the paired difference in the one that the report plots."""
    names = measure_names(rows)
    lead = lead_measure(names)

    def record(row: Row) -> dict[str, Any]:
        values = {name: row.values[name].value if name in row.values else None for name in names}
        change = row.differences.get(lead)
        paired = change and f"{change.value:+.3f}"
        if change and change.low is not None:
            paired = f"{paired} [{change.low:+.3f}, {change.high:+.3f}]"
        rest = {f"{lead} less {reference}": paired} | row.costs | {"status": row.status or None}
        return {"variant": row.name} | values | rest

    table = _frame([record(row) for row in rows])
    return table.select(column.name for column in table if column.is_not_null().any())


def lead_measure(names: list[str]) -> str:
    """What the papers' own curves show."""
    return next(name for name in ("recall@25", "recall@20", "ndcg@10") if name in names)


def full_table(rows: list[Row]) -> pl.DataFrame:
    names = measure_names(rows)

    def record(row: Row) -> dict[str, Any]:
        cells: dict[str, Any] = {"variant": row.name, "status": row.status or None}
        cells |= {"seeds": row.seeds, "owners": row.owners}
        for name in names:
            cells |= _cells(name, row.values.get(name))
            cells |= _cells(f"{name} difference", row.differences.get(name))
            cells[f"{name} seed sd"] = row.seed_spreads.get(name)
        return cells | row.costs

    return _frame([record(row) for row in rows])


def runs_table(finished: Finished) -> pl.DataFrame:
    return _frame(
        [
            {"variant": run.variant.name, "seed": run.seed, "fold": run.fold}
            | {"diverged": result.diverged or None}
            | (summarise(pl.DataFrame(result.by_owner)) if result.by_owner else {})
            | result.costs
            for run, result in finished
        ]
    )


def _cells(name: str, estimate: Estimate | None) -> dict[str, float | None]:
    return dict(zip((name, f"{name} low", f"{name} high"), estimate or [None] * 3, strict=True))


def _frame(records: list[dict[str, Any]]) -> pl.DataFrame:
    return pl.DataFrame(records, infer_schema_length=None)
