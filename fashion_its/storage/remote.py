"""Local copies of tables and photos in a bucket, for readers that need real files."""

import os
import shutil
from pathlib import Path

import filelock
import fsspec

from fashion_its.errors import InputError
from fashion_its.storage.caches import cache_dir, fingerprint
from fashion_its.storage.files import Location


def mirrored(url: Location) -> Path:
    """A copy of a file or folder in the cache, made anew when any file in it has changed."""
    system, path = fsspec.url_to_fs(os.fspath(url))
    system.invalidate_cache()
    found = {name: info for name, info in system.find(path, detail=True).items() if name[-1] != "/"}
    if not found:
        raise InputError(f"There is no file or folder {url}.")
    home = cache_dir("remote") / fingerprint(os.fspath(url))
    parent, stamp = path.rstrip("/").rpartition("/")[0], home.with_suffix(".stamp")
    copies = [home / name.removeprefix(parent).lstrip("/") for name in found]
    if any(".." in copy.parts for copy in copies):
        raise InputError(f"A file under {url} has .. in its name; rename it.")
    with filelock.FileLock(home.with_suffix(".lock")):
        if not stamp.exists() or stamp.read_text() != fingerprint(found):
            stamp.unlink(missing_ok=True)
            shutil.rmtree(home, ignore_errors=True)
            system.get(list(found), list(map(str, copies)))
            stamp.write_text(fingerprint(found))
    return home / path.rstrip("/").rpartition("/")[2]
