"""The model that a workdir holds, and posts as that model reads and encodes them."""

import dataclasses
import functools
import hashlib
import logging
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import polars as pl
import safetensors.numpy
from etils import epath
from flax import traverse_util

from fashion_its.datasets import sources
from fashion_its.errors import InputError
from fashion_its.features import column_values, extract, identity, ngrams, word_vectors
from fashion_its.features.arrays import GIVEN, PostFeatures, is_empty
from fashion_its.features.chunks import cached_rows
from fashion_its.features.photos.extraction import kind_of
from fashion_its.posts import Needs, TableOptions
from fashion_its.ranking.scorer import Encoded, Scorer
from fashion_its.runtime import hosts
from fashion_its.runtime.mesh import device_mesh
from fashion_its.storage import files
from fashion_its.storage.caches import cache_entry, can_write, fingerprint
from fashion_its.workdir import recipe
from fashion_its.workdir.folder import DATA, FITTED, INTERACTIONS, WEIGHTS, Workdir, rows_of_run

_log = logging.getLogger(__name__)
_DIGEST_LENGTH = 16
_VERSION_1_CHANNELS = {"habits": "hashed", "rare": "idf"}


class Trained:
    """A workdir's best model, ready to encode and score."""

    def __init__(self, location: files.Location) -> None:
        self.workdir = Workdir(location)
        files.refresh(self.workdir.path / WEIGHTS)
        self.description = self.workdir.describe()
        self.config, self.modalities = self.description.config, self.description.modalities
        if not (self.workdir.path / WEIGHTS).exists():
            raise InputError(f"{self.workdir.path} has no checkpoint yet; run `train` on it again.")
        self.posts = self.workdir.read_posts()
        try:
            contents = [(self.workdir.path / name).read_bytes() for name in (WEIGHTS, FITTED)]
            variables, fitted = (
                traverse_util.unflatten_dict(safetensors.numpy.load(c), sep="/") for c in contents
            )
        except (OSError, safetensors.SafetensorError) as error:
            raise self.workdir.damaged(error) from error
        self.fitted = {_VERSION_1_CHANNELS.get(name, name): fitted[name] for name in fitted}
        self._weights_digest = fingerprint([hashlib.sha256(c).hexdigest() for c in contents])
        self.variables = {"params": {}, "stats": {}} | variables
        is_shared = self.description.is_shared
        self.interactions = self.workdir.read_table(INTERACTIONS) if is_shared else None
        self.owned = self.posts if self.interactions is None else self.interactions  # who has which
        self.owners = self.owned.filter("trained")["owner"].unique().sort().to_list()
        config = recipe.with_precision(self.config, self.modalities)
        self.method = recipe.build_method(
            config,
            len(self.owners),
            self.description.width,
            self.fitted,
            bool(self.description.order),
        )
        self.columns = self.method.metric.reads_columns
        self._transform = recipe.transform_of(self.method.encoder)
        code = recipe.code_digests(config)
        self._encoder_code = code.get("model.encoder")
        for key in ("model.encoder", "model.metric"):
            if self.description.plug_ins.get(key, code.get(key)) != code.get(key):
                _log.warning("The code of %s has changed since training; the new code runs.", key)

    @functools.cached_property
    def scorer(self) -> Scorer:
        options = {"tables": self.config.train.tables, "may_fuse": self.config.fused_scan}
        return Scorer(self.method, self.variables, device_mesh(), **options)

    def features(
        self,
        source: sources.Source,
        options: TableOptions,
        needs: Needs = Needs.OWNER_AND_CONTENT,
        items: sources.Source = None,
    ) -> PostFeatures:
        """Any posts, with the features that this model was trained on."""
        settings = self.modalities.settings
        if self.description.saw_photos and sources.is_named(source) and source == self.data:
            photos = {key: self.config.features[key] for key in ("image", "label_maps")}
            settings = dataclasses.replace(settings, **photos)
        word_vectors.carry(settings.word_vectors, source=self.workdir.path)
        sources.require_usable_options(source, options, strict=False)
        options = dataclasses.replace(options, other_columns=bool(self.columns))
        features = sources.load_features(source, settings, options, needs, items)
        features = extract.as_computed(features, settings)
        if (
            self.columns
            and needs != Needs.ID
            and not features.table.select(is_empty().all()).item()
        ):
            column_values.require(features, self.columns)
        features = column_values.attached(features, features, self.columns)
        if self.description.begun_under == 1:
            return identity.as_version_1(features)
        if self.modalities.image_width and self.modalities.image_dtype == "bfloat16":
            return identity.rounded(features)
        if self.modalities.image_width and identity.is_rounded(features):  # Not to be compared.
            return features.replace(
                table=features.table.with_columns(photo=pl.lit(None, pl.UInt64))
            )
        return features

    @property
    def data(self) -> str:
        """Where the training data is."""
        return self.description.data or str(self.workdir.path / DATA)

    @property
    def training_options(self) -> TableOptions:
        return recipe.table_options(self.config, self.data, self.description.begun_under)

    def training_features(self) -> PostFeatures:
        """The training data, read again, in the order of `posts`."""
        data = self.data
        try:
            features = self.features(
                data, self.training_options, items=self.description.items or None
            )
        except InputError as error:
            raise InputError(
                f"Cannot read the training data again, so name the data: {error}"
            ) from error
        if (own := self.as_own(features)) is None:
            raise InputError(f"{data} has changed since training; name the data to use it anyway.")
        return own

    def as_own(self, features: PostFeatures) -> PostFeatures | None:
        """`features` in the order of `posts`, if they are the very posts that `train` was given."""
        rows = rows_of_run(self.description, self.posts, features)
        if rows is None:
            return None
        return features if (rows[1:] > rows[:-1]).all() else features.take(rows)

    def warm_up_features(self) -> None:
        """Loads and compiles the backbones."""
        from fashion_its.features import sentences

        settings = self.modalities.settings
        if settings.sentences not in ("", GIVEN):
            sentences.warm_up(settings.sentences, settings.recipe)
        if settings.image not in ("", GIVEN):
            kind_of(settings).warm_up(settings)

    def inputs(self, features: PostFeatures) -> PostFeatures:
        inputs = self._transform.transform(self.modalities.select(features), self.fitted)
        return column_values.attached(inputs, features, self.columns)

    def readable(self, posts: pl.DataFrame) -> pl.Series:
        """Whether each post has anything that the model reads."""
        columns = self.modalities.readable(self._transform.reads)
        if self._knows_ids:
            columns["post_id"] = pl.col("post_id").is_in(self._trained_ids)
        return posts.select(pl.any_horizontal(columns.values())).to_series()

    @property
    def _knows_ids(self) -> bool:
        return self.description.is_shared and "ids" in self._transform.reads

    @functools.cached_property
    def _trained_ids(self) -> pl.Series:
        return self.posts.filter("trained")["post_id"].implode()

    @property
    def reads(self) -> str:
        """For messages about posts that are not `readable`."""
        columns = " or ".join(self.modalities.readable(self._transform.reads))
        return (
            f"The model reads only a post's {columns}. If that is under another name, give it "
            "with --config.table.columns."
        )

    @property
    def _encoding(self) -> tuple[Any, Any]:
        """All that decides a post's encoding, but for the post and its features."""
        # Stored catalogues are named after this, so what is newer than they are counts only if set.
        settings = self.config.model.to_dict()
        newer = [settings.pop("encoder_options"), repr(self.columns) * bool(self.columns)]
        model = self._weights_digest, settings, self._encoder_code, *newer * any(newer)
        modalities = {k: v for k, v in vars(self.modalities).items() if k != "text_width"}
        return model, (self.config.precision, self.description.begun_under, modalities)

    def encodes_like(self, other: "Trained") -> bool:
        return other is self or other._encoding == self._encoding

    def encode_items(self, features: PostFeatures) -> np.ndarray:
        """Encodes those that the cache lacks. All hosts must call this together."""
        table = features.table
        # Version 1's `content` does not tell where a title ends.
        keys = (
            ngrams.scramble(table["content"].to_numpy()) + table["title"].str.len_bytes().to_numpy()
        )
        if self._knows_ids:
            keys = (
                keys
                + identity.id_digests(table) * table["post_id"].is_in(self._trained_ids).to_numpy()
            )
        keys = identity.with_digits(keys, column_values.digits(table, self.columns))
        stamp = extract.settings_stamp(self.modalities.settings)
        name = f"encoded-{fingerprint(*self._encoding, stamp)}"

        def encode(rows: np.ndarray) -> np.ndarray:
            return self.scorer.encode(self.inputs(features.take(rows)))

        like = self.scorer.encoded_like(self.inputs(features.take(np.arange(1))))
        return cached_rows(name, keys, *like, encode, together=True)

    def encoding_key(self, posts: pl.DataFrame, features_stamp: str | None) -> str:
        """A digest of all that decides these posts' encodings."""
        rows = identity.rows_digest(posts)
        if self._knows_ids:
            rows += hashlib.sha256(posts.select("post_id").write_csv().encode()).hexdigest()
        if self.columns:
            rows += hashlib.sha256(column_values.digits(posts, self.columns).tobytes()).hexdigest()
        digest = fingerprint(*self._encoding, rows, features_stamp)
        return digest[:_DIGEST_LENGTH]

    def encoded(
        self, location: files.Location, read: Callable[[], PostFeatures], download: bool = True
    ) -> Encoded:
        """The inputs that `read()` gives, encoded once and kept at `location`.

        From a bucket, each of several hosts reads only the rows that it comes to need.
        """
        path = files.locate(location)
        if not all(hosts.gather(path.exists())):
            inputs = read()
            blocks = self.scorer.encode_blocks(inputs)
            in_workdir = path.parent == self.workdir.path
            if hosts.is_first() or not (in_workdir or path.exists()):
                files.write_array(path, len(inputs), blocks)
            for _ in blocks:  # A host that does not write still encodes its part.
                pass
            hosts.barrier()
            files.refresh(path)
        rows = files.open_array(path)
        return rows[:] if download and jax.process_count() == 1 else rows

    def encoded_posts(self, inputs: PostFeatures | None = None, download: bool = True) -> Encoded:
        """The encodings of `posts`. `inputs` spares reading the training data again."""
        path: Any = self._catalogue_path(self.encoding_key(self.posts, self.description.features))
        # Format version 1 named the file after the weights alone, whatever a plug-in's code was.
        older = self._catalogue_path(self._weights_digest[:_DIGEST_LENGTH])
        has_older = self.description.features is None and older.exists()
        if has_older and not self._encoder_code:
            path = older
        elif not (path.exists() or files.is_remote(path) or can_write(path.parent)):
            path = cache_entry("catalogues", path.name)
        try:
            return self.encoded(
                path, lambda: inputs or self.inputs(self.training_features()), download
            )
        except InputError:
            if not has_older:
                raise
            return files.open_array(older)[:]

    def _catalogue_path(self, digest: str) -> epath.Path:
        return self.workdir.path / f"run-posts-{digest}.npy"

    def remove_stale_catalogues(self) -> None:
        current = self._catalogue_path(self.encoding_key(self.posts, self.description.features))
        for path in self.workdir.path.glob(self._catalogue_path("[0-9a-f]" * _DIGEST_LENGTH).name):
            if path != current:
                path.unlink()
