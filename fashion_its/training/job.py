"""Everything that a run needs, assembled from a config and some posts."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import polars as pl
from jaxtyping import Array, UInt32

from fashion_its.configs import Config
from fashion_its.errors import InputError
from fashion_its.features import column_values
from fashion_its.features.arrays import PostFeatures, is_mostly_shared
from fashion_its.features.transforms import fit_standardiser
from fashion_its.models.base import Batch, Metric, Statistics
from fashion_its.models.method import Method, Variables
from fashion_its.ranking import protocols
from fashion_its.ranking.fusing import can_fuse, is_fused
from fashion_its.runtime import tables
from fashion_its.runtime.platforms import platform
from fashion_its.runtime.shapes import ceil_div
from fashion_its.store import splits
from fashion_its.store.index import build_index, described
from fashion_its.store.sampler import Calibration, Sampler
from fashion_its.store.shards import host_batch
from fashion_its.store.timeline import flattened, order_of
from fashion_its.training import memory
from fashion_its.training.checkpoints import Progress
from fashion_its.training.loss import Loss
from fashion_its.training.placement import Placement, fit_placement
from fashion_its.training.step import Optimizer, State
from fashion_its.training.strategy import gradient_draws, with_strategy
from fashion_its.training.validation import Validation, calibration_trials, held_out_trials
from fashion_its.workdir import recipe


class Job:
    def __init__(
        self,
        config: Config,
        features: PostFeatures,
        split: pl.DataFrame | None = None,
        order: str | None = None,
        metric: Metric | None = None,
    ) -> None:
        """A resumed run brings its `order`, and its `split`: each row's `part` and `trained`.

        A `metric` takes the place of the config's.
        """
        train, self.is_shared = config.train, features.interactions is not None
        self.config, self.features = config, features
        self.inputs: PostFeatures
        self.training_inputs: PostFeatures  # by a fit that has not seen all owners
        self.order = order_of(features) if order is None else order
        if split is None:
            self.posts = recipe.split_posts(features, config)
        else:
            self.posts = splits.with_split(features, split)
        trained = self.posts.filter("trained")
        rows = np.unique(trained["at"]) if self.is_shared else trained["at"].to_numpy()
        self.modalities = recipe.modalities_of(features, rows, config)
        config = recipe.with_precision(config, self.modalities)
        bare = Method(recipe.build_encoder(config), metric or recipe.build_method(config).metric)
        self._require_usable(bare.metric)
        trained = self._fit(self.modalities.select(features), trained, bare)
        standardise = getattr(bare.encoder, "standardise", False)
        self.stats = fit_standardiser(self.inputs, rows) if standardise else {}
        by_post = train.draw == "posts" or not bare.metric.uses_history
        self.index, self.owners = build_index(trained, by_post, bool(self.order), self.is_shared)
        encoder = recipe.build_encoder(config, self.fitted)
        self.width = recipe.encoded_width(encoder, self._example(), self.stats)
        sizes = (len(self.owners), self.width, self.fitted, bool(self.order))
        self.method = Method(encoder, metric or recipe.build_method(config, *sizes).metric)
        self.inputs, self.training_inputs = (
            column_values.attached(inputs, features, self.method.metric.reads_columns)
            for inputs in (self.inputs, self.training_inputs)
        )
        self.encoded_width = self.width + self.method.column_digits
        self.objective = recipe.build_objective(config)
        self.sampler = with_strategy(self._sampler(), config, self.objective)
        if weigher := self.sampler.weigher:
            column_values.require(features, weigher.reads_columns)
            columns = column_values.values(features.table, weigher.reads_columns)
            self.index = described(self.index, columns)
        epoch = self.sampler.epoch_size(self.index)
        self.steps = train.steps
        if train.steps is None:
            self.steps = ceil_div(train.epochs * epoch, train.batch_size)
        self.optimizer = Optimizer(
            train.optimizer,
            train.learning_rate,
            train.momentum,
            train.weight_decay,
            train.warmup_steps,
            ceil_div(train.decay_epochs * epoch, train.batch_size),
            train.decay_factor,
            train.average,
        )

    def _require_usable(self, metric: Metric) -> None:
        name = f"model.metric={self.config.model.metric}"
        if not metric.uses_history and self.config.protocol != splits.BRANDS and not self.is_shared:
            raise InputError(
                f"{name} knows only the brands that it is trained on, so it needs protocol=brands."
            )
        if metric.order_matters and not self.order:
            raise InputError(
                f"{name} reads items in their order; give {self.features.source} a time column."
            )
        column_values.require(self.features, metric.reads_columns)

    def _fit(self, features: PostFeatures, trained: pl.DataFrame, method: Method) -> pl.DataFrame:
        """Fits the transform, and gives the posts to draw from, calibration owners last."""
        host, metric = recipe.transform_of(method.encoder), method.metric
        self.fitted = in_training = host.fit(*flattened(features, trained))
        self._calibration = trained.clear()
        if metric.calibrated:
            # The more that owners share, the more the encoder has to learn from them.
            most, self._period = (1 / 8, 4) if is_mostly_shared(trained["at"]) else (1 / 2, 2)
            marked = splits.calibration_owners(trained, most)
            self._calibration, others = trained.filter(marked), trained.filter(~marked)
            in_training = host.refit(*flattened(features, others), self.fitted)
            trained = pl.concat([others, self._calibration])
        elif host.cross_fitted and metric.uses_history and (halves := splits.halves(trained)):
            apart = host.fit(*flattened(features, halves[0]))
            if apart.keys() == self.fitted.keys():  # Else a modality is too rare to be in both.
                trained, in_training = halves[1], apart
        self.inputs = self.training_inputs = host.transform(features, self.fitted)
        if in_training is not self.fitted:
            self.training_inputs = host.transform(features, in_training)
        return trained

    def _sampler(self) -> Sampler:
        train, by_owner = self.config.train, self.method.metric.uses_history
        wants_posts = self.objective.candidates == "posts"
        calibration, by_post = None, train.draw == "posts"
        if len(self._calibration):
            posts = len(self.index.rows) - len(self._calibration)
            first = posts if by_post else self.index.owners[posts]
            anchors = int(np.searchsorted(self.index.anchors, first))
            calibration = Calibration(self._period, anchors, posts)
        return Sampler(
            train.batch_size,
            train.set_size if by_owner else 0,
            train.negatives if wants_posts else 0,
            train.negative_source if wants_posts else "shared",
            train.positives if by_owner else 1,
            train.least_set_size,
            by_post,
            calibration,
        )

    def _example(self) -> Batch:
        return host_batch(self.inputs, len(self.inputs), 2, dict.fromkeys(self.inputs.words, 2))

    def first_state(self) -> State:
        """On the host's own processor if its tables might outgrow a device."""
        is_large = tables.should_shard(self._shapes, self.config.train.tables, jax.device_count())
        with jax.default_device(jax.local_devices(backend="cpu")[0] if is_large else None):
            return self._first_state()

    def _first_state(self) -> State:
        plan = (self.method, self.optimizer, self.sampler)
        return _first_state(*plan, jnp.uint32(self.config.seed), self._example(), self.stats)

    @functools.cached_property
    def _shapes(self) -> Variables:
        return jax.eval_shape(self._first_state).variables

    @property
    def gradient_draws(self) -> int:
        return gradient_draws(self.config, self.sampler, self.index, self.objective)

    def placement(self, devices: int, kind: str = "") -> Placement:
        """`kind` is the devices' platform, if it is not this machine's."""
        train = self.config.train
        sizes = (
            devices,
            train.tile,
            self.sampler.hard or self.gradient_draws,
            (kind or platform()) != "cpu",
        )
        placement = fit_placement(self.inputs, self.sampler, self.index, *sizes)
        sharded = tables.should_shard(self._shapes, train.tables, devices)
        return dataclasses.replace(placement, shards_tables=sharded)

    def is_over(self, step: int, progress: Progress) -> bool:
        """A long run gets longer to improve than `train.patience`, as it improves more slowly."""
        train = self.config.train
        waited = step - step % max(train.eval_every, 1) - progress.best_step
        may_stop = train.patience and train.eval_every and progress.best_score is not None
        return step >= self.steps or bool(
            may_stop and waited >= max(train.patience, progress.best_step // 3)
        )

    def loss(self, placement: Placement, tried: bool = True) -> Loss:
        """All hosts must call this together. A trial of the fused scan needs the real devices."""
        may_fuse = placement.drawn and self.config.fused_scan
        fused = bool(may_fuse) and (
            is_fused(self.method, self.width) if tried else can_fuse(self.method)
        )
        return Loss(self.method.for_training(), self.objective, self.sampler, placement, fused)

    @functools.cached_property
    def validation(self) -> Validation | None:
        config, items = self.config, len(self.inputs) if self.is_shared else None
        if config.train.hold_out:
            inputs, trials = self.inputs, held_out_trials(self.posts, config, items)
        elif len(self._calibration):
            inputs = self.training_inputs
            trials = calibration_trials(self._calibration, config, items, bool(self.order))
        else:
            return None
        if trials.facts["owners"] < 2:
            return None
        uses_history = self.method.metric.uses_history
        scores = protocols.ModelScores(trials, inputs, self.owners, uses_history, self.order)
        scores.keep_in_memory()
        return Validation(self.method, trials, scores, self.config.train.tables)


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _first_state(
    method: Method,
    optimizer: Optimizer,
    sampler: Sampler,
    seed: UInt32[Array, ""],
    example: Batch,
    stats: Statistics,
) -> State:
    variables = method.init(jax.random.key(seed), example, stats)
    if sampler.memory_steps:
        width = len(variables["stats"]["metric"]["centre"]) + method.column_digits
        variables[tables.BANK] = memory.empty(sampler, width)
    return optimizer.start(seed, variables)
