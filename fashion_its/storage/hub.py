"""Pretrained files, from the Hugging Face hub's cache at pinned revisions or from a folder."""

import os
import shutil
from collections.abc import Iterable
from pathlib import Path

from fashion_its.errors import InputError
from fashion_its.storage.caches import file_stamps

DINOV2 = "facebook/dinov2-small"
SIGLIP = "google/siglip-base-patch16-224"
VGG16 = "timm/vgg16.tv_in1k"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL_MINILM = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"

REVISIONS = {
    DINOV2: "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    SIGLIP: "7fd15f0689c79d79e38b1c2e2e2370a7bf2761ed",
    VGG16: "b8d8aa2dd860af9233c8c67385a8097fd6c35d3f",
    MINILM: "1110a243fdf4706b3f48f1d95db1a4f5529b4d41",
    MULTILINGUAL_MINILM: "e8f8c211226b894fcb81acc59f3b34ba3efd5f42",
}
_PHOTO_FILES = ("model.safetensors",)
_MODEL_FILES = ("model.safetensors", "config.json", "tokenizer.json")
_TEXT_FILES = (*_MODEL_FILES, "sentence_bert_config.json", "1_Pooling/config.json")
_FILES = {
    DINOV2: _PHOTO_FILES,
    VGG16: _PHOTO_FILES,
    SIGLIP: (*_MODEL_FILES, "tokenizer_config.json", "preprocessor_config.json"),
}


class NoSuchFile(InputError):
    """The model's folder or the hub answered, and has no such file."""


def hub_file(model: str, filename: str) -> Path:
    """One file of `model`: a hub name, `name@revision` or a folder. Downloaded at most once."""
    if Path(model).expanduser().is_dir():
        path = Path(model).expanduser() / filename
        if not path.is_file():
            raise NoSuchFile(f"The model folder {model} has no {filename}.")
        return path
    name, revision = _name_and_revision(model)
    # Importing the hub's client takes longer than a whole recommendation.
    cached = _snapshot(_hub_cache(), name, revision) / filename
    return cached if cached.is_file() else _fetch(name, revision, filename)


def pinned_name(model: str) -> str | None:
    """Its name among `REVISIONS`, if it is one of those at that revision."""
    name, revision = _name_and_revision(model)
    return name if REVISIONS.get(name) == revision and not Path(model).is_dir() else None


def version(model: str) -> str:
    """Changes with the model's files, unless it follows a branch of the hub."""
    if (folder := Path(model).expanduser()).is_dir():
        return file_stamps(sorted(folder.rglob("*")))
    name, revision = _name_and_revision(model)
    return revision if pinned_name(model) else f"{name}@{revision}"


def stage(folder: Path | str, models: Iterable[str] = tuple(REVISIONS)) -> None:
    """Copies the models to `folder`. Hosts with no network then set HF_HUB_CACHE to it."""
    for model in models:
        name, revision = _name_and_revision(model)
        for filename in _FILES.get(name, _TEXT_FILES):
            source = hub_file(model, filename)
            target = _snapshot(Path(folder), name, revision) / filename
            if not target.is_file():
                target.parent.mkdir(parents=True, exist_ok=True)
                Path(shutil.copyfile(source, f"{target}.{os.getpid()}")).replace(target)


def _name_and_revision(model: str) -> tuple[str, str]:
    name, _, revision = model.partition("@")
    name = next((known for known in REVISIONS if known.endswith(f"/{name}")), name)
    return name, revision or REVISIONS.get(name, "main")


def _hub_cache() -> Path:
    caches = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache")
    home = Path(os.environ.get("HF_HOME") or caches / "huggingface")
    return Path(os.environ.get("HF_HUB_CACHE") or home / "hub").expanduser()


def _snapshot(cache: Path, name: str, revision: str) -> Path:
    return cache / f"models--{name.replace('/', '--')}" / "snapshots" / revision


def _fetch(name: str, revision: str, filename: str) -> Path:
    import huggingface_hub

    try:
        cached = huggingface_hub.try_to_load_from_cache(name, filename, revision=revision)
        if isinstance(cached, str):
            return Path(cached)
        if cached is huggingface_hub._CACHED_NO_EXIST:
            raise FileNotFoundError
        return Path(huggingface_hub.hf_hub_download(name, filename, revision=revision))
    except Exception as error:  # The client's errors share no base class.
        answers = (getattr(each, "response", None) for each in (error, error.__cause__))
        if type(error) is FileNotFoundError or any(x and x.status_code == 404 for x in answers):
            raise NoSuchFile(
                f"The hub has no {filename} of a pretrained model {name}. Check the name."
            ) from error
        raise InputError(
            f"Cannot get {filename} of the pretrained model {name} ({type(error).__name__}). "
            "Check the name and the network, or set HF_HUB_CACHE to a folder that holds the model."
        ) from error
