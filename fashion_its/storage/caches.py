"""Where reusable work is kept, and the keys that notice when it is stale."""

import contextlib
import contextvars
import fcntl
import functools
import hashlib
import json
import logging
import os
import shutil
import stat
import tempfile
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path

from fashion_its.errors import InputError

_log = logging.getLogger(__name__)
_OF_POSTS = ("posts", "features", "embedded", "remote")  # the kinds that hold something of posts
# What can be made again, and where one entry of it lies. Only earlier releases wrote `photos`.
_ENTRIES = ("posts/*/", "features/*/*", "embedded/*", "compiled/*", "photos/*/*", "catalogues/*")
_DEFAULT_GB = "20"
_private: contextvars.ContextVar[Path | None] = contextvars.ContextVar("private", default=None)


def cache_dir(kind: str) -> Path:
    """A folder to write in: under $FASHION_ITS_CACHE, or a temporary one if that is read-only."""
    folder = (_private.get() if kind in _OF_POSTS else None) or _cache_root()
    folder /= kind
    if not can_write(folder):
        folder = Path(_stand_in(_cache_root()).name) / kind
        folder.mkdir(exist_ok=True)
    return folder


def cache_entry(kind: str, name: str) -> Path:
    """Where to look for an entry. A read-only cache still gives what it holds."""
    writable, configured = cache_dir(kind) / name, _cache_root() / kind / name
    return configured if not writable.exists() and os.access(configured, os.R_OK) else writable


def cache_folders(kind: str, name: str) -> list[Path]:
    """Where to look for the parts of an entry. New ones go in the first."""
    return list(dict.fromkeys([cache_dir(kind) / name, _cache_root() / kind / name]))


@contextlib.contextmanager
def private() -> Iterator[None]:
    """In this block the cache is read, but nothing of any post is added to it."""
    if is_private():
        yield
        return
    with tempfile.TemporaryDirectory(prefix="fashion-its-") as folder:
        token = _private.set(Path(folder))
        try:
            yield
        finally:
            _private.reset(token)


def is_private() -> bool:
    return _private.get() is not None


@contextlib.contextmanager
def in_use() -> Iterator[None]:
    """Nothing is evicted during this block. The last user to leave trims the cache to its bound."""
    most = _most_bytes()
    with (cache_dir("locks") / "in-use").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_SH)
        yield
        if not is_private():
            with contextlib.suppress(OSError):  # Another process is using it, or it is read-only.
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                _trim(most)


def mark_used(*entries: str | os.PathLike[str]) -> None:
    for entry in entries:
        with contextlib.suppress(OSError):
            os.utime(entry)


def _most_bytes() -> float:
    text = os.environ.get("FASHION_ITS_CACHE_GB") or _DEFAULT_GB
    if not text.replace(".", "", 1).isdecimal():
        raise InputError(f"FASHION_ITS_CACHE_GB is {text!r}; give a number, such as {_DEFAULT_GB}.")
    return float(text) * 1e9


def _trim(most_bytes: float) -> None:
    """Deletes the entries that were used longest ago."""
    entries = [(path.stat(), path) for pattern in _ENTRIES for path in _cache_root().glob(pattern)]
    for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime_ns):
        is_folder = stat.S_ISDIR(status.st_mode)
        most_bytes -= sum(x.stat().st_size for x in path.iterdir()) if is_folder else status.st_size
        if most_bytes < 0:
            shutil.rmtree(path) if is_folder else path.unlink()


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

    # Only the first host writes it. On a restart that host alone would skip the compiling, in
    # which GPUs' hosts wait for each other.
    is_safe = jax.process_count() == 1 or jax.default_backend() == "cpu"
    if is_safe and not jax.config.values["jax_compilation_cache_dir"]:
        jax.config.update("jax_compilation_cache_dir", str(cache_dir("compiled")))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.0)
        # A program that finds no room, or was cut short, is just compiled again.
        warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")


def file_stamps(paths: Iterable[str | Path]) -> str:
    """A digest that changes when any of these files is edited, replaced, added or removed."""
    digest = hashlib.sha256()
    for path in paths:
        try:
            status = os.stat(path)  # noqa: PTH116, as a Path for each of a million photos is slow
            stamp = f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
        except (OSError, ValueError):
            stamp = "missing"
        digest.update(os.fsencode(f"{path} {stamp}\n"))
    return digest.hexdigest()[:24]
