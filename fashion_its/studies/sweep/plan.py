"""What a study has to run on some data: its distinct variants, for each seed and fold."""

import dataclasses
import functools
import itertools
from collections.abc import Mapping
from typing import Any

import polars as pl

from fashion_its.configs import Config, override
from fashion_its.configs.loading import changed, flatten
from fashion_its.configs.settings import Affects, keys_that_affect
from fashion_its.datasets.items import catalogue_options, read_interactions
from fashion_its.errors import InputError
from fashion_its.storage.caches import fingerprint
from fashion_its.store import splits
from fashion_its.studies.sweep import budgets
from fashion_its.studies.sweep.definition import Study
from fashion_its.studies.sweep.variants import Variant, distinct, variant_configs, with_features
from fashion_its.workdir import recipe

SMALL_SET_OWNERS = 150  # Below this, one split has under 30 test owners.
SMALL_SET_FOLDS = 5

Rates = dict[tuple[str, int], float]  # of learning, for a variant's name and a fold


@dataclasses.dataclass(frozen=True)
class Run:
    """One variant with one seed on one fold: the source of one result."""

    variant: Variant
    seed: int
    folds: int
    fold: int
    baselines: bool
    mapped: bool
    cutoffs: tuple[int, ...]
    costs: bool
    asked: tuple[str, ...]  # further measures, and a digest of any targets
    tested: bool = True  # False if it only tries a learning rate

    @property
    def repeat(self) -> int:
        return self.seed - self.variant.config.seed

    @functools.cached_property
    def key(self) -> str:
        """Stored results are named by it, so what is newer than they are counts only if set."""
        own = [self.seed, self.folds, self.fold, self.baselines, self.mapped, self.cutoffs]
        own += [self.costs, *sorted(self.asked), *["untested"] * (not self.tested)]
        return fingerprint(self.variant.settings, own, *self.variant.code)

    @functools.cached_property
    def training(self) -> Config:
        changes = {"seed": self.seed, "eval.folds": self.folds, "eval.fold": self.fold}
        return override(self.variant.training, changes)

    @functools.cached_property
    def lineage(self) -> str:
        """Equal for runs that differ at most in how long they train."""
        ignored = ("train.steps", *keys_that_affect(Affects.NOTHING))
        settings = {k: v for k, v in changed(flatten(self.training)).items() if k not in ignored}
        return fingerprint(settings, self.variant.digest, *self.variant.code)

    @property
    def training_key(self) -> str:
        """Equal for runs that can share a model."""
        return fingerprint(self.lineage, self.training.train.steps)


@dataclasses.dataclass(frozen=True)
class Plan:
    study: Study  # whose reference, baselines and maps name variants that are run
    data: str
    variants: list[Variant]
    seeds: int
    folds: int
    notes: list[str]
    items: str = ""
    targets: pl.DataFrame | None = None  # owners' later items, to seek in place of the test's
    rates: Rates = dataclasses.field(default_factory=dict)  # that validation has chosen

    @functools.cached_property
    def runs(self) -> list[Run]:
        return [run for variant in self.variants for run in self.runs_of(variant)]

    def runs_of(self, variant: Variant) -> list[Run]:
        study, folds = self.study, range(self.folds or 1)
        rates = [self.rates.get((variant.name, fold)) for fold in folds]
        tuned = [variant if rate is None else variant.at_rate(rate) for rate in rates]
        return [
            Run(
                tuned[fold],
                variant.config.seed + repeat,
                self.folds,
                fold,
                baselines=variant.name == study.baselines and not repeat,
                mapped=variant.name in study.maps and not (repeat or fold),
                cutoffs=tuple(study.cutoffs),
                costs=study.costs,
                asked=(*study.measures, *self._targets_digest),
            )
            # Seeds come last, so that a step is reused as soon as it is compiled.
            for fold, repeat in itertools.product(folds, range(self.seeds))
        ]

    @functools.cached_property
    def _targets_digest(self) -> list[str]:
        if self.targets is None:
            return []
        return [fingerprint(self.targets.select("owner", "post_id").sort(pl.all()).write_csv())]


def make_plan(
    study: Study,
    data: str,
    config: str,
    overrides: Mapping[str, Any],
    seeds: int,
    folds: int,
    manifest: Mapping[str, Any],
    items: str = "",
    targets: str = "",
) -> Plan:
    """`manifest` is that of the study's folder."""
    if seeds < 1:
        raise InputError(f"--seeds is {seeds}; ask for 1 or more.")
    if folds == 1 or folds < -1:
        raise InputError(f"--folds is {folds}; give 2 or more, 0 for none, or -1 for small sets.")
    if targets and folds > 0:
        raise InputError("--targets names what is tested; leave --folds out.")
    data = study.synthetic if data == "synthetic" else data
    configs = {
        name: variant_configs(
            name, changes, items or data, config or study.config, study.shared, overrides
        )
        for name, changes in study.variants.items()
    }
    _require_comparable(study, [each.final for each in configs.values()], folds)
    options = catalogue_options(recipe.table_options(next(iter(configs.values())).final))
    sought = read_interactions(targets, options).interactions if targets else None
    variants = with_features(data, configs, manifest, items)
    folds = 0 if targets else _fold_count(variants[0], folds)
    variants, stand_ins, notes = distinct(variants, folds)
    varied = {key for changes in study.variants.values() for key in changes}
    notes += [f"Variants that set {k} keep their own value." for k in overrides if k in varied]
    study = dataclasses.replace(
        study,
        reference=stand_ins.get(study.reference, variants[0].name),
        baselines=stand_ins.get(study.baselines, ""),
        maps=tuple(stand_ins[name] for name in study.maps if name in stand_ins),
    )
    if study.equal_compute:
        variants += budgets.twins(variants, study.reference, folds, manifest["variants"])
    return Plan(study, data, variants, seeds, folds, notes, items, sought)


def _require_comparable(study: Study, configs: list[Config], folds: int) -> None:
    protocols = {config.protocol for config in configs}
    if len(protocols) > 1:
        raise InputError("The variants have different protocols; give them the same one.")
    if any(config.eval.folds or config.eval.fold for config in configs):
        raise InputError("A study sets eval.folds and eval.fold itself; use --folds.")
    if folds > 0 and splits.BRANDS in protocols:
        raise InputError("The brand protocol already tests every brand; leave --folds out.")
    if study.cutoffs and splits.BRANDS not in protocols:
        raise InputError("The study's `cutoffs` are of NDCG, which needs protocol=brands.")
    if study.rates and not all(config.train.eval_every for config in configs):
        raise InputError("The study chooses learning rates on validation; set train.eval_every.")
    if study.against and not isinstance(flatten(configs[0]).get(study.against), int | float):
        raise InputError(f"The study is plotted against {study.against}; name a numeric key.")


def _fold_count(variant: Variant, asked: int) -> int:
    owners = variant.features.owners.n_unique()
    if asked > owners:
        raise InputError(f"--folds is {asked}, but the data has only {owners} owners.")
    if asked >= 0:
        return asked
    is_small = variant.config.protocol != splits.BRANDS and owners < SMALL_SET_OWNERS
    return min(SMALL_SET_FOLDS, owners) if is_small else 0
