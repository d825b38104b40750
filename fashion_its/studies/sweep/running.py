"""Running a study, or one job's share of it."""

import dataclasses
import functools
import logging
import re
import shlex
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import polars as pl

from fashion_its.configs.loading import presets_of
from fashion_its.errors import InputError
from fashion_its.reports.spreadsheets import as_csv
from fashion_its.runtime import hosts
from fashion_its.storage import files
from fashion_its.studies.sweep import results, tables, tuning
from fashion_its.studies.sweep.comparison import Comparison, compare
from fashion_its.studies.sweep.definition import load_study, with_measures
from fashion_its.studies.sweep.measuring import measure
from fashion_its.studies.sweep.plan import Plan, Run, make_plan
from fashion_its.studies.sweep.report import report_page
from fashion_its.studies.sweep.results import Finished, StudyFolder
from fashion_its.studies.sweep.trainings import Trainings
from fashion_its.studies.sweep.variants import Variant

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
    targets: files.Location = "",
    measures: str = "",
) -> pl.DataFrame:
    """Runs what `workdir` lacks, and gives a row for each variant (docs/studies.md)."""
    share, folder, overrides = _share(job), StudyFolder(workdir), overrides or {}
    definition = load_study(str(study), folder.manifest)
    with presets_of(folder.manifest):
        choices = (str(data), config, overrides, seeds, folds, folder.manifest)
        plan = make_plan(with_measures(definition, measures), *choices, str(items), str(targets))
    hosts.on_first(lambda: folder.begin(plan, str(study), definition))
    for note in plan.notes:
        _log.warning(note)

    worker = _Worker(plan, folder, Trainings(folder.path, plan, folder.manifest["begun_under"]))
    if plan.study.rates:
        for variants in _grouped(plan.variants, lambda v: plan.runs_of(v.at_rate(1))[0].lineage)[
            share
        ]:
            worker.tune_and_run(variants)
    else:
        for runs in _grouped(plan.runs, lambda run: run.lineage)[share]:
            worker.run(runs)

    # Each job looks only after it has written its own results, so the last one sees them all.
    plan = tuning.tuned(plan, folder, plan.variants)
    finished = folder.finished(plan.runs)
    comparison = compare(plan, finished)
    flags = {"study": study, "data": data, "items": items, "targets": targets, "workdir": workdir}
    flags |= {"config": config, "seeds": str(seeds), "folds": str(folds), "measures": measures}
    words = [f"--{name}={value}" for name, value in flags.items() if value]
    words += [f"--config.{key}={value}" for key, value in overrides.items()]
    command = shlex.join(["fashion-its", "sweep", *words])
    hosts.on_first(lambda: _publish(folder, plan, finished, comparison, command))
    return tables.brief_table(comparison, plan.study.reference)


def _share(job: str) -> slice:
    """Runs are dealt in turn, which gives each job some of the slow variants."""
    parts = re.fullmatch(r"\s*(\d+)\s*/\s*(\d+)\s*", job)
    if not parts or not 1 <= int(parts[1]) <= int(parts[2]):
        raise InputError(f"--job is {job!r}; write it like 2/8, counting from 1.")
    return slice(int(parts[1]) - 1, None, int(parts[2]))


def _grouped[T](members: Iterable[T], key: Callable[[T], str]) -> list[list[T]]:
    groups: dict[str, list[T]] = {}
    for member in members:
        groups.setdefault(key(member), []).append(member)
    return list(groups.values())


@dataclasses.dataclass(frozen=True)
class _Worker:
    plan: Plan
    folder: StudyFolder
    trainings: Trainings

    def run(self, runs: list[Run]) -> None:
        self._complete(runs)
        self._finish(runs, kept=runs)

    def tune_and_run(self, variants: list[Variant]) -> None:
        plan = self.plan
        trials = [run for variant in variants for run in tuning.trials(plan, variant)]
        self._complete(trials)
        plan = tuning.tuned(plan, self.folder, variants)
        runs = [run for variant in variants for run in plan.runs_of(variant)]
        self._complete(runs)
        self._finish(trials + runs, kept=runs)

    def _complete(self, runs: list[Run]) -> None:
        """Shorter ones first, so that longer ones can go on from them."""
        runs = sorted(runs, key=lambda run: run.training.train.steps or 0)
        for sharing in _grouped(runs, lambda run: run.training_key):
            if missing := [run for run in sharing if not hosts.gather(self.folder.has(run))[0]]:
                self._measure(missing)

    def _measure(self, runs: list[Run]) -> None:
        first, names = runs[0], ", ".join(run.variant.name for run in runs)
        number = [variant.name for variant in self.plan.variants].index(first.variant.name) + 1
        details = f"seed {first.seed}" + f", fold {first.fold + 1}" * bool(first.folds)
        details += f", rate {first.training.train.learning_rate:g}" * bool(self.plan.study.rates)
        _log.info("Variant %d of %d: %s; %s.", number, len(self.plan.variants), names, details)
        try:
            for run, result in measure(runs, self.plan, self.trainings):
                if result.diverged:
                    _log.warning("“%s” diverged: %s.", run.variant.name, result.diverged)
                hosts.on_first(functools.partial(self.folder.write, run, result))
        except InputError as error:
            raise InputError(f"Variant {first.variant.name!r}: {error}") from error

    def _finish(self, runs: list[Run], kept: list[Run]) -> None:
        keys = {run.training_key for run in kept}
        for run, *_ in _grouped(runs, lambda run: run.training_key):
            hosts.on_first(functools.partial(self.trainings.finish, run, run.training_key in keys))


def _publish(
    folder: StudyFolder, plan: Plan, finished: Finished, comparison: Comparison, command: str
) -> None:
    if pending := len(plan.runs) - len(finished):
        _log.info("Other jobs have %d runs left; the last to finish writes the report.", pending)
        return
    files.write_text(folder.path / results.SUMMARY, as_csv(tables.full_table(comparison)))
    files.write_text(folder.path / results.RUNS, as_csv(tables.runs_table(finished)))
    files.write_text(folder.path / results.REPORT, report_page(plan, finished, comparison, command))
    for sentence in comparison.verdict:
        _log.info(sentence)
    _log.info("The report is %s.", folder.path / results.REPORT)
