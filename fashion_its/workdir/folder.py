"""A run's folder. It holds all that serving needs, so it can be moved (docs/formats.md)."""

import dataclasses
from typing import Any

import numpy as np
import polars as pl
import safetensors.numpy
from flax import traverse_util

from fashion_its.configs import Config
from fashion_its.configs.loading import all_presets, flatten, presets_of, unflatten
from fashion_its.configs.settings import Affects, keys_that_affect
from fashion_its.errors import InputError
from fashion_its.features import identity, word_vectors
from fashion_its.features.arrays import FeatureSettings, PostFeatures, Rows, with_text_vector
from fashion_its.models.base import Statistics
from fashion_its.models.method import Variables
from fashion_its.posts import SCHEMA, own_columns
from fashion_its.storage import files
from fashion_its.workdir.modalities import Modalities

FORMAT_VERSION = 2
POST_COLUMNS = (
    "owner",
    "post_id",
    "title",
    "hashtags",
    "image",
    "content",
    "photo",
    "has_image",
    "text_vector",
)
WEIGHTS, FITTED, POSTS = "model.safetensors", "run-inputs.safetensors", "run-posts.parquet"
INTERACTIONS, DATA = "run-interactions.parquet", "run-data"


@dataclasses.dataclass(frozen=True)
class Description:
    """run.json: what was trained on what."""

    config: Config
    data: str  # where it was; empty if it was in memory, and is kept in the workdir
    digest: str  # of the posts, wherever they are
    modalities: Modalities
    width: int  # of a post's vector
    steps: int
    begun_under: int = 1  # a format version, by whose rules the run goes on reading its posts
    plug_ins: dict[str, str] = dataclasses.field(default_factory=dict)  # digests, by config key
    features: str | None = None  # a digest of the photos and models that they were made from
    items: str = ""  # where the table of --items was
    is_shared: bool = False  # whether owners share items
    order: str = ""  # see `timeline.order_of`
    columns: str = ""  # a digest of those that plug-ins read
    # True if `digest` knows photos by their content though the model reads none, as in a study.
    saw_photos: bool = False

    def differences(self, other: "Description") -> list[str]:
        """Why the recipe of `other` cannot continue this run."""
        old, new = flatten(self.config), flatten(other.config)
        fixed = keys_that_affect(Affects.MODEL, Affects.TRIALS)
        fixed += [k for k in keys_that_affect(Affects.VALIDATION) if not (old[k] and new[k])]
        found = [f"{k}: {old[k]!r} there, {new[k]!r} now" for k in fixed if old[k] != new[k]]
        found = found or [
            f"{key}: the code of {new[key]} has changed"
            for key, digest in self.plug_ins.items()
            if other.plug_ins.get(key) != digest
        ]
        is_edited = self.columns != other.columns
        return found or ["data: the posts, or a column that a plug-in reads, differ"] * is_edited


class Workdir:
    def __init__(self, location: files.Location) -> None:
        self.path = files.locate(location)

    def exists(self) -> bool:
        return self.path.is_dir() and (self.path / "run.json").exists()

    def foreign_files(self, description: Description) -> list[str]:
        """Files of someone else's that have the names of a run's."""
        words = word_vectors.carried_files(description.modalities.settings.word_vectors)
        names = (WEIGHTS, FITTED, POSTS, INTERACTIONS, "metrics.jsonl", "checkpoints", *words)
        return [str(self.path / name) for name in names if (self.path / name).exists()]

    def manifest(self) -> dict[str, Any]:
        return files.read_manifest(self.path / "run.json", FORMAT_VERSION) if self.exists() else {}

    def describe(self) -> Description:
        if not self.exists():
            raise InputError(f"{self.path} holds no run; make one with `fashion-its train`.")
        saved = self.manifest()
        try:
            used = saved["modalities"]
            saved |= {
                "config": unflatten(flatten(saved["config"])),
                "modalities": Modalities(
                    **used | {"settings": FeatureSettings(**used["settings"])}
                ),
            }
            return Description(
                **{k: v for k, v in saved.items() if k not in ("format_version", "presets")}
            )
        except (KeyError, TypeError) as error:
            raise self.damaged(error) from error

    def damaged(self, error: Exception) -> InputError:
        return InputError(f"{self.path} is damaged ({error}); restore it.")

    def read_table(self, name: str) -> pl.DataFrame:
        try:
            return files.read_table(self.path / name)
        except (OSError, pl.exceptions.PolarsError) as error:
            raise self.damaged(error) from error

    def read_posts(self) -> pl.DataFrame:
        """The posts that the run was given, with their `part` and whether they are `trained` on."""
        posts = with_text_vector(self.read_table(POSTS))
        if "position" not in posts:
            posts = posts.with_columns(
                position=pl.int_range(pl.len()), time=pl.lit(None, SCHEMA["time"])
            )
        if "photo" in posts:
            return posts
        # Format version 1 kept a photo's digest only as a part of `content`.
        has_image: Any = False
        if self.describe().modalities.image_width:
            bare = identity.content_digests(posts.with_columns(photo=0), version=1)
            has_image = posts["content"] != pl.Series(bare)
        return posts.with_columns(photo=pl.lit(None, pl.UInt64), has_image=has_image)

    def record(self, description: Description) -> None:
        with presets_of(self.manifest()):
            presets = all_presets()
        saved = vars(description) | {
            "presets": presets,
            "config": description.config.to_dict(),
            "modalities": dataclasses.asdict(description.modalities),
        }
        files.write_json(self.path / "run.json", {"format_version": FORMAT_VERSION} | saved)

    def begin(
        self,
        description: Description,
        features: PostFeatures,
        posts: pl.DataFrame,
        fitted: Statistics,
    ) -> None:
        """Records a run, with the split of its timeline, in the order of the data's rows."""
        files.remove_partial_files(self.path)
        self.record(description)
        word_vectors.carry(description.modalities.settings.word_vectors, target=self.path)
        _write_arrays(self.path / FITTED, fitted)
        if description.is_shared:
            owned = posts.select("owner", "post_id", "time", "part", "trained")
            files.write_table(self.path / INTERACTIONS, owned)
            is_trained = pl.col("post_id").is_in(posts.filter("trained")["post_id"].implode())
            posts = features.table.with_columns(part=pl.lit("train"), trained=is_trained)
        else:
            posts = posts.sort("at")
        # Those of a table of posts might say something private of their owners.
        own = own_columns.groups_in(posts) if description.is_shared else []
        kept = posts.select(*POST_COLUMNS, "time", "position", "part", "trained", *own)
        files.write_table(self.path / POSTS, kept)

    def publish(self, variables: Variables) -> None:
        """Makes these the weights that are served."""
        _write_arrays(self.path / WEIGHTS, variables)


def _write_arrays(path: files.Location, tree: dict[str, Any]) -> None:
    flat = traverse_util.flatten_dict(tree, sep="/")
    with files.writing(path) as file:
        file.write(safetensors.numpy.save({k: np.array(v, order="C") for k, v in flat.items()}))


def rows_of_run(
    description: Description, posts: pl.DataFrame, features: PostFeatures
) -> Rows | None:
    """Where each of a run's stored `posts` is in `features`; None if those are other posts."""
    if identity.data_digest(features) != description.digest:
        return None
    key, table = ("owner", "content", "title"), features.table
    if description.is_shared:
        rows = table.select("post_id", at=pl.int_range(pl.len()))
        return posts.select("post_id").join(rows, "post_id", maintain_order="left")["at"].to_numpy()
    if posts.select(key).equals(table.select(key)):
        return np.arange(len(table))
    # Among an owner's equal posts, the older ones were trained on and the newer held out.
    age = pl.col("part").replace_strict({"train": 0, "validation": 1, "test": 2})
    stored = posts.with_row_index().sort(*key, age, ~pl.col("trained"))
    given = table.with_row_index().sort(*key, "held_out", "position")
    if not stored.select(key).equals(given.select(key)):
        return None
    return given["index"].to_numpy().astype(np.int64)[np.argsort(stored["index"].to_numpy())]
