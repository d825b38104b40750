"""Where reusable work is kept, and the keys that notice when it is stale."""

import functools
import hashlib
import json
import logging
import os
import tempfile
import warnings
from collections.abc import Iterable
from pathlib import Path

_log = logging.getLogger(__name__)


def cache_dir(kind: str) -> Path:
    """A folder to write in: under $FASHION_ITS_CACHE, or a temporary one if that is read-only."""
    folder = _cache_root() / kind
    if not can_write(folder):
        folder = Path(_stand_in(_cache_root()).name) / kind
        folder.mkdir(exist_ok=True)
    return folder


def cache_entry(kind: str, name: str) -> Path:
    """Where to look for an entry. A read-only cache still gives what it holds."""
    writable, configured = cache_dir(kind) / name, _cache_root() / kind / name
    return configured if not writable.exists() and os.access(configured, os.R_OK) else writable


def can_write(folder: str | os.PathLike[str]) -> bool:
    """Creates the folder if it can."""
    try:
        Path(folder).mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return False
    return True


def _cache_root() -> Path:
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("FASHION_ITS_CACHE") or home / "fashion-its").absolute()


@functools.cache
def _stand_in(root: Path) -> tempfile.TemporaryDirectory[str]:
    _log.warning("Cannot write in the cache %s, so nothing new is kept for later runs.", root)
    return tempfile.TemporaryDirectory(prefix="fashion-its-")


def fingerprint(*parts: object) -> str:
    """A short digest of JSON-like values."""
    text = json.dumps(parts, sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:24]


def enable_compile_cache() -> None:
    """Keeps compiled programs between runs, unless the user has set JAX's own cache up."""
    import jax

    if not jax.config.values["jax_compilation_cache_dir"]:
        jax.config.update("jax_compilation_cache_dir", str(cache_dir("compiled")))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.0)
        # A program that finds no room, or was cut short, is just compiled again.
        warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")


def file_stamps(paths: Iterable[str | Path]) -> str:
    """A digest that changes when any of these files is edited, replaced, added or removed."""
    digest = hashlib.sha256()
    for path in paths:
        try:
            stat = os.stat(path)  # noqa: PTH116, as a Path for each of a million photos is slow
            stamp = f"{stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}"
        except (OSError, ValueError):
            stamp = "missing"
        digest.update(os.fsencode(f"{path} {stamp}\n"))
    return digest.hexdigest()[:24]
