"""Lists that cover each of a history's styles: one list for each, dealt together."""

import numpy as np

from fashion_its.features.arrays import Ragged, Rows
from fashion_its.models.method import Method
from fashion_its.ranking.groups import Groups, first_of_each
from fashion_its.ranking.scorer import REQUEST_SETS, Sets
from fashion_its.ranking.top_k import Top

_LEAST_STYLES, _MOST_CLUSTERED = 5, 1000


def by_style(method: Method, sets: Sets, top: int) -> tuple[Sets, list[list[Rows]]]:
    """A set for each style, and for each owner the places of its styles' posts in its history."""
    most, offsets = min(top, max(top // 2, _LEAST_STYLES), REQUEST_SETS), sets.members.offsets
    styles = [
        _clusters(method.vectors(sets.posts[rows]), most)
        for rows in np.split(sets.members.ids, offsets[1:-1])
    ]
    places = [first + style for first, own in zip(offsets, styles, strict=False) for style in own]
    flat = np.concatenate(places)
    return Sets(
        sets.posts,
        Ragged.from_lengths(np.array([len(each) for each in places]), sets.members.ids[flat]),
        np.repeat(sets.owners, [len(own) for own in styles]),
        None if sets.ages is None else sets.ages[flat],
    ), styles


def _clusters(posts: np.ndarray, most: int) -> list[Rows]:
    """Ward's clusters of the latest posts, largest first. To split a style does less harm than to
    merge two, so there are as many as are allowed.
    """
    from scipy.cluster import hierarchy

    if len(posts) < 2:
        return [np.arange(len(posts))]
    latest = np.arange(len(posts))[-_MOST_CLUSTERED:]
    labels = hierarchy.fcluster(hierarchy.ward(posts[latest].astype(np.float64)), most, "maxclust")
    return sorted((latest[labels == label] for label in np.unique(labels)), key=len, reverse=True)


def dealt(found: Top, styles: list[list[Rows]], groups: Groups) -> Top:
    """Each style gets a place first, and further ones in proportion to its posts."""
    top, first = found.posts.shape[1], 0
    lists = Top.empty(len(styles), top)
    for owner, own in enumerate(styles):
        style, rank = np.nonzero(found.posts[first : first + len(own)] >= 0)
        order = np.argsort(rank / np.array([max(len(x), 1) for x in own])[style], kind="stable")
        style, rank = style[order], rank[order]
        kept = first_of_each(found.posts[first + style, rank], groups, top)
        chosen = first + style[kept], rank[kept]
        lists.posts[owner, : len(kept)] = found.posts[chosen]
        lists.scores[owner, : len(kept)] = found.scores[chosen]
        shares = np.zeros((max(x.max(initial=0) for x in own) + 1, top), np.float32)
        for place, (number, at) in enumerate(zip(*chosen, strict=True)):
            if (each := found.shares[number]) is not None:
                shares[own[number - first], place] = each[:, at]
        lists.shares[owner] = None if found.shares[first] is None else shares
        first += len(own)
    return lists
