"""What a config asks of a step's negatives, and which of those settings go together."""

import dataclasses

from fashion_its.configs import Config
from fashion_its.errors import InputError
from fashion_its.models.objectives import Classification, Objective
from fashion_its.models.samplers import Uniform
from fashion_its.store.index import Index
from fashion_its.store.sampler import Sampler
from fashion_its.workdir import recipe

_SAMPLED_FROM = 4096  # negatives


def with_strategy(sampler: Sampler, config: Config, objective: Objective) -> Sampler:
    train, weigher = config.train, recipe.build_sampler(config)
    is_weighted = type(weigher) is not Uniform
    with_pool = ("shared", "mixed")
    for key, is_set, sources in (
        ("train.sampler", is_weighted, with_pool),
        ("train.hard_negatives", train.hard_negatives, with_pool),
        ("train.memory_steps", train.memory_steps, (*with_pool, "in_batch")),
    ):
        if is_set and objective.candidates != "posts":
            raise InputError(f"{key} is for negative posts, and {train.objective} has none.")
        if is_set and sampler.source not in sources:
            raise InputError(f"{key} needs a train.negative_source of {' or '.join(sources)}.")
    return dataclasses.replace(
        sampler,
        weigher=weigher if is_weighted else None,
        logq=train.logq and objective.logq_correction,
        hard=min(train.hard_negatives, train.negatives),
        memory_steps=train.memory_steps,
    )


def gradient_draws(config: Config, sampler: Sampler, index: Index, objective: Objective) -> int:
    """How many negatives each set's sampled gradient goes through, or 0 for the full one."""
    train, pool = config.train, sampler.pool_size(index)
    is_softmax = type(objective).accumulate is Classification.accumulate
    can_sample = pool and is_softmax and not sampler.hard
    if train.gradient == "sampled" and not can_sample:
        raise InputError(
            "train.gradient=sampled needs the classification objective, and shared or mixed "
            "negatives that are not mined."
        )
    is_faster = pool >= min(_SAMPLED_FROM, 2 * train.gradient_draws * train.batch_size)
    wanted = train.gradient == "sampled" or (train.gradient == "auto" and is_faster)
    return train.gradient_draws if wanted and can_sample else 0
