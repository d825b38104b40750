"""Hashed n-grams of many texts at once. The hashes are part of the workdir format."""

import zlib
from typing import NamedTuple

import numpy as np
import polars as pl
from jaxtyping import Float, Int, Integer, Real, UInt64

BITS = 22
BUCKETS = 1 << BITS


class Grams(NamedTuple):
    """A sparse texts x BUCKETS matrix of counts, in row order."""

    rows: Int[np.ndarray, " entries"]
    ids: Int[np.ndarray, " entries"]
    counts: Int[np.ndarray, " entries"]


def scramble(bits: UInt64[np.ndarray, " n"]) -> UInt64[np.ndarray, " n"]:
    bits = (bits ^ (bits >> np.uint64(31))) * np.uint64(0x9E3779B97F4A7C15)
    return bits ^ (bits >> np.uint64(29))


def character_keys(texts: pl.Series, longest: int, salt: int) -> Int[np.ndarray, " uses"]:
    """A key for each use of a character 1- to `longest`-gram."""
    codes = np.frombuffer("".join(texts.to_list()).encode("utf-32-le"), np.uint32)
    return _keys(codes, texts.str.len_chars().to_numpy(), longest, salt)


def word_keys(words: pl.Series, salt: int, longest: int = 1) -> Int[np.ndarray, " uses"]:
    """A key for each run of 1 to `longest` words in a series of lists."""
    flat = words.explode(empty_as_null=False)
    codes = np.array([zlib.crc32(word.encode()) for word in flat.to_list()], np.uint32)
    return _keys(codes, words.list.len().to_numpy(), longest, salt)


def count(*keys: Int[np.ndarray, " _"]) -> Grams:
    distinct, counts = np.unique(np.concatenate(keys), return_counts=True)
    return Grams(distinct >> BITS, distinct & (BUCKETS - 1), counts)


def rehashed(grams: Grams, times: int) -> Grams:
    """Each entry several times over, under unrelated ids."""
    seeds = (grams.ids[:, None] * times + np.arange(1, times + 1)).ravel().astype(np.uint64)
    ids = (scramble(scramble(seeds)) >> np.uint64(64 - BITS)).astype(np.int64)
    return Grams(np.repeat(grams.rows, times), ids, np.repeat(grams.counts, times))


def distinct(keys: Int[np.ndarray, " uses"]) -> Int[np.ndarray, " distinct"]:
    """By sorting, which for millions of keys is several times faster than np.unique's hashing."""
    keys = np.sort(keys)
    return keys[np.diff(keys, prepend=-1) != 0]


def places(
    known: Integer[np.ndarray, " known"], keys: Integer[np.ndarray, " keys"]
) -> Int[np.ndarray, " keys"]:
    """Each key's place among the ascending `known` ones, or -1."""
    found = np.searchsorted(known, keys)
    is_known = found < len(known)
    is_known[is_known] = known[found[is_known]] == keys[is_known]
    return np.where(is_known, found, -1)


def idf(uses: Real[np.ndarray, " grams"], texts: int) -> Float[np.ndarray, " grams"]:
    """The smoothed inverse document frequency."""
    return np.log((1 + texts) / (1 + uses)) + 1


def _keys(codes: np.ndarray, lengths: np.ndarray, longest: int, salt: int) -> np.ndarray:
    rows = np.repeat(np.arange(len(lengths)), lengths)
    bits, keys = np.full(len(codes), salt, np.uint64), []
    for extra in range(longest):
        last = codes[extra:]
        bits = scramble(bits[: len(last)] * np.uint64(1_000_003) + last)
        within_one_text = rows[: len(last)] == rows[extra:]
        key = rows[extra:] << BITS | (bits >> np.uint64(64 - BITS)).astype(np.int64)
        keys.append(key[within_one_text])
    return np.concatenate(keys)
