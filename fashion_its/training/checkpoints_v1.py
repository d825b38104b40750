"""The checkpoint of format version 1: one flat tree, which in a bucket is a tar file."""

import json
import tarfile
import tempfile

import jax
import orbax.checkpoint as ocp
from etils import epath

from fashion_its.errors import InputError
from fashion_its.models.method import Variables
from fashion_its.training.checkpoints import FIRST_HOST, Progress
from fashion_its.training.step import State


def find(folder: epath.Path) -> list[epath.Path]:
    """Its files or folders, the latest last."""
    found = [p for p in folder.glob("*") if p.name.isdigit() and (p / "arrays").exists()]
    found += folder.glob("latest.tar")
    return sorted(found, key=lambda path: path.name.zfill(20))


def read(path: epath.Path, like: State) -> tuple[State, Progress, Variables]:
    """The state, the progress and the best weights."""
    if path.suffix == ".tar":
        with tempfile.TemporaryDirectory() as local, path.open("rb") as file:
            tar = tarfile.open(fileobj=file)  # noqa: SIM115
            # Debian 12's Python is older than `filter="data"`, which would check as much.
            inside = (m for m in tar if m.isfile() and m.name[:2] == "./" and ".." not in m.name)
            tar.extractall(local, inside)
            return read(find(epath.Path(local))[-1], like)

    def stored(keys: jax.tree_util.KeyPath, _: object) -> object:
        name = jax.tree_util.keystr(keys, simple=True, separator="-")
        return arrays[name.replace("state-opt_state", "state-optimizer")]

    handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=FIRST_HOST)
    reader = ocp.Checkpointer(handler, multiprocessing_options=FIRST_HOST)
    try:
        arrays = reader.restore(path / "arrays")
        notes = json.loads((path / "progress" / "metadata").read_bytes())
        tree = jax.tree.map_with_path(stored, {"state": like, "best": like.served})
    except Exception as error:
        raise InputError(f"The checkpoint {path} is damaged: {error!r:.300}") from error
    return tree["state"], Progress(**notes | {"placement": []}), tree["best"]
