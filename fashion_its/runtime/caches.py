"""Where reusable work is kept, and the keys that notice when it is stale."""

import hashlib
import json
import os
from collections.abc import Iterable
from pathlib import Path


def cache_dir(kind: str) -> Path:
    """A folder under $FASHION_ITS_CACHE, by default ~/.cache/fashion-its."""
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    folder = Path(os.environ.get("FASHION_ITS_CACHE") or home / "fashion-its").absolute() / kind
    folder.mkdir(parents=True, exist_ok=True)
    return folder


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
