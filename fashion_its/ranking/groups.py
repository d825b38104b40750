"""Lists that hold one post of each group, such as a product that comes in five sizes."""

import numpy as np
from jaxtyping import Bool, Int

from fashion_its.features.arrays import Rows

# For each way of grouping the catalogue, the number of each post's group.
Groups = Int[np.ndarray, "ways posts"]


def first_of_each(rows: Rows, groups: Groups, most: int) -> Rows:
    """The places of up to `most` of these rows, each in no group of one that was taken before."""
    taken: list[int] = []
    seen: set[tuple[int, int]] = set()
    for place, row in enumerate(rows):
        if len(taken) == most:
            break
        if seen.isdisjoint(own := list(enumerate(groups[:, row].tolist()))):
            taken.append(place)
            seen.update(own)
    return np.array(taken, np.int64)


def has_repeats(rows: Int[np.ndarray, "lists top"], groups: Groups) -> Bool[np.ndarray, " lists"]:
    return (np.diff(np.sort(groups[:, rows])) == 0).any(axis=(0, 2))


def sharing_a_group(rows: Rows, groups: Groups) -> Bool[np.ndarray, " posts"]:
    shares = np.zeros(groups.shape[1], bool)
    for numbers in groups:
        shares |= np.isin(numbers, numbers[rows])
    return shares


def mean_size(groups: Groups) -> float:
    """Of the groups of the coarsest way. Their numbers must run from 0 with no gap."""
    return max((len(numbers) / (numbers.max() + 1) for numbers in groups), default=1.0)
