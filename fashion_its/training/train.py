"""From a config and some posts to a trained workdir, as a new run or a resumed one."""

import dataclasses
import logging
import os

import numpy as np
import polars as pl

from fashion_its.configs import Config
from fashion_its.datasets import sources, synthetic
from fashion_its.errors import InputError
from fashion_its.features.arrays import GIVEN, PostFeatures
from fashion_its.features.identity import data_digest
from fashion_its.runtime import hosts, platforms
from fashion_its.storage import files, locks
from fashion_its.store import splits
from fashion_its.training import loop
from fashion_its.training.job import Job
from fashion_its.training.warm_start import warm_start
from fashion_its.workdir import recipe
from fashion_its.workdir.folder import (
    DATA,
    FORMAT_VERSION,
    INTERACTIONS,
    POSTS,
    WEIGHTS,
    Description,
    Workdir,
    rows_of_run,
)
from fashion_its.workdir.trained import Trained

_log = logging.getLogger(__name__)


def train(
    config: Config,
    data: sources.Source,
    workdir: files.Location,
    features: PostFeatures | None = None,
    catalogue: bool = True,
    version: int = FORMAT_VERSION,
    items: sources.Source = None,
    init_from: files.Location | None = None,
) -> Trained:
    """Trains, or resumes, the run in `workdir`. `features` spares reading `data` again.

    Without `catalogue`, the training posts are encoded only when they are first recommended.
    `version` is the format by whose rules a new run reads its posts.
    `items` describes the ids in `data`. A new run starts from the weights in `init_from`.
    """
    config, folder = recipe.pinned(config), Workdir(workdir)
    begun = hosts.together(lambda: folder.describe() if folder.exists() else None)
    if begun:
        version = begun.begun_under
    else:
        recipe.check_names(config)
    older = None
    if init_from and not hosts.gather(bool(begun) and (folder.path / WEIGHTS).exists())[0]:
        older = hosts.together(lambda: Trained(init_from))
    features = features or recipe.load_features(data, config, version, items)
    is_named = sources.is_named(data) and (items is None or sources.is_named(items))
    place = (
        os.fspath(data if synthetic.is_synthetic(data) else files.locate(data)) if is_named else ""
    )
    split = hosts.together(lambda: _stored_split(folder, begun, config, features))
    job = Job(config, features, split, begun.order if begun else None)
    description = Description(
        *(config, place, data_digest(features), job.modalities, job.width, job.steps, version),
        plug_ins=recipe.code_digests(config),
        features=features.notes.get("stamp", ""),
        items=os.fspath(files.locate(items)) if is_named and items else "",
        is_shared=job.is_shared,
        order=job.order,
        saw_photos=not config.model.images and features.settings.image not in ("", GIVEN),
        columns=recipe.columns_digest(config, features),
    )
    first = warm_start(job, older) if older else None
    with locks.exclusive(folder.path):
        hosts.on_first(lambda: _require_free(folder, begun, description))
        if not is_named:
            options = recipe.table_options(config)
            hosts.on_first(lambda: sources.keep(features, folder.path / DATA, options))
        _log.info(splits.describe(job.posts))
        _log.info("Running on %s.", platforms.devices_in_words())
        loop.run(job, folder, description, first)
        trained = Trained(workdir)
        if catalogue:
            trained.encoded_posts(job.inputs, download=False)
        hosts.on_first(trained.remove_stale_catalogues)
    return trained


def _stored_split(
    folder: Workdir, begun: Description | None, config: Config, features: PostFeatures
) -> pl.DataFrame | None:
    """The split of a run that has begun, in the order of `features`. Refuses a different run."""
    if not begun:
        return None
    code, columns = recipe.code_digests(config), recipe.columns_digest(config, features)
    now = dataclasses.replace(begun, config=config, plug_ins=code, columns=columns)
    if not (differences := begun.differences(now)):
        if not (folder.path / POSTS).exists() and data_digest(features) == begun.digest:
            return None  # It was killed as it began.
        posts = folder.read_posts() if (folder.path / POSTS).exists() else pl.DataFrame()
        if (rows := rows_of_run(begun, posts, features)) is not None:
            return folder.read_table(INTERACTIONS) if begun.is_shared else posts[np.argsort(rows)]
        differences = [f"data: the posts of {features.source} are not those it was trained on"]
    raise InputError(
        f"{folder.path} holds a different run. Use another --workdir, or undo this:\n  "
        + "\n  ".join(differences)
    )


def _require_free(folder: Workdir, begun: Description | None, description: Description) -> None:
    if not begun and folder.exists():
        raise InputError(f"Another run has begun in {folder.path} since this one was started.")
    if not begun and (taken := folder.foreign_files(description)):
        raise InputError(f"A run would overwrite {taken[0]}; choose another --workdir.")
