"""A caption's hashed n-grams: of its characters, its words and tags, and the shape of its text."""

from collections.abc import Iterator

import numpy as np
import polars as pl
from jaxtyping import Float

from fashion_its.features import ngrams
from fashion_its.features.arrays import Rows, caption

SKETCH_BITS = 11
SKETCH_WIDTH = 1 << SKETCH_BITS
TRAITS = 3
_CHARACTERS_AT_ONCE = 500_000
_SHAPES = {"a": r"\p{Ll}", "A": r"\p{Lu}", "x": r"[\p{Lo}\p{Lm}]", "0": r"\p{Nd}", "E": r"\p{So}"}


def of_posts(table: pl.DataFrame) -> Iterator[tuple[Rows, ngrams.Grams]]:
    """The posts' n-grams, for a few rows of the table at a time."""
    # The two control characters show how a caption begins and ends.
    texts = table.select("\2" + caption() + "\3").to_series()
    part = np.cumsum(texts.str.len_chars().to_numpy() + 32, dtype=np.int64) // _CHARACTERS_AT_ONCE
    for rows in np.split(np.arange(len(texts)), np.flatnonzero(np.diff(part)) + 1):
        some = texts.gather(rows)
        yield (
            rows,
            ngrams.count(
                ngrams.character_keys(some, longest=3, salt=1),
                ngrams.character_keys(_shapes(some), longest=5, salt=2),
                ngrams.word_keys(some.str.extract_all(r"#?\w+|\S"), salt=3),
            ),
        )


def sketch(
    grams: ngrams.Grams, posts: int, weights: Float[np.ndarray, " entries"] | float = 1.0
) -> Float[np.ndarray, "posts sketch_width"]:
    """Folds the n-grams into a short vector. Random signs keep dot products unbiased."""
    signs = 1 - 2 * (grams.ids >> SKETCH_BITS & 1)
    cells = grams.rows * SKETCH_WIDTH + grams.ids % SKETCH_WIDTH
    sums = np.bincount(cells, signs * weights, posts * SKETCH_WIDTH)
    return sums.astype(np.float32).reshape(posts, SKETCH_WIDTH)


def traits(table: pl.DataFrame) -> Float[np.ndarray, "posts traits"]:
    """How much a post says, which tells how far its text can be trusted. Each is near zero."""
    counts = table.select(
        characters=caption().str.len_chars(),
        tags=pl.col("hashtags").list.len(),
        emoji=pl.col("title").str.count_matches(_SHAPES["E"]),
    )
    return np.log1p(counts.to_numpy().astype(np.float32)) - np.array([4, 1, 1], np.float32)


def _shapes(texts: pl.Series) -> pl.Series:
    """`Hello 2024!!` becomes `Aaa 00!!`."""
    texts = texts.str.replace_all(r"[\p{Mn}\p{Mc}\p{Sk}\p{Cf}]", "")
    for letter, members in _SHAPES.items():
        texts = texts.str.replace_all(members, letter)
        texts = texts.str.replace_all(f"{letter}{{3,}}", 2 * letter)
    return texts
