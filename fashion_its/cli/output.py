"""Results as text."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl

_WIDEST_TITLE = 60
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def text_table(rows: Sequence[Mapping[str, Any]]) -> str:
    """Aligned columns, with numbers on the right."""
    names = list(dict.fromkeys(name for row in rows for name in row))
    columns = []
    for name in names:
        cells = [_cell(name), *(_cell(row.get(name)) for row in rows)]
        numeric = any(isinstance(row.get(name), int | float) for row in rows)
        width = max(map(len, cells))
        columns.append([cell.rjust(width) if numeric else cell.ljust(width) for cell in cells])
    return "\n".join("  ".join(cells).rstrip() for cells in zip(*columns, strict=True))


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3f}"
    # A caption must not be able to move the terminal's cursor.
    return "" if value is None else _CONTROL.sub(" ", str(value))


def render(table: pl.DataFrame, form: str) -> str:
    if form == "json":
        return table.write_json()
    if form == "csv":
        from fashion_its.reports.spreadsheets import as_csv

        return as_csv(table).removesuffix("\n")
    shown = table.drop("image", strict=False).with_columns(
        pl.col("^title$").str.head(_WIDEST_TITLE),
        pl.col(pl.Float64).exclude("score").cast(pl.String),
    )
    return text_table(shown.to_dicts()) or "Nothing is left to recommend."


def as_json(value: object) -> str:
    return json.dumps(value, indent=2)


def evaluation_report(result: dict[str, Any]) -> str:
    names = [name for name in (*result["interval"], "medr", "coverage") if name in result]
    rows = [{"method": "model"} | {name: result[name] for name in names}]
    spans = {n: f"{span[0]:.3f}-{span[1]:.3f}" for n, span in result["interval"].items() if span}
    rows.append({"method": "  95% over owners"} | spans)
    rows += [{"method": name} | values for name, values in result["baselines"].items()]
    return "\n".join([text_table(rows), "", *_notes(result)])


def _notes(result: dict[str, Any]) -> list[str]:
    if result["protocol"] == "items":
        lines = (
            "{owners:,} owners sought {targets:,} items among {pool:,}.",
            "Left out: {targets_in_history:,} targets in their owner's history, "
            "{targets_not_in_catalogue:,} not in the catalogue, and {owners_without_history:,} "
            "owners with no history.",
        )
        return [line.format(**result) for line in lines]
    owners, posts = result["left_out"]["owners"], result["left_out"]["posts"]
    if result["protocol"] == "brands":
        notes = [
            f"{result['owners']} brands ranked {result['pool']:,} posts ({result['conventions']} "
            f"conventions); {result['brands_not_evaluated']} more brands were not evaluated.",
            f"Left out: {posts:,} test posts that were trained on, and {owners:,} brands that the "
            "model has no vector for.",
        ]
    else:
        sizes = "{min} to {max} posts (mean {mean:.1f})".format(**result["set_size"])
        notes = [
            f"{result['owners']} owners sought their latest post among {result['pool']:,}, in "
            f"{result['draws']} draws of {sizes}.",
            f"Targets that are empty: {result['empty_targets']}; that repeat a history post: "
            f"{result['repeated_targets']}. Owners with no history: "
            f"{result['owners_without_history']}.",
            f"Left out as seen in training: {owners:,} owners, {posts:,} posts.",
        ]
    return notes
