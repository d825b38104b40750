"""The commands, their flags and their help."""

import dataclasses
import textwrap
from typing import Any

from absl import flags

from fashion_its.errors import InputError

REQUIRED = ...
_POSTS = "a posts table, a prepared or TFDS folder, or `synthetic`"
_DATA = (REQUIRED, _POSTS)
_ITEMS = ("", "a catalogue that describes the ids in --data, which then needs no content")
_WORKDIR = (REQUIRED, "the run's folder")
_CONFIG = ("default", "default, shop, paper, quick, pod, pcd, brands, or a Python file")
_TOP = (10, "how many to list")

# name: (summary, the config keys that it takes, {flag: (default or choices, help)})
COMMANDS: dict[str, tuple[str, tuple[str, ...], dict[str, tuple[Any, str]]]] = {
    "train": (
        "Train a model, or resume one.",
        ("",),
        {
            "data": _DATA,
            "items": _ITEMS,
            "workdir": _WORKDIR,
            "config": _CONFIG,
            "init_from": ("", "an older run to go on from; its config is then the default one"),
            "encode": (
                True,
                "store the default catalogue; --noencode leaves that to `recommend`",
            ),
        },
    ),
    "evaluate": (
        "Measure a model on posts that it has not seen.",
        ("eval.", "table."),
        {
            "workdir": _WORKDIR,
            "data": ("", f"{_POSTS}; by default the training data's test part"),
            "targets": ("", "pairs of owner and post_id to seek, in place of --data"),
            "history": ("", "those owners' earlier items; by default the training data"),
            "catalog": ("", "the items to rank; by default the training data's"),
            "at": ("", "the cut-offs of recall and NDCG, as in 10,20"),
            "baselines": (True, "show the untrained baselines too"),
            "format": (["table", "json"], ""),
        },
    ),
    "recommend": (
        "Rank a catalogue for each owner in a history.",
        ("table.",),
        {
            "workdir": _WORKDIR,
            "history": ("", f"the owners' own posts, or just their ids: {_POSTS}"),
            "owner": ("", "the one owner to serve; without --history, one of the training data"),
            "catalog": ("", "the posts to choose from; by default the training data's"),
            "top": _TOP,
            "where": ("", 'a SQL condition on the catalogue\'s columns, as in "price < 50"'),
            "one_per": ("", "a column; the best item for each of its values is kept"),
            "exclude": ("", "ids to leave out, as in 7,12, or a table of them"),
            "diverse": (False, "cover each of a history's styles"),
            "popular": (False, "give popular items to owners with no posts"),
            "format": (["table", "csv", "json", "html"], ""),
        },
    ),
    "match": (
        "The reverse: find the brands or users that fit each post.",
        ("table.",),
        {
            "workdir": _WORKDIR,
            "posts": _DATA,
            "history": ("", "the owners to choose from; by default the training data's"),
            "top": _TOP,
            "format": (["table", "csv", "json"], ""),
        },
    ),
    "embed": (
        "Write vectors of items, or of owners, for another index.",
        ("table.",),
        {
            "workdir": _WORKDIR,
            "posts": ("", f"{_POSTS}; by default the training data's"),
            "history": ("", "write vectors of these owners instead, to search the items' with"),
            "out": (REQUIRED, "the Parquet file to write"),
        },
    ),
    "associations": (
        "Write an HTML page of each brand's associations, hits and misses.",
        ("table.",),
        {"workdir": _WORKDIR, "data": ("", f"{_POSTS}; by default the training data")},
    ),
    "prepare": (
        "Compute features once, as a TFDS dataset.",
        ("",),
        {
            "data": _DATA,
            "items": _ITEMS,
            "out": (REQUIRED, "the folder to write"),
            "config": _CONFIG,
        },
    ),
    "parse": (
        "Write garment label maps and overlays for a folder of photos.",
        (),
        {"photos": (REQUIRED, "the folder to read"), "out": (REQUIRED, "the folder to write")},
    ),
    "sweep": (
        "Run a study, and write its CSV and HTML report.",
        ("",),
        {
            "study": (
                REQUIRED,
                "methods, modalities, metrics, objectives, set_size, negatives, strategies, "
                "brands, associations, or a Python file",
            ),
            "data": _DATA,
            "items": _ITEMS,
            "targets": ("", "pairs of owner and post_id to seek, in place of the held-out test"),
            "measures": ("", "further ones, as in ndcg@5,recall@100; the first one leads"),
            "workdir": (REQUIRED, "the study's folder"),
            "config": ("", "the preset or file that the study varies; by default its own"),
            "seeds": (3, "runs of each variant"),
            "folds": (-1, "cross-validate over owners; 0 for never, -1 for on small sets"),
            "job": ("1/1", "this job's share of the runs, as in 2/8"),
        },
    ),
    "bench": (
        "Measure throughput on this machine.",
        ("",),
        {"config": ("paper", _CONFIG[1]), "format": (["table", "json"], "")},
    ),
    "estimate": (
        "Estimate a step's memory, FLOPs and traffic per device, without the devices.",
        ("",),
        {
            "target": (["any", "h100", "tpu"], ""),
            "hlo": ("", "a file for the text of the compiled step"),
            "devices": ("8", "device counts, as in 8,64,1024"),
            "posts": (2_000_000, "how many posts the data has"),
            "data": ("", f"a sample of them: {_POSTS}; by default one at paper shape"),
            "config": ("pod", _CONFIG[1]),
            "format": (["table", "json"], ""),
        },
    ),
    "check": (
        "Try plug-ins for common faults, and train with them for a few steps.",
        ("model.", "train."),
        {
            **{
                part: ("", f"the {part}'s name, module:Class or file.py:Class")
                for part in ("metric", "encoder", "objective", "sampler")
            },
            "config": ("paper", "the preset or file that gives the other parts"),
        },
    ),
    "stage": (
        "Copy the pretrained weights to a folder, for hosts with no network.",
        (),
        {"out": (REQUIRED, "the folder, which those hosts name in HF_HUB_CACHE")},
    ),
}


@dataclasses.dataclass(frozen=True)
class Command:
    name: str
    flags: flags.FlagValues
    overrides: dict[str, Any]  # from --config.KEY=VALUE


def parse(arguments: list[str]) -> Command | str:
    """The command to run, or the help that was asked for."""
    wants_help = bool(
        {"-h", "--help", "--helpfull", "help"}
        & {*arguments[:1], *(a for a in arguments if a[:1] == "-")}
    )
    name = next((word for word in arguments[:2] if word in COMMANDS), None)
    if wants_help or not arguments:
        return _command_help(name) if name else _program_help()
    if arguments[0] not in COMMANDS:
        raise InputError(f"{arguments[0]} is no command; choose from {', '.join(COMMANDS)}.")
    name = arguments[0]
    _, prefixes, own = COMMANDS[name]
    values = flags.FlagValues()
    for flag, (default, _) in own.items():
        _define(values, flag, default)
    try:
        overrides = _overrides(values(arguments, known_only=True))
    except InputError:
        raise
    except (flags.Error, KeyError, TypeError, ValueError) as error:  # as ConfigDict's paths raise
        raise InputError(
            f"Cannot read the flags: {error.args[0]}. See `fashion-its {name} --help`."
        ) from None
    for key in overrides:
        if not key.startswith(prefixes):
            takes = " and ".join(f"--config.{prefix}*" for prefix in prefixes) or "no config keys"
            raise InputError(f"{name} cannot change config key {key}; it takes {takes}.")
    for flag, (default, text) in own.items():
        if default is REQUIRED and not values[flag].value:
            raise InputError(f"{name} needs --{flag}: {text}.")
    if name == "recommend" and not (values.history or values.owner or values.popular):
        raise InputError("recommend needs --history, or else --owner or --popular.")
    return Command(name, values, overrides)


def _overrides(arguments: list[str]) -> dict[str, Any]:
    """The --config.KEY flags. They stay text, for `configs.override` to convert and check."""
    from ml_collections import config_flags

    from fashion_its.configs.loading import override, unflatten
    from fashion_its.configs.settings import SETTINGS

    named = [w.partition("=")[0].partition(".")[2] for w in arguments if w.startswith("--config.")]
    # This adds the options of a metric or objective, and refuses any other unknown key.
    template = override(unflatten({}), {key: "" for key in named if key not in SETTINGS})
    template.update_from_flattened_dict(dict.fromkeys(named, ""))
    values = flags.FlagValues()
    config_flags.DEFINE_config_dict("config", template, flag_values=values, sys_argv=arguments)
    _, *extra = values(arguments)
    if extra:
        raise InputError(f"Unexpected argument {extra[0]!r}; write flags as --name=value.")
    return config_flags.get_override_values(values["config"])


def _define(values: flags.FlagValues, name: str, default: Any) -> None:
    if isinstance(default, list):
        flags.DEFINE_enum(name, default[0], default, name, flag_values=values)
    elif isinstance(default, bool):
        flags.DEFINE_bool(name, default, name, flag_values=values)
    elif isinstance(default, int):
        flags.DEFINE_integer(name, default, name, flag_values=values)
    else:
        flags.DEFINE_string(name, "" if default is REQUIRED else default, name, flag_values=values)


def _program_help() -> str:
    lines = [f"  {name:<13} {summary}" for name, (summary, _, _) in COMMANDS.items()]
    return "\n".join(
        [
            "Fashion recommendation from people's own posts, and content discovery for brands.\n",
            "usage: fashion-its COMMAND [--flag=value ...]\n",
            *lines,
            "\n`fashion-its COMMAND --help` lists a command's flags.",
        ]
    )


def _command_help(name: str) -> str:
    summary, prefixes, own = COMMANDS[name]
    lines = [f"fashion-its {name}: {summary}\n"]
    for flag, (default, text) in own.items():
        if isinstance(default, list):
            text, default = ", ".join(default), default[0]
        note = " (required)" if default is REQUIRED else f" (default: {default})" * (default != "")
        lines.append(textwrap.fill(f"  --{flag:<10} {text}{note}", 100, subsequent_indent=" " * 15))
    lines += [
        f"  --config.{prefix}KEY=VALUE  changes a setting (docs/config.md)" for prefix in prefixes
    ]
    return "\n".join(lines)
