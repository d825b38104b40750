"""Splitting hashtags into words with the Viterbi algorithm, under English word frequencies."""

import functools
import importlib.resources
import math
from collections.abc import Container

import numpy as np
import polars as pl

_LONGEST_WORD = 24
_SHORTEST_SPLIT = 5  # Shorter tags are words or acronyms: ootd, wiwt.
_SHORTEST_MEAN_PIECE = 2.5  # A split into crumbs means that the tag is a name or not English.
# Common in posts, but younger than the frequency list.
_NEW_WORDS = (
    "ootd ootn wiwt wiw lotd motd potd tbt selfie insta instagram lookbook streetwear athleisure "
    "normcore boho inspo vlog vlogger influencer hashtag emoji pinterest tiktok snapchat vsco"
)


@functools.cache
def _costs() -> dict[str, float]:
    """Each known word's negative log10 probability."""
    path = importlib.resources.files("wordsegment") / "unigrams.txt"
    table = pl.read_csv(path.read_bytes(), separator="\t", has_header=False, quote_char=None)
    words, counts = table.to_series(0).to_list(), table.to_series(1).to_numpy()
    costs = dict(zip(words, (-np.log10(counts / counts.sum())).tolist(), strict=True))
    return costs | dict.fromkeys(_NEW_WORDS.split(), 5.0)


def segment(tag: str, known: Container[str] = ()) -> list[str]:
    """The likeliest words of a lower-case run of letters. A word in `known` stays whole."""
    if len(tag) < _SHORTEST_SPLIT or tag in known or not (tag.isascii() and tag.isalpha()):
        return [tag]
    costs = _costs()
    best, cut = [0.0] + [math.inf] * len(tag), [0] * (len(tag) + 1)
    for end in range(1, len(tag) + 1):
        for start in range(max(0, end - _LONGEST_WORD), end):
            # An unknown word is ten times less likely with each letter.
            cost = best[start] + costs.get(tag[start:end], 9.0 + end - start)
            if cost < best[end]:
                best[end], cut[end] = cost, start
    words, end = [], len(tag)
    while end:
        words.append(tag[cut[end] : end])
        end = cut[end]
    return words[::-1] if len(tag) / len(words) >= _SHORTEST_MEAN_PIECE else [tag]
