"""A run's folder. It holds all that serving needs, so it can be moved (docs/formats.md)."""

import dataclasses
import functools
import hashlib
from collections.abc import Callable
from typing import Any

import numpy as np
import polars as pl
import safetensors.numpy
from flax import traverse_util

from fashion_its.configs import Config
from fashion_its.configs.loading import flatten, unflatten
from fashion_its.datasets import sources
from fashion_its.errors import InputError
from fashion_its.features import word_vectors
from fashion_its.features.arrays import FeatureSettings, PostFeatures
from fashion_its.models.base import Statistics
from fashion_its.models.method import Method, Variables
from fashion_its.posts import TableOptions
from fashion_its.ranking.scorer import Encoded, Scorer
from fashion_its.runtime import files, hosts
from fashion_its.runtime.caches import fingerprint
from fashion_its.runtime.mesh import device_mesh
from fashion_its.training import recipe
from fashion_its.training.recipe import Modalities

FORMAT_VERSION = 1
POST_COLUMNS = ("owner", "post_id", "title", "hashtags", "image", "content")
# What a resumed run may change. Of the table's options only the result counts: the data's digest.
_FREE = (
    "train.steps train.epochs train.log_every train.checkpoint_every train.eval_every "
    "train.profile train.store train.tile eval.draws eval.conventions"
)


@dataclasses.dataclass(frozen=True)
class Description:
    """run.json: what was trained on what."""

    config: Config
    data: str  # where it was
    digest: str  # of the posts, wherever they are
    modalities: Modalities
    width: int  # of an encoded post
    steps: int

    def differences(self, other: "Description") -> list[str]:
        """Why `other` cannot continue this run."""
        old, new = flatten(self.config), flatten(other.config)
        for values in (old, new):
            values["validation (train.eval_every > 0)"] = values["train.eval_every"] > 0
        found = [
            f"{key}: {old.get(key)!r} there, {new[key]!r} now"
            for key in new
            if old.get(key) != new[key]
            and key not in _FREE.split()
            and not key.startswith("table.")
        ]
        if self.digest != other.digest and not found:
            found.append(f"data: the posts of {other.data} are not those it was trained on")
        return found


class Workdir:
    def __init__(self, location: files.Location) -> None:
        self.path = files.locate(location)

    def exists(self) -> bool:
        return self.path.is_dir() and (self.path / "run.json").exists()

    def foreign_files(self) -> list[str]:
        """Files of someone else's that have the names of a run's."""
        names = ("model.safetensors", "metrics.jsonl", "checkpoints")
        return [str(self.path / name) for name in names if (self.path / name).exists()]

    def describe(self) -> Description:
        if not self.exists():
            raise InputError(f"{self.path} holds no run; make one with `fashion-its train`.")
        saved = files.read_manifest(self.path / "run.json", FORMAT_VERSION)
        used = saved["modalities"]
        modalities = Modalities(**used | {"settings": FeatureSettings(**used["settings"])})
        config = unflatten(flatten(saved["config"]))
        return Description(
            config, saved["data"], saved["digest"], modalities, saved["width"], saved["steps"]
        )

    def begin(self, description: Description, posts: pl.DataFrame, fitted: Statistics) -> None:
        """Records a run, with the timeline of its posts in the order of the data's rows."""
        word_vectors.carry(description.modalities.settings.word_vectors, target=self.path)
        kept = posts.sort("at").select(*POST_COLUMNS, "part", "trained")
        files.write_table(self.path / "run-posts.parquet", kept)
        _write_arrays(self.path / "run-inputs.safetensors", fitted)
        saved = vars(description) | {
            "config": description.config.to_dict(),
            "modalities": dataclasses.asdict(description.modalities),
        }
        files.write_json(self.path / "run.json", {"format_version": FORMAT_VERSION} | saved)

    def publish(self, variables: Variables) -> None:
        """Makes these the weights that are served."""
        _write_arrays(self.path / "model.safetensors", variables)


def _write_arrays(path: files.Location, tree: dict[str, Any]) -> None:
    flat = traverse_util.flatten_dict(tree, sep="/")
    with files.writing(path) as file:
        file.write(safetensors.numpy.save({k: np.array(v, order="C") for k, v in flat.items()}))


class Trained:
    """A workdir's best model, ready to encode and score."""

    def __init__(self, location: files.Location) -> None:
        self.workdir = Workdir(location)
        self.description = self.workdir.describe()
        self.config, self.modalities = self.description.config, self.description.modalities
        weights = self.workdir.path / "model.safetensors"
        if not weights.exists():
            raise InputError(f"{self.workdir.path} has no checkpoint yet; run `train` on it again.")
        try:
            self.posts = files.read_table(self.workdir.path / "run-posts.parquet")
            contents = [
                p.read_bytes() for p in (weights, weights.with_name("run-inputs.safetensors"))
            ]
            variables, self.fitted = (
                traverse_util.unflatten_dict(safetensors.numpy.load(c), sep="/") for c in contents
            )
        except (OSError, safetensors.SafetensorError, pl.exceptions.PolarsError) as error:
            raise InputError(f"{self.workdir.path} is damaged ({error}); restore it.") from error
        self.digest = fingerprint([hashlib.sha256(c).hexdigest() for c in contents])[:16]
        self.variables = {"params": {}, "stats": {}} | variables
        self.owners = self.posts.filter("trained")["owner"].unique().sort().to_list()
        self.method: Method = recipe.build_method(
            self.config, len(self.owners), self.description.width, self.fitted
        )

    @functools.cached_property
    def scorer(self) -> Scorer:
        return Scorer(self.method, self.variables, device_mesh())

    def features(
        self, source: sources.Source, options: TableOptions, need_owner: bool = True
    ) -> PostFeatures:
        """Any posts, with the features that this model was trained on."""
        word_vectors.carry(self.modalities.settings.word_vectors, source=self.workdir.path)
        return sources.load_features(source, self.modalities.settings, options, need_owner)

    def training_features(self) -> PostFeatures:
        data = self.description.data
        try:
            features = self.features(data, recipe.table_options(self.config))
        except InputError as error:
            raise InputError(
                f"Cannot read the training data again, so name the data: {error}"
            ) from error
        if data_digest(features) != self.description.digest:
            raise InputError(f"{data} has changed since training; name the data to use it anyway.")
        return features

    def inputs(self, features: PostFeatures) -> PostFeatures:
        return self.method.encoder.inputs(self.modalities.select(features), self.fitted)

    def encoded(self, location: files.Location, read: Callable[[], PostFeatures]) -> Encoded:
        """The inputs that `read()` gives, encoded once and kept at `location`."""
        path = files.locate(location)
        if not all(hosts.gather(path.exists())):
            inputs = read()
            blocks = self.scorer.encode_blocks(inputs)
            in_workdir = path.parent == self.workdir.path
            if hosts.is_first() or not in_workdir:
                files.write_array(path, len(inputs), blocks)
            for _ in blocks:  # A host that does not write still encodes its part.
                pass
            hosts.barrier()
        return files.open_array(path)[:]

    @property
    def catalogue_path(self) -> Any:
        return self.workdir.path / f"run-posts-{self.digest}.npy"

    def remove_stale_catalogues(self) -> None:
        for path in self.workdir.path.glob(f"run-posts-{'?' * len(self.digest)}.npy"):
            if path != self.catalogue_path:
                path.unlink()


def data_digest(features: PostFeatures) -> str:
    """Identifies posts by what training sees of them, not by where they are stored."""
    table = features.table.sort("owner", "position")
    digest = hashlib.sha256(table["content"].to_numpy().tobytes())
    for part in table.select("owner", "split", "held_out", "greyscale").iter_slices(100_000):
        digest.update(part.write_csv().encode())
    return digest.hexdigest()[:24]
