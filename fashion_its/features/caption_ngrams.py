"""A caption's hashed n-grams, in several views. These are part of the workdir format."""

from collections.abc import Iterator

import numpy as np
import polars as pl
from jaxtyping import Float, Int

from fashion_its.features import ngrams
from fashion_its.features.arrays import Rows, caption
from fashion_its.features.words import split_words

Keys = Int[np.ndarray, " _"]
SKETCH_WIDTH = 2048
TRAITS = 3
_CHARACTERS_AT_ONCE = 500_000
_SHAPES = {"a": r"\p{Ll}", "A": r"\p{Lu}", "x": r"[\p{Lo}\p{Lm}]", "0": r"\p{Nd}", "E": r"\p{So}"}


def _texts(table: pl.DataFrame) -> pl.Series:
    """The two control characters show how a caption begins and ends."""
    return table.select("\2" + caption() + "\3").to_series()


def _shape(table: pl.DataFrame) -> list[Keys]:
    return [ngrams.character_keys(_shapes(_texts(table)), longest=5, salt=2)]


def _spelling(table: pl.DataFrame) -> list[Keys]:
    texts = _texts(table)
    words = ngrams.word_keys(texts.str.extract_all(r"#?\w+|\S"), salt=3)
    return [ngrams.character_keys(texts, longest=3, salt=1), words]


def _marks(table: pl.DataFrame) -> list[Keys]:
    """Punctuation and emoji, with a `w` for each run of words between them."""
    marks = _texts(table).str.replace_all(r"[\w ]+", "w")
    return [ngrams.character_keys(marks, longest=3, salt=4)]


def _words(table: pl.DataFrame) -> list[Keys]:
    return [ngrams.word_keys(split_words(table.select(caption()).to_series()), salt=8)]


def _phrases(table: pl.DataFrame) -> list[Keys]:
    texts = {5: table["title"], 6: table["hashtags"].list.join(" ")}
    return [ngrams.word_keys(split_words(text), salt, longest=2) for salt, text in texts.items()]


def _tags(table: pl.DataFrame) -> list[Keys]:
    return [ngrams.word_keys(table["hashtags"].list.eval(pl.element().str.to_lowercase()), salt=7)]


VIEWS = {
    "shape": _shape,
    "spelling": _spelling,
    "marks": _marks,
    "words": _words,
    "phrases": _phrases,
    "tags": _tags,
}


def of_posts(
    table: pl.DataFrame, views: tuple[str, ...] = ("spelling", "shape")
) -> Iterator[tuple[Rows, ngrams.Grams]]:
    """The posts' n-grams in these views together, for a few rows of the table at a time."""
    lengths = table.select(caption().str.len_chars()).to_series().to_numpy()
    part = np.cumsum(lengths + 34, dtype=np.int64) // _CHARACTERS_AT_ONCE
    for rows in np.split(np.arange(len(table)), np.flatnonzero(np.diff(part)) + 1):
        some = table.select("title", "hashtags")[rows]
        yield rows, ngrams.count(*(keys for view in views for keys in VIEWS[view](some)))


def sketch(
    grams: ngrams.Grams,
    posts: int,
    weights: Float[np.ndarray, " entries"] | float = 1.0,
    width: int = SKETCH_WIDTH,
) -> Float[np.ndarray, "posts width"]:
    """Folds the n-grams into a short vector. Random signs keep dot products unbiased."""
    turns, places = np.divmod(grams.ids, width)
    sums = np.bincount(grams.rows * width + places, (1 - 2 * (turns & 1)) * weights, posts * width)
    return sums.astype(np.float32).reshape(posts, width)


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
