"""The figures of a run's log: means over the steps since the last row, and the last norm."""

import numpy as np

from fashion_its.training import costs
from fashion_its.training.runner import Runner
from fashion_its.training.step import Log


class Meter:
    def __init__(self, runner: Runner) -> None:
        self._runner, self._sums, self._norm = runner, np.zeros(4), 0.0
        self._last: dict[str, float] = {}
        self._first_seconds: float | None = None  # of the step that compiled, until the first row

    def add(self, log: Log, seconds: float) -> None:
        losses, negatives, norms = (np.asarray(x, float) for x in log.metrics)
        self._sums += (int(log.steps), seconds, losses.sum(), negatives.sum())
        self._norm = norms[-1]
        if self._first_seconds is None:
            self._first_seconds = seconds

    def read(self) -> dict[str, float]:
        runner, job = self._runner, self._runner.job
        (steps, seconds, loss, negatives), self._sums = self._sums.tolist(), np.zeros(4)
        rate = steps / seconds
        if self._first_seconds and steps > 1:
            rate = (steps - 1) / (seconds - self._first_seconds)
        self._first_seconds = 0.0
        self._last = {
            "loss": loss / steps,
            "negatives": negatives / steps,
            "gradient_norm": float(self._norm),
            "learning_rate": float(job.optimizer.rate(runner.step - 1)),
            "steps_per_second": rate,
            "posts_per_second": rate * job.sampler.posts_a_step(job.index),
            "flops_per_step": runner.flops,
            "share_of_ceiling": rate * runner.flops / costs.ceiling(job.method.encoder.dtype),
        }
        return self._last

    def line(self, best_score: float | None) -> str:
        """For the progress bar."""
        form = "loss {loss:.3f}, {posts_per_second:,.0f} posts/s, {share_of_ceiling:.0%} of ceiling"
        parts = [form.format(**self._last)] if self._last else []
        return ", ".join(
            parts + ([] if best_score is None else [f"best validation {best_score:.3f}"])
        )
