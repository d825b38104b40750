"""What each command calls. Each returns the text to print, and imports only what it needs."""

import logging
import os
import re
import socket
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax

from fashion_its.cli import output
from fashion_its.cli.carried import unpack_carried_files
from fashion_its.cli.flags import Command
from fashion_its.configs.settings import OPTIONS_OF
from fashion_its.errors import InputError
from fashion_its.runtime import hosts, platforms
from fashion_its.storage import caches

if TYPE_CHECKING:
    from fashion_its.serving.recommender import Recommender

Overrides = dict[str, Any]
_log = logging.getLogger(__name__)


def run(command: Command) -> None:
    # Libraries print to standard output, from C++ too; only results may go there.
    results = os.fdopen(os.dup(sys.stdout.fileno()), "w", encoding="utf-8")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    sys.path.append(str(Path.cwd()))  # for plug-ins, as `python -m` does
    logging.getLogger("absl").setLevel(logging.CRITICAL)  # Orbax logs the errors that it raises.
    if command.name in ("estimate", "check"):
        platforms.leave_accelerators_alone()
    unpack_carried_files()
    hosts.join_job(preemptible=command.name in ("train", "sweep"))
    platforms.require_pinned_platform()
    caches.enable_compile_cache()
    if len(names := hosts.gather(socket.gethostname())) > 1:
        _log.info("Host %d of %d; the log is on %s.", jax.process_index(), len(names), names[0])
    if not hosts.is_first():
        logging.getLogger("fashion_its").setLevel(logging.ERROR)
    text = globals()[command.name](command.flags, command.overrides)
    if hosts.is_first():
        print(text, file=results, flush=True)


def train(flags: Any, overrides: Overrides) -> str:
    from fashion_its import api

    config = flags.config if flags["config"].present else None
    named = _given(flags, "items", "init_from")
    api.train(
        flags.data, flags.workdir, config=config, overrides=overrides, encode=flags.encode, **named
    )
    return f"Trained in {flags.workdir}; `evaluate` and `recommend` take that as --workdir."


def prepare(flags: Any, overrides: Overrides) -> str:
    from fashion_its.datasets import sources, summary
    from fashion_its.workdir import recipe

    config = recipe.pinned(recipe.config_for(flags.items or flags.data, flags.config, overrides))
    settings, options = recipe.feature_settings(config), recipe.table_options(config)
    return summary.summarise(
        sources.prepare(flags.data, flags.out, settings, options, flags.items or None)
    )


def evaluate(flags: Any, overrides: Overrides) -> str:
    from fashion_its import api

    named = _given(flags, "data", "history", "targets", "catalog")
    result = api.evaluate(
        flags.workdir, at=flags.at, baselines=flags.baselines, overrides=overrides, **named
    )
    return output.as_json(result) if flags.format == "json" else output.evaluation_report(result)


def recommend(flags: Any, overrides: Overrides) -> str:
    from fashion_its.serving.requests import Request

    recommender, as_page = _recommender(flags, overrides), flags.format == "html"
    request = Request(
        flags.top,
        as_page,
        exclude=recommender.exclusions(_ids_or_table(flags.exclude)),
        diverse=flags.diverse,
        popular=flags.popular,
        **_given(flags, "where", "one_per"),
    )
    items = recommender.items_for(flags.catalog or None, request)
    with caches.private():
        history, table = recommender.answer(
            flags.history or None, flags.owner or None, items, request
        )
        if not as_page:
            return output.render(table, flags.format)
        from fashion_its.reports import gallery

        return gallery.gallery_page(history.posts, table)


def match(flags: Any, overrides: Overrides) -> str:
    recommender = _recommender(flags, overrides)
    items = recommender.catalogue(flags.posts).items
    return output.render(
        recommender.owners_table(items, flags.history or None, flags.top), flags.format
    )


def embed(flags: Any, overrides: Overrides) -> str:
    from fashion_its import api

    api.embed(
        flags.workdir, out=flags.out, overrides=overrides, **_given(flags, "posts", "history")
    )
    return f"The vectors are in {flags.out}."


def associations(flags: Any, overrides: Overrides) -> str:
    from fashion_its.reports.associations import associations_page

    recommender = _recommender(flags, overrides)
    model = recommender.model
    features = recommender.features(flags.data) if flags.data else model.training_features()
    return associations_page(model, features)


def parse(flags: Any, overrides: Overrides) -> str:
    from fashion_its.features.photos.folder import parse_folder

    parse_folder(Path(flags.photos), Path(flags.out))
    return f"Label maps are in {flags.out}."


def sweep(flags: Any, overrides: Overrides) -> str:
    from fashion_its.studies.sweep import run_study

    table = run_study(
        flags.study,
        flags.data,
        flags.workdir,
        config=flags.config,
        overrides=overrides,
        seeds=flags.seeds,
        folds=flags.folds,
        job=flags.job,
        items=flags.items,
        targets=flags.targets,
        measures=flags.measures,
    )
    return output.text_table(table.to_dicts())


def bench(flags: Any, overrides: Overrides) -> str:
    from fashion_its.studies.bench import run_bench

    result = run_bench(flags.config, overrides)
    if flags.format == "json":
        return output.as_json(result)
    return "\n\n".join(output.text_table(rows) for rows in ([result["machine"]], result["paths"]))


def estimate(flags: Any, overrides: Overrides) -> str:
    from fashion_its.studies.estimate import estimate

    sizes = (flags.devices, flags.posts, flags.data)
    rows = estimate(flags.config, overrides, *sizes, flags.target, flags.hlo)
    note = "These are counts from the program, for each device, and not timings. Nothing was run."
    return (
        output.as_json(rows) if flags.format == "json" else f"{output.text_table(rows)}\n\n{note}"
    )


def check(flags: Any, overrides: Overrides) -> str:
    from fashion_its.studies.checker import check_config

    keys = {key.partition(".")[2]: key for key in OPTIONS_OF}
    named = {keys[part]: name for part, name in _given(flags, *keys).items()}
    if not named:
        raise InputError(f"check needs one of --{', --'.join(keys)}.")
    return "\n".join(f"ok  {name}" for name in check_config(flags.config, named | overrides, named))


def stage(flags: Any, overrides: Overrides) -> str:
    from fashion_its.storage import hub

    hub.stage(flags.out)
    return f"On hosts with no network, set HF_HUB_CACHE={flags.out} and HF_HUB_OFFLINE=1."


def _recommender(flags: Any, overrides: Overrides) -> "Recommender":
    from fashion_its import api

    return api.load(flags.workdir, overrides)


def _given(flags: Any, *names: str) -> dict[str, Any]:
    return {name: flags[name].value for name in names if flags[name].value}


def _ids_or_table(text: str) -> str | list[str]:
    """A name that ends like a table's is not taken for an id, even if there is no such file."""
    is_table = (
        re.search(r"(?i)\.(csv|tsv|txt|jsonl?|parquet|xlsx?|gz)$", text) or Path(text).is_file()
    )
    return text if is_table else [word for word in text.split(",") if word.strip()]
