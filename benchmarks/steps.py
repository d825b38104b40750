"""A training step beside its PyTorch peers, which start from our weights and see our draws."""

import functools
import tempfile
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
import torch

from benchmarks.peers import item_to_set, pcd
from benchmarks.peers.layers import DEVICE, as_cuda_graph, wait
from benchmarks.timing import Row, compared, race
from fashion_its.datasets.synthetic import PAPER_SHAPE
from fashion_its.runtime.mesh import device_mesh
from fashion_its.runtime.precision import compute_dtype
from fashion_its.training import costs
from fashion_its.training.costs import matrix_rate
from fashion_its.training.job import Job
from fashion_its.training.logs import read_log
from fashion_its.training.runner import Runner
from fashion_its.training.train import train
from fashion_its.workdir import recipe

BRAND_SHAPE = "synthetic:owners=927,posts=30,image=4096,vocabulary=0,missing=0"
ON_CPU = DEVICE.type == "cpu"
_MOST_PADDED_POSTS = 50_000
_IN_TRAIN = "ours, in train"  # It shows what the loop costs, and is timed after the race.


class Stretch(NamedTuple):
    work: Callable[[], object]
    steps: int


def make_job(data: str, preset: str, changes: dict[str, Any]) -> Job:
    config = recipe.config_for(data, preset, {"train.eval_every": 0} | changes)
    return Job(config, recipe.load_features(data, config))


def draws(job: Job, steps: int) -> list[Any]:
    draw = jax.jit(job.sampler.sample)
    return [jax.device_get(draw(job.index, np.uint32(0), np.int32(s))) for s in range(steps)]


def seconds_in_train(job: Job, data: str, steps: int) -> float:
    """The fastest of three stretches of `steps` steps, as the real `train` logs them."""
    changes = {"train.steps": 3 * steps + 1, "train.log_every": steps, "train.checkpoint_every": 0}
    with tempfile.TemporaryDirectory() as workdir:
        train(recipe.override(job.config, changes), data, workdir, catalogue=False)
        return 1 / max(row["steps_per_second"] for row in read_log(workdir)[:3])


def _runner(job: Job) -> Runner:
    return Runner(job, device_mesh(1), jax.device_get(job.first_state()), job.placement(1))


def ours(job: Job, steps: int) -> Stretch:
    runner = _runner(job)
    runner.advance(1)
    return Stretch(lambda: runner.run_until(runner.step + steps), steps)


def peer(job: Job, make: Callable[..., Any], steps: int, check: Job | None = None) -> Stretch:
    """The peer's steps, once its first loss has been found equal to ours."""
    trainer = make(job.inputs, jax.device_get(job.first_state()).variables)
    batches = [trainer.inputs(draw) for draw in draws(job, steps)]
    expected = _runner(check or job).advance(1).metrics.loss[0]
    # `check` has no dropout, and the peer without it is not worth compiling.
    with torch.compiler.set_stance("force_eager" if check else "default"):
        trainer.model.train(not check)
        np.testing.assert_allclose(trainer.loss(*batches[0]).item(), expected, rtol=2e-3)
        trainer.model.train()
    step = trainer.step
    if trainer.tuned and not trainer.packed and not ON_CPU:  # Packed words vary in shape.
        step = as_cuda_graph(step, batches[0])

    def work() -> None:
        for batch in batches:
            step(*batch)
        wait()

    if trainer.tuned:
        work()
    return Stretch(work, steps)


def seconds_a_step(rivals: dict[str, Stretch]) -> dict[str, float]:
    seconds = race({name: rival.work for name, rival in rivals.items()})
    return {name: seconds[name] / rival.steps for name, rival in rivals.items()}


def item_to_set_step(
    negatives: int, literal: bool, data: str = PAPER_SHAPE, batch: int = 32, set_size: int = 10
) -> Iterator[Row]:
    torch.compiler.reset()  # Else a second size would be compiled for any size, which is slower.
    sizes = {"train.negatives": negatives, "train.batch_size": batch, "train.set_size": set_size}
    job = make_job(data, "paper", sizes)
    posts = job.sampler.posts_a_step(job.index)
    steps = min(max(2, (20_000 if ON_CPU else 500_000) // posts), 100)
    # Padded words keep shapes static, for a CUDA graph. Packed ones save half the work, which is
    # what counts on a CPU, and on a GPU once a step is large.
    packed = ON_CPU or posts > _MOST_PADDED_POSTS
    tuned = functools.partial(item_to_set.Trainer, tuned=True, packed=packed)
    rivals = {"ours": ours(job, steps), "tuned": peer(job, tuned, steps)}
    if literal:
        own = make_job(data, "paper", sizes | {"train.negative_source": "per_owner"})
        make = functools.partial(item_to_set.Trainer, tuned=False)
        rivals["literal"] = peer(own, make, 1 if ON_CPU else 5)
    if job.gradient_draws:
        full = make_job(data, "paper", sizes | {"train.gradient": "full"})
        rivals["full"] = ours(full, steps)
    seconds = seconds_a_step(rivals)
    with_full_gradient = {"ours": seconds.pop("full", 0), "tuned": seconds["tuned"]}
    path = f"step, batch {batch}, K = {set_size}, m = {negatives:,}"
    yield from _rows(path, job, seconds | {_IN_TRAIN: seconds_in_train(job, data, steps)})
    if job.gradient_draws:
        yield from _rows(f"{path}, full gradient", full, with_full_gradient)


def pcd_step() -> Iterator[Row]:
    job, steps = make_job(BRAND_SHAPE, "pcd_released", {}), 6 if ON_CPU else 50
    without_dropout = make_job(BRAND_SHAPE, "pcd_released", {"model.options.dropout": 0})
    rivals = {"ours": ours(job, steps)}
    for name, tuned in {"tuned": True, "literal": False}.items():
        make = functools.partial(pcd.Trainer, tuned=tuned)
        rivals[name] = peer(job, make, steps if tuned else 1, without_dropout)
    seconds = seconds_a_step(rivals) | {_IN_TRAIN: seconds_in_train(job, BRAND_SHAPE, steps)}
    yield from _rows("PCD step, 4,096 features", job, seconds)


def _rows(path: str, job: Job, seconds: dict[str, float]) -> Iterator[Row]:
    flops = costs.count(costs.trace_step(job, device_mesh(1)), 1)["flops"]
    share = flops / seconds["ours"] / matrix_rate(compute_dtype())
    return (row | {"share of ceiling": share} for row in compared(path, seconds))
