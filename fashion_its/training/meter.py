"""The figures of a run's log: means over the steps since the last row."""

import numpy as np

from fashion_its.training import costs
from fashion_its.training.runner import Runner
from fashion_its.training.step import Log, Metrics


class Meter:
    def __init__(self, runner: Runner) -> None:
        self._runner, self._sums = runner, np.zeros(2 + len(Metrics._fields))
        self._last: dict[str, float] = {}

    def add(self, log: Log, seconds: float) -> None:
        self._sums += np.array([log.steps, seconds, *(x.sum(dtype=float) for x in log.metrics)])

    def read(self) -> dict[str, float]:
        runner, job = self._runner, self._runner.job
        (steps, seconds, *sums), self._sums = self._sums.tolist(), np.zeros_like(self._sums)
        self._last = {name: sum / steps for name, sum in zip(Metrics._fields, sums, strict=True)}
        self._last |= {
            "learning_rate": float(job.optimizer.rate(runner.step - 1)),
            "steps_per_second": steps / seconds,
            "posts_per_second": job.sampler.posts_a_step(job.index) * steps / seconds,
            "share_of_ceiling": runner.flops
            * steps
            / seconds
            / costs.ceiling(job.method.encoder.dtype),
        }
        return self._last

    def line(self, best_score: float | None) -> str:
        """For the progress bar."""
        form = "loss {loss:.3f}, {posts_per_second:,.0f} posts/s, {share_of_ceiling:.0%} of ceiling"
        parts = [form.format(**self._last)] if self._last else []
        return ", ".join(
            parts + ([] if best_score is None else [f"best validation {best_score:.3f}"])
        )
