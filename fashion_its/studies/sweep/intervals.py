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


def estimate(name: str, values: Values, minus: Values | None = None) -> Estimate:
    """A measure, less that of the same owners and seeds in `minus`. A baseline has one column."""
    other = np.zeros((len(values), 1)) if minus is None else minus

    def of(owners: np.ndarray | slice) -> np.ndarray:
        return by_seed(name, values[owners]) - by_seed(name, other[owners])

    means, gaps = of(slice(None)), values - other
    (owners, seeds), value = gaps.shape, float(means.mean())
    if owners < 2:
        return Estimate(value)
    if name == MEDIAN_RANK:
        rng = np.random.default_rng(0)
        resampled = np.array([of(rng.integers(owners, size=owners)) for _ in range(_RESAMPLES)])
        covariance = np.atleast_2d(np.cov(resampled.T))
    else:
        covariance = np.atleast_2d(np.cov(gaps.T)) / owners
    half = _half_width(covariance, owners, means)
    least, most = (-np.inf, np.inf) if name == MEDIAN_RANK else (0 if minus is None else -1, 1)
    return Estimate(value, max(value - half, least), min(value + half, most), seeds > 1)


def _half_width(
    covariance: Float[np.ndarray, "seeds seeds"], owners: int, means: Float[np.ndarray, " seeds"]
) -> float:
    """Banerjee's, in which each variance has its own quantile. `covariance` is that of the seeds'
    `means`, if other owners were drawn.
    """
    seeds, of_owners = len(means), max(covariance.mean(), 0)
    for_owners = stdtrit(owners - 1, 0.975)
    if seeds == 1:
        return float(for_owners * np.sqrt(of_owners))
    # The means differ partly by the rest, which `of_owners` holds already. Taking all of that away
    # would too often leave nothing of a few seeds' variance; this share keeps false alarms near 5%.
    for_seeds = stdtrit(seeds - 1, 0.975)
    of_rest = (covariance.diagonal().mean() - of_owners) / (seeds - 1)
    of_seeds = max(means.var(ddof=1) / seeds - of_rest * for_owners / for_seeds, 0)
    return float(np.sqrt(for_owners**2 * of_owners + for_seeds**2 * of_seeds))
