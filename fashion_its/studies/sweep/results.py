"""A study's folder: what it was begun with, and one small file for each finished run."""

import dataclasses
import json
from typing import Any

from fashion_its.configs.loading import all_presets, presets_of
from fashion_its.errors import InputError
from fashion_its.storage import files
from fashion_its.studies.sweep.definition import Study, built_in_studies
from fashion_its.studies.sweep.plan import Plan, Run

FORMAT_VERSION = 2
REPORT, SUMMARY, RUNS = "report.html", "results.csv", "runs.csv"
_MOST_DIFFERENCES = 8

Columns = dict[str, list[Any]]  # a table with a row for each owner


@dataclasses.dataclass
class Result:
    diverged: str = ""  # the message, if it did
    by_owner: Columns = dataclasses.field(default_factory=dict)
    baselines: dict[str, Columns] = dataclasses.field(default_factory=dict)
    log: list[dict[str, float]] = dataclasses.field(default_factory=list)
    costs: dict[str, float] = dataclasses.field(default_factory=dict)
    map: Columns = dataclasses.field(default_factory=dict)  # owner, x and y of some test posts
    model: str = ""  # its workdir, within the study's folder
    machine: dict[str, str] = dataclasses.field(default_factory=dict)  # devices and versions


Finished = list[tuple[Run, Result]]


class StudyFolder:
    def __init__(self, location: files.Location) -> None:
        self.path = files.locate(location)
        self.manifest = self._read_manifest()

    def _read_manifest(self) -> dict[str, Any]:
        if not (self.path.is_dir() and (self.path / "study.json").exists()):
            return {"begun_under": FORMAT_VERSION, "presets": all_presets(), "variants": {}}
        stored = files.read_manifest(self.path / "study.json", FORMAT_VERSION)
        with presets_of(stored):
            return {"begun_under": 1, "presets": all_presets()} | stored

    def begin(self, plan: Plan, name: str, definition: Study) -> None:
        """Records the plan. Seeds, variants and measures may join; nothing else may change."""
        whole = {"--folds": plan.folds, "cutoffs": plan.study.cutoffs, "costs": plan.study.costs}
        now = json.loads(json.dumps({v.name: whole | v.settings for v in plan.variants}))
        if before := self._read_manifest()["variants"]:
            if differences := _differences(before, now):
                raise InputError(
                    f"{self.path} holds a different study. Use another --workdir, or undo this:\n  "
                    + "\n  ".join(differences[:_MOST_DIFFERENCES])
                )
        else:
            self._require_free()
        self.path.mkdir(parents=True, exist_ok=True)
        latest: dict[str, Any] = {"format_version": FORMAT_VERSION, "variants": before | now}
        latest["built_in"] = self.manifest.get("built_in", {})
        if name in built_in_studies():
            latest["built_in"] |= {name: vars(definition)}
        files.write_json(self.path / "study.json", self.manifest | latest)
        (self.path / "results").mkdir(exist_ok=True)

    def _require_free(self) -> None:
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"{self.path} is a file; give a folder as --workdir.")
        for name in (REPORT, SUMMARY, RUNS):
            if (self.path / name).exists():
                raise InputError(f"A study would overwrite {self.path / name}; use another folder.")

    def has(self, run: Run) -> bool:
        return self._result(run).exists()

    def write(self, run: Run, result: Result) -> None:
        files.write_text(self._result(run), json.dumps(vars(result)))

    def finished(self, runs: list[Run]) -> Finished:
        return [(run, self._read(run)) for run in runs if self.has(run)]

    def _read(self, run: Run) -> Result:
        path = self._result(run)
        try:
            return Result(**json.loads(path.read_bytes()))
        except (ValueError, TypeError) as error:
            raise InputError(f"{path} is damaged; delete it, and its run is repeated.") from error

    def _result(self, run: Run) -> Any:
        # Named by its settings and data, so that even jobs that start together cannot mix results.
        return self.path / "results" / f"{run.key}.json"


def _differences(before: dict[str, dict], now: dict[str, dict]) -> list[str]:
    common = [name for name in now if name in before]
    if not common:
        return [f"variants: {', '.join(before)} there, {', '.join(now)} now"]
    found = {
        key: f"{key} of “{name}”: {before[name].get(key)!r} there, {value!r} now"
        for name in reversed(common)
        for key, value in now[name].items()
        if before[name].get(key) != value
    }
    if "data" in found:
        found["data"] = "data: the posts or their features are not the same"
    return list(found.values())
