"""Replacing the dataset in a folder, whole or not at all, and touching no other file."""

import contextlib
import json
import shutil
import tempfile
from collections.abc import Iterator

from etils import epath

from fashion_its.datasets import folder
from fashion_its.errors import InputError
from fashion_its.storage import files
from fashion_its.storage.caches import cache_dir

# Both lie inside the target, where the next run finds them if this one is killed.
_STAGING = ".fashion-its-staging"
_UNFINISHED = ".unfinished"  # lists the files that are ours while there is no manifest


def require_free(target: epath.Path) -> None:
    """Refuses a place that holds something other than a dataset."""
    if not target.exists() or folder.is_prepared(target) or (target / _UNFINISHED).exists():
        return
    if not target.is_dir() or any(not path.name.startswith(".") for path in target.iterdir()):
        raise InputError(f"{target} exists and is no prepared dataset; choose another --out.")


@contextlib.contextmanager
def publishing(target: epath.Path) -> Iterator[epath.Path]:
    """A local folder to fill, whose files then move to `target`. The caller holds its lock."""
    with contextlib.ExitStack() as stack:
        target.mkdir(parents=True, exist_ok=True)
        if files.is_remote(target):
            local = tempfile.TemporaryDirectory(dir=cache_dir("scratch"))
            staging = epath.Path(stack.enter_context(local))
        else:
            staging = target / _STAGING
            shutil.rmtree(staging, ignore_errors=True)
            stack.callback(shutil.rmtree, staging, ignore_errors=True)
            staging.mkdir()
        yield staging
        _replace(staging, target)


def _replace(staging: epath.Path, target: epath.Path) -> None:
    new = sorted((path.name for path in staging.iterdir()), key=folder.MANIFEST.__eq__)
    old = folder.own_files(target) if folder.is_prepared(target) else set()
    if (target / _UNFINISHED).exists():  # Format version 1 left it empty.
        old |= set(json.loads((target / _UNFINISHED).read_text() or "null") or new)
    for name in new:
        if name not in old and (target / name).exists():
            raise InputError(
                f"The dataset would overwrite {target / name}, which `prepare` did not write. "
                "Move that file, or choose another --out."
            )
    files.remove_partial_files(target)
    files.write_json(target / _UNFINISHED, sorted({*old, *new}))
    for name in (folder.MANIFEST, *old):
        (target / name).unlink(missing_ok=True)
    for name in new:  # The manifest goes last.
        (files.copy if files.is_remote(target) else shutil.move)(staging / name, target / name)
    (target / _UNFINISHED).unlink()
