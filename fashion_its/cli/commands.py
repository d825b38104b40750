"""What each command calls. Each returns the text to print, and imports only what it needs."""

import logging
import os
import socket
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax

from fashion_its.cli import output
from fashion_its.cli.carried import unpack_carried_files
from fashion_its.cli.flags import Command, parse_cutoffs
from fashion_its.configs import load_config
from fashion_its.configs.loading import presets_of
from fashion_its.runtime import hosts, platforms
from fashion_its.storage.caches import enable_compile_cache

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
    if command.name == "estimate":
        platforms.leave_accelerators_alone()
    unpack_carried_files()
    hosts.join_job(preemptible=command.name in ("train", "sweep"))
    platforms.require_pinned_platform()
    # Only the first host writes JAX's cache. On a restart it alone would skip the compiling, in
    # which GPUs' hosts wait for each other.
    if jax.process_count() == 1 or platforms.on_cpu():
        enable_compile_cache()
    if len(names := hosts.gather(socket.gethostname())) > 1:
        _log.info("Host %d of %d; the log is on %s.", jax.process_index(), len(names), names[0])
    if not hosts.is_first():
        logging.getLogger("fashion_its").setLevel(logging.ERROR)
    text = globals()[command.name](command.flags, command.overrides)
    if hosts.is_first():
        print(text, file=results, flush=True)


def train(flags: Any, overrides: Overrides) -> str:
    from fashion_its.training.train import train
    from fashion_its.workdir import recipe
    from fashion_its.workdir.folder import Workdir

    with presets_of(Workdir(flags.workdir).manifest()):
        config = recipe.config_for(flags.items or flags.data, flags.config, overrides)
    train(config, flags.data, flags.workdir, catalogue=flags.encode, items=flags.items or None)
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
    from fashion_its.serving.measuring import measure

    cutoffs, recommender = parse_cutoffs(flags.at), _recommender(flags, overrides)
    named = {name: flags[name].value or None for name in ("data", "history", "targets", "catalog")}
    result = measure(recommender, overrides, cutoffs, flags.baselines, **named).as_dict()
    return output.as_json(result) if flags.format == "json" else output.evaluation_report(result)


def recommend(flags: Any, overrides: Overrides) -> str:
    recommender, as_page = _recommender(flags, overrides), flags.format == "html"
    features = recommender.features(flags.history)
    catalogue = recommender.catalogue(flags.catalog or None)
    history = recommender.histories(features, catalogue)
    table = recommender.recommend_table(history, catalogue, flags.top, explain=as_page)
    if not as_page:
        return output.render(table, flags.format)
    from fashion_its.reports import gallery

    return gallery.gallery_page(history.posts, table)


def match(flags: Any, overrides: Overrides) -> str:
    recommender = _recommender(flags, overrides)
    history = recommender.features(flags.history) if flags.history else None
    table = recommender.owners_table(recommender.catalogue(flags.posts), history, flags.top)
    return output.render(table, flags.format)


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
    from fashion_its.studies.checker import check_named_metric

    config = load_config("paper", {"model.metric": flags.metric} | overrides)
    return "\n".join(f"ok  {name}" for name in check_named_metric(config))


def stage(flags: Any, overrides: Overrides) -> str:
    from fashion_its.storage import hub

    hub.stage(flags.out)
    return f"On hosts with no network, set HF_HUB_CACHE={flags.out} and HF_HUB_OFFLINE=1."


def _recommender(flags: Any, overrides: Overrides) -> "Recommender":
    from fashion_its.serving.recommender import Recommender
    from fashion_its.workdir.recipe import table_options

    return Recommender.load(flags.workdir, table_options(load_config("paper", overrides)))
