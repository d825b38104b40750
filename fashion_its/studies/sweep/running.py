"""Running a study, or one job's share of it."""

import contextlib
import functools
import logging
import re
from collections.abc import Mapping
from typing import Any

import polars as pl

from fashion_its.configs.loading import presets_of
from fashion_its.errors import InputError
from fashion_its.reports.spreadsheets import as_csv
from fashion_its.runtime import hosts
from fashion_its.storage import files
from fashion_its.studies.sweep import results, tables
from fashion_its.studies.sweep.comparison import Row, compare
from fashion_its.studies.sweep.definition import load_study
from fashion_its.studies.sweep.measuring import measure
from fashion_its.studies.sweep.plan import Plan, Run, make_plan
from fashion_its.studies.sweep.report import report_page
from fashion_its.studies.sweep.results import Finished, StudyFolder

_log = logging.getLogger(__name__)


def run_study(
    study: str,
    data: files.Location,
    workdir: files.Location,
    config: str = "",
    overrides: Mapping[str, Any] | None = None,
    seeds: int = 3,
    folds: int = -1,
    job: str = "1/1",
    items: files.Location = "",
) -> pl.DataFrame:
    """Runs what `workdir` lacks, and gives a row for each variant (docs/studies.md)."""
    share = _share(job)
    definition, folder = load_study(str(study)), StudyFolder(workdir)
    with presets_of(folder.manifest):
        choices = (str(data), config, overrides or {}, seeds, folds)
        plan = make_plan(definition, *choices, folder.manifest, str(items))
    hosts.on_first(lambda: folder.begin(plan))
    for note in plan.notes:
        _log.warning(note)

    trainings: dict[str, list[Run]] = {}
    for run in plan.runs:
        trainings.setdefault(run.training_key, []).append(run)
    mine = list(trainings.values())[share]
    for number, runs in enumerate(mine, 1):
        if missing := [run for run in runs if not hosts.gather(folder.has(run))[0]]:
            fold = f", fold {runs[0].fold + 1} of {plan.folds}" * bool(plan.folds)
            names = ", ".join(run.variant.name for run in missing)
            _log.info("Run %d of %d: %s; seed %d%s.", number, len(mine), names, runs[0].seed, fold)
            _complete(missing, plan.data, folder)
        hosts.on_first(functools.partial(_discard, folder.workdir(runs[0])))

    # Each job looks only after it has written its own results, so the last one sees them all.
    finished = folder.finished(plan.runs)
    rows = compare(plan, finished)
    hosts.on_first(lambda: _publish(folder, plan, finished, rows))
    return tables.brief_table(rows, plan.study.reference)


def _share(job: str) -> slice:
    """Runs are dealt in turn, which gives each job some of the slow variants."""
    parts = re.fullmatch(r"\s*(\d+)\s*/\s*(\d+)\s*", job)
    if not parts or not 1 <= int(parts[1]) <= int(parts[2]):
        raise InputError(f"--job is {job!r}; write it like 2/8, counting from 1.")
    return slice(int(parts[1]) - 1, None, int(parts[2]))


def _complete(runs: list[Run], data: str, folder: StudyFolder) -> None:
    try:
        for run, result in measure(
            runs, data, folder.workdir(runs[0]), folder.manifest["begun_under"]
        ):
            if result.diverged:
                _log.warning("“%s” diverged: %s.", run.variant.name, result.diverged)
            hosts.on_first(functools.partial(folder.write, run, result))
    except InputError as error:
        raise InputError(f"Variant {runs[0].variant.name!r}: {error}") from error


def _discard(workdir: Any) -> None:
    """Dozens of checkpoints would fill a disk, and the results hold all that a report needs."""
    with contextlib.suppress(FileNotFoundError):
        workdir.rmtree()


def _publish(folder: StudyFolder, plan: Plan, finished: Finished, rows: list[Row]) -> None:
    if pending := len(plan.runs) - len(finished):
        _log.info("Other jobs have %d runs left; the last to finish writes the report.", pending)
        return
    files.write_text(folder.path / results.SUMMARY, as_csv(tables.full_table(rows)))
    files.write_text(folder.path / results.RUNS, as_csv(tables.runs_table(finished)))
    files.write_text(folder.path / results.REPORT, report_page(plan, finished, rows))
    _log.info("The report is %s.", folder.path / results.REPORT)
