"""The commands `train`, `evaluate` and `embed` as functions. Posts may be paths or data frames."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from fashion_its.configs import Config, load_config
from fashion_its.configs.loading import flatten, presets_of, unflatten
from fashion_its.datasets.sources import Source
from fashion_its.errors import InputError
from fashion_its.runtime import hosts
from fashion_its.serving import vectors
from fashion_its.serving.recommender import Recommender
from fashion_its.storage.caches import enable_compile_cache
from fashion_its.storage.files import Location
from fashion_its.workdir import recipe
from fashion_its.workdir.folder import Workdir

Overrides = Mapping[str, Any]  # as the flags --config.KEY=VALUE: {"train.steps": 100}


def train(
    data: Source,
    workdir: Location,
    *,
    items: Source = None,
    config: str | os.PathLike[str] | Config | None = None,
    overrides: Overrides | None = None,
    init_from: Location | None = None,
    encode: bool = True,
) -> Recommender:
    """Trains a model in `workdir`, or resumes it.

    `config` is a preset, a Python file or a config. It is `default` or, with `init_from`, that of
    the older run.
    """
    from fashion_its.training.train import train

    enable_compile_cache()
    if config is None and init_from:
        begun = Workdir(workdir)
        config = (begun if begun.exists() else Workdir(init_from)).describe().config
        config = unflatten({k: v for k, v in flatten(config).items() if not k.startswith("table.")})
    named = os.fspath(config) if isinstance(config, os.PathLike) else config or "default"
    with presets_of(Workdir(workdir).manifest()):
        chosen = recipe.config_for(data if items is None else items, named, overrides or {})
    return Recommender(
        train(chosen, data, workdir, catalogue=encode, items=items, init_from=init_from)
    )


def evaluate(
    workdir: Location | Recommender,
    data: Source = None,
    *,
    history: Source = None,
    targets: Source = None,
    catalog: Source = None,
    at: str | int | Sequence[int] = (),
    baselines: bool = True,
    overrides: Overrides | None = None,
) -> dict[str, Any]:
    """What `evaluate --format=json` prints."""
    from fashion_its.serving.measuring import measure

    cutoffs = parse_cutoffs(at)
    recommender = load(workdir, overrides, "eval.")
    named = {"data": data, "history": history, "targets": targets, "catalog": catalog}
    return measure(recommender, overrides or {}, cutoffs, baselines, **named).as_dict()


def embed(
    workdir: Location | Recommender,
    posts: Source = None,
    out: Location | None = None,
    *,
    history: Source = None,
    overrides: Overrides | None = None,
) -> Any:
    """A `vector` for each of `posts` or, given a `history`, for each of its owners.

    With `out` they are written to that Parquet file, and are otherwise returned.
    """
    recommender = load(workdir, overrides)
    if out is None:
        return (
            recommender.embed(posts)
            if history is None
            else recommender.embed_owners(history, posts)
        )
    hosts.on_first(lambda: vectors.require_free(out))
    if history is None:
        parts = vectors.of_items(recommender.model, recommender.catalogue(posts).items)
    else:
        parts = iter([recommender.owner_vectors(history, posts)])
    hosts.on_first(lambda: vectors.write(parts, out))
    return None


def load(
    workdir: Location | Recommender, overrides: Overrides | None, *sections: str
) -> Recommender:
    """With the table options among `overrides`, which may otherwise be only of these sections."""
    allowed = ("table.", *sections)
    if refused := [key for key in overrides or () if not key.startswith(allowed)]:
        raise InputError(
            f"Config key {refused[0]} cannot be changed here; only {'* and '.join(allowed)}* can."
        )
    options = recipe.table_options(load_config("paper", overrides))
    if isinstance(workdir, Recommender):
        return Recommender(workdir.model, options) if overrides else workdir
    return Recommender.load(workdir, options)


def parse_cutoffs(at: str | int | Sequence[int]) -> tuple[int, ...]:
    given: Any = at if isinstance(at, Sequence) else [at]
    if isinstance(at, str) and at:
        given = at.split(",")
    words = [str(each).strip() for each in given]
    if not all(word.isdecimal() and len(word) < 10 and int(word) for word in words):
        raise InputError(f"--at is {at!r}; give cut-offs of 1 or more, as in --at=10,20.")
    return tuple(sorted(set(map(int, words))))
