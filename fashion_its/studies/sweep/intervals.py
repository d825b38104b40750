"""95% intervals that allow for other test owners, and for other seeds.

A value is the sum of a mean, its owner's effect, its seed's effect and a rest: a crossed design
with random effects. More seeds add no owner, and more owners do not average a lucky seed away.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.special import stdtrit

MEDIAN_RANK = "medr"  # the one measure that is a median, and better when lower
_RESAMPLES = 500

Values = Float[np.ndarray, "owners _seeds"]


class Estimate(NamedTuple):
    """A value and its interval, which a single owner cannot give."""

    value: float
    low: float | None = None
    high: float | None = None
    has_seeds: bool = False  # With one seed, the interval leaves their variation out.

    @property
    def sign(self) -> int:
        """1 or -1 if it is shown to be above or below zero, and otherwise 0."""
        if self.low is None or self.high is None or not self.has_seeds:
            return 0
        return (self.low > 0) - (self.high < 0)


def by_seed(name: str, values: Values) -> Float[np.ndarray, " _seeds"]:
    return np.median(values, axis=0) if name == MEDIAN_RANK else values.mean(axis=0)


def estimate(
    name: str, values: Values, minus: Values | None = None, same_runs: bool = False
) -> Estimate:
    """A measure, less that of the same owners in `minus`. A baseline has one column.

    With `same_runs`, a column of each comes from one model, whose luck then cancels.
    """
    columns = values if minus is None else np.hstack([values, minus])
    ours, theirs = np.split(np.eye(columns.shape[1]), [values.shape[1]])
    # Each side picks, from the columns' means, those of its independent seeds.
    sides = [ours] if minus is None else [ours - theirs] if same_runs else [ours, -theirs]
    means = by_seed(name, columns)
    value = float(sum((side @ means).mean() for side in sides))
    if len(columns) < 2:
        return Estimate(value)
    half = _half_width(sides, means, _covariance(name, columns), len(columns))
    least, most = (-np.inf, np.inf) if name == MEDIAN_RANK else (0 if minus is None else -1, 1)
    has_seeds = any(len(side) > 1 for side in sides)
    return Estimate(value, max(value - half, least), min(value + half, most), has_seeds)


def _covariance(name: str, columns: Values) -> Float[np.ndarray, "_seeds _seeds"]:
    """That of `by_seed`, if other owners were drawn."""
    if name != MEDIAN_RANK:
        return np.atleast_2d(np.cov(columns.T)) / len(columns)
    rng, owners = np.random.default_rng(0), len(columns)
    resampled = [
        by_seed(name, columns[rng.integers(owners, size=owners)]) for _ in range(_RESAMPLES)
    ]
    return np.atleast_2d(np.cov(np.transpose(resampled)))


def _half_width(
    sides: list[np.ndarray], means: np.ndarray, covariance: np.ndarray, owners: int
) -> float:
    """Banerjee's, in which the variance over owners and that over seeds each have a quantile."""
    contrast = sum(side.mean(axis=0) for side in sides)
    of_owners, for_owners = max(contrast @ covariance @ contrast, 0), stdtrit(owners - 1, 0.975)
    sides = [side for side in sides if len(side) > 1]
    spreads = np.array([(side @ means).var(ddof=1) / len(side) for side in sides])
    if not spreads.any():
        return float(for_owners * np.sqrt(of_owners))
    freedoms = np.array([len(side) - 1 for side in sides])
    for_seeds = stdtrit(spreads.sum() ** 2 / (spreads**2 / freedoms).sum(), 0.975)  # Welch's
    # Seeds' means differ partly by the rest, which `of_owners` holds already.
    within = [side @ covariance @ side.T for side in sides]
    of_rest = ([each.diagonal().mean() - each.mean() for each in within] / freedoms).sum()
    of_seeds = max(spreads.sum() - of_rest, 0)
    return float(np.sqrt(for_owners**2 * of_owners + for_seeds**2 * of_seeds))
