"""Saving and restoring a run with Orbax.

The state is the same on every device, so the first host saves it alone, as NumPy arrays. Any
topology can restore it, and a failed save is known to all hosts at once.
"""

import contextlib
import dataclasses
import os
import re
import shutil
import tarfile
import tempfile
from collections.abc import Iterator
from typing import Any

import jax
import orbax.checkpoint as ocp
from etils import epath

from fashion_its.errors import InputError, RunError
from fashion_its.models.method import Variables
from fashion_its.storage import files
from fashion_its.training.placement import Placement
from fashion_its.training.step import State


@dataclasses.dataclass
class Progress:
    """What a run knows beyond its state."""

    placement: Placement
    best: Variables  # the weights to serve
    best_step: int = 0
    best_score: float | None = None
    seconds: float = 0.0


def _manager(folder: epath.Path, read_only: bool) -> ocp.CheckpointManager:
    me = jax.process_index()
    options = ocp.CheckpointManagerOptions(
        max_to_keep=1,
        create=False,
        read_only=read_only,
        cleanup_tmp_directories=not read_only,
        enable_async_checkpointing=False,
        multiprocessing_options=ocp.options.MultiprocessingOptions(
            primary_host=me, active_processes={me}, barrier_sync_key_prefix=f"host{me}"
        ),
    )
    return ocp.CheckpointManager(folder, options=options)


@contextlib.contextmanager
def _local(folder: epath.Path, writing: bool) -> Iterator[epath.Path]:
    """In a bucket the checkpoint is one archive, since only a single object is replaced whole."""
    if not files.is_remote(folder):
        yield folder
        return
    archive = folder / "latest.tar"
    with tempfile.TemporaryDirectory() as local:
        if not writing and archive.exists():
            with archive.open("rb") as file, tarfile.open(fileobj=file) as tar:
                tar.extractall(local, filter="data")
        yield epath.Path(local)
        if writing:
            with files.writing(archive) as file, tarfile.open(fileobj=file, mode="w|") as tar:
                tar.add(local, ".")


def _arrays(state: State, best: Variables) -> dict[str, Any]:
    """A flat tree, keyed by path, so that a checkpoint does not depend on Optax's classes."""
    leaves = jax.tree.leaves_with_path({"state": state, "best": best})
    return {jax.tree_util.keystr(path, simple=True, separator="-"): leaf for path, leaf in leaves}


def save(folder: epath.Path, state: State, progress: Progress) -> None:
    """The last checkpoint goes only once this one is whole."""
    notes = {k: v for k, v in vars(progress).items() if k != "best"}
    notes["placement"] = dataclasses.asdict(progress.placement)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with _local(folder, writing=True) as local, _manager(local, read_only=False) as manager:
            arrays = ocp.args.PyTreeSave(_arrays(state, progress.best))
            items = ocp.args.Composite(arrays=arrays, progress=ocp.args.JsonSave(notes))
            manager.save(int(state.step), args=items, force=True)
    except Exception as error:  # TensorStore reports a full disk as a ValueError.
        if not files.is_remote(folder):
            for unfinished in folder.glob("*.orbax-checkpoint-tmp*"):
                shutil.rmtree(unfinished, ignore_errors=True)
        code = re.search(r"os_error_code='(\d+)'", str(error))
        raise RunError(
            f"Could not save step {int(state.step)} in {folder}: "
            f"{os.strerror(int(code[1])) if code else str(error)[:300]}\n"
            "The last checkpoint is intact; make room or mend the storage, and run again."
        ) from error


def restore(folder: epath.Path, like: State) -> tuple[State, Progress] | None:
    """The latest checkpoint, if there is one. `like` gives the state's structure."""
    if not folder.exists():
        return None
    with _local(folder, writing=False) as local, _manager(local, read_only=True) as manager:
        step = manager.latest_step()
        if step is None:
            return None
        try:
            items = ocp.args.Composite(
                arrays=ocp.args.PyTreeRestore(), progress=ocp.args.JsonRestore()
            )
            saved = manager.restore(step, args=items)
            leaves = [saved["arrays"][name] for name in _arrays(like, like.served)]
        except Exception as error:
            raise InputError(
                f"The checkpoint {folder / str(step)} is damaged: {error!r:.300}"
            ) from error
    tree = jax.tree.unflatten(jax.tree.structure({"state": like, "best": like.served}), leaves)
    notes = dict(saved["progress"])
    sizes = notes.pop("placement")
    placement = Placement(**sizes).with_room(dict(sizes["rooms"]))
    return tree["state"], Progress(placement, tree["best"], **notes)
