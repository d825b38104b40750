"""Everything that a run needs, assembled from a config and some posts."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import polars as pl
from jax.sharding import Mesh
from jaxtyping import Array, UInt32

from fashion_its.configs import Config
from fashion_its.errors import InputError
from fashion_its.features.arrays import PostFeatures
from fashion_its.features.transforms import fit_standardiser
from fashion_its.models.base import Batch, Statistics
from fashion_its.models.method import Method, Variables
from fashion_its.ranking import protocols
from fashion_its.ranking.scorer import Scorer
from fashion_its.runtime.shapes import ceil_div
from fashion_its.store import splits
from fashion_its.store.sampler import Sampler, build_index
from fashion_its.store.shards import host_batch
from fashion_its.training.loss import Loss
from fashion_its.training.placement import Placement, fit_placement
from fashion_its.training.step import Optimizer, State
from fashion_its.workdir import recipe

_VALIDATION_DRAWS, _VALIDATION_TARGETS = 4, 3


class Job:
    def __init__(
        self, config: Config, features: PostFeatures, split: pl.DataFrame | None = None
    ) -> None:
        """`split` is a resumed run's own: each row's `part`, and whether it is `trained` on."""
        train = config.train
        self.config = config
        if split is None:
            self.posts = recipe.split_posts(features, config)
        else:
            self.posts = splits.with_split(features, split)
        trained = self.posts.filter("trained")
        rows = trained["at"].to_numpy()
        self.modalities = recipe.modalities_of(features, rows, config)
        config = recipe.with_precision(config, self.modalities)
        features, bare = self.modalities.select(features), recipe.build_method(config)
        encoder = bare.encoder
        host = recipe.transform_of(encoder)
        self.fitted = host.fit(features, rows)
        self.inputs = self.training_inputs = host.transform(features, self.fitted)
        standardise = getattr(encoder, "standardise", False)
        self.stats = fit_standardiser(self.inputs, rows) if standardise else {}
        if host.cross_fitted and bare.metric.uses_history and (halves := splits.halves(trained)):
            apart = host.fit(features, halves[0]["at"].to_numpy())
            if apart.keys() == self.fitted.keys():  # Else a modality is too rare to be in both.
                trained, self.training_inputs = halves[1], host.transform(features, apart)
        self.index, self.owners = build_index(trained)
        self.width = recipe.encoded_width(encoder, self._example(), self.stats)
        self.method = recipe.build_method(config, len(self.owners), self.width, self.fitted)
        self.objective = recipe.build_objective(config)
        self.sampler = self._sampler()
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

    def _sampler(self) -> Sampler:
        train, by_owner = self.config.train, self.method.metric.uses_history
        if not by_owner and self.config.protocol != splits.BRANDS:
            raise InputError(
                f"model.metric={self.config.model.metric} knows only the brands that it is trained "
                "on, so it needs protocol=brands."
            )
        wants_posts = self.objective.candidates == "posts"
        return Sampler(
            train.batch_size,
            train.set_size if by_owner else 0,
            train.negatives if wants_posts else 0,
            train.negative_source if wants_posts else "shared",
            train.positives if by_owner else 1,
            train.least_set_size,
        )

    def _example(self) -> Batch:
        return host_batch(self.inputs, len(self.inputs), 2, dict.fromkeys(self.inputs.words, 2))

    def first_state(self) -> State:
        seed = jnp.uint32(self.config.seed)
        return _first_state(self.method, self.optimizer, seed, self._example(), self.stats)

    def placement(self, devices: int) -> Placement:
        return fit_placement(self.inputs, self.sampler, self.index, devices, self.config.train.tile)

    def loss(self, placement: Placement) -> Loss:
        return Loss(self.method.for_training(), self.objective, self.sampler, placement)

    @functools.cached_property
    def validation(self) -> "Validation | None":
        """The protocol on validation posts. No test owner's post is in it, even as a candidate."""
        posts, watched = self.posts.filter(pl.col("part") != "test"), pl.col("part") == "validation"
        if self.config.protocol == splits.BRANDS:
            trials = protocols.brand_trials(posts, watched, pl.col("trained"), authors=False)
        else:
            trials = protocols.item_to_set_trials(
                posts, watched, self.config.eval.set_size, _VALIDATION_DRAWS, _VALIDATION_TARGETS
            )
        if trials.facts["owners"] < 2:
            return None
        scores = protocols.ModelScores(
            trials, self.inputs, self.owners, self.method.metric.uses_history
        )
        scores.keep_in_memory()
        return Validation(self.method, trials, scores)


@dataclasses.dataclass(frozen=True)
class Validation:
    method: Method
    trials: protocols.Trials
    scores: protocols.ModelScores

    def __call__(self, variables: Variables, mesh: Mesh) -> dict[str, float]:
        return protocols.summarise(
            self.trials.run(self.scores(Scorer(self.method, variables, mesh)))
        )


@functools.partial(jax.jit, static_argnums=(0, 1))
def _first_state(
    method: Method, optimizer: Optimizer, seed: UInt32[Array, ""], example: Batch, stats: Statistics
) -> State:
    return optimizer.start(seed, method.init(jax.random.key(seed), example, stats))
