"""What a study has to run on some data: its distinct variants, for each seed and fold."""

import dataclasses
import functools
import itertools
from collections.abc import Mapping
from typing import Any

from fashion_its.configs import Config, override
from fashion_its.configs.loading import flatten
from fashion_its.errors import InputError
from fashion_its.storage.caches import fingerprint
from fashion_its.store import splits
from fashion_its.studies.sweep.definition import Study
from fashion_its.studies.sweep.variants import Variant, distinct, variant_configs, with_features

SMALL_SET_OWNERS = 150  # Below this, one split has under 30 test owners.
SMALL_SET_FOLDS = 5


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

    @functools.cached_property
    def key(self) -> str:
        own = [getattr(self, field.name) for field in dataclasses.fields(self)[1:]]
        return fingerprint(self.variant.settings, own, *self.variant.code)

    @functools.cached_property
    def training(self) -> Config:
        changes = {"seed": self.seed, "eval.folds": self.folds, "eval.fold": self.fold}
        return override(self.variant.training, changes)

    @property
    def training_key(self) -> str:
        """Equal for runs that can share a model."""
        return fingerprint(flatten(self.training), self.variant.digest, *self.variant.code)


@dataclasses.dataclass(frozen=True)
class Plan:
    study: Study  # whose reference, baselines and maps name variants that are run
    data: str
    variants: list[Variant]
    seeds: int
    folds: int
    notes: list[str]

    @functools.cached_property
    def runs(self) -> list[Run]:
        study = self.study
        return [
            Run(
                variant,
                variant.config.seed + repeat,
                self.folds,
                fold,
                baselines=variant.name == study.baselines and not repeat,
                mapped=variant.name in study.maps and not (repeat or fold),
                cutoffs=tuple(study.cutoffs),
                costs=study.costs,
            )
            # Seeds come last, so that a step is reused as soon as it is compiled.
            for variant, fold, repeat in itertools.product(
                self.variants, range(self.folds or 1), range(self.seeds)
            )
        ]


def make_plan(
    study: Study,
    data: str,
    config: str,
    overrides: Mapping[str, Any],
    seeds: int,
    folds: int,
    manifest: Mapping[str, Any],
    items: str = "",
) -> Plan:
    """`manifest` is that of the study's folder."""
    if seeds < 1:
        raise InputError(f"--seeds is {seeds}; ask for 1 or more.")
    if folds == 1 or folds < -1:
        raise InputError(f"--folds is {folds}; give 2 or more, 0 for none, or -1 for small sets.")
    data = study.synthetic if data == "synthetic" else data
    configs = {
        name: variant_configs(
            name, changes, items or data, config or study.config, study.shared, overrides
        )
        for name, changes in study.variants.items()
    }
    _require_comparable(study, [each.final for each in configs.values()], folds)
    variants = with_features(data, configs, manifest, items)
    folds = _fold_count(variants[0], folds)
    variants, stand_ins, notes = distinct(variants, folds)
    varied = {key for changes in study.variants.values() for key in changes}
    notes += [f"Variants that set {k} keep their own value." for k in overrides if k in varied]
    study = dataclasses.replace(
        study,
        reference=stand_ins.get(study.reference, variants[0].name),
        baselines=stand_ins.get(study.baselines, ""),
        maps=tuple(stand_ins[name] for name in study.maps if name in stand_ins),
    )
    return Plan(study, data, variants, seeds, folds, notes)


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
