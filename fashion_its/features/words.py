"""Titles and hashtags to lists of word numbers."""

from collections.abc import Container

import numpy as np
import polars as pl

from fashion_its.features.arrays import TEXT_FIELDS, Ragged
from fashion_its.features.hashtags import segment

# Scripts written without spaces count one character as a word, as emoji do.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_LETTERS = rf"[\p{{L}}--[{_UNSPACED}]][[\p{{L}}\p{{M}}]--[{_UNSPACED}\x{{FE0F}}]]*"
WORD = rf"{_LETTERS}|\p{{N}}+|[{_UNSPACED}]|\p{{Regional_Indicator}}{{2}}|[\p{{So}}\p{{Cn}}]"
_POSTS_AT_ONCE = 50_000


def split_words(text: pl.Series) -> pl.Series:
    """Each text's lower-case words, numbers and emoji."""
    return text.str.normalize("NFKC").str.to_lowercase().str.extract_all(WORD)


def number_words(
    table: pl.DataFrame, known: Container[str] = ()
) -> tuple[dict[str, Ragged], pl.Series]:
    """Every word of each post's hashtags and title, as numbers into the vocabulary returned."""
    numbers: dict[str, int] = {}
    lists = {}
    for field in TEXT_FIELDS:
        text = table[field].list.join(" ") if field == "hashtags" else table[field]
        spelled: dict[str, list[int]] = {}
        lengths, ids = [np.zeros(0, np.int64)], [np.zeros(0, np.int32)]
        for start in range(0, len(text), _POSTS_AT_ONCE):
            tokens = split_words(text.slice(start, _POSTS_AT_ONCE))
            flat = tokens.explode(empty_as_null=False)
            distinct = flat.unique(maintain_order=True)
            for token in distinct:
                if token not in spelled:
                    words = segment(token, known) if field == "hashtags" else [token]
                    spelled[token] = [numbers.setdefault(word, len(numbers)) for word in words]
            pieces = [spelled[token] for token in distinct]
            by_token = Ragged.from_lengths(
                np.array([len(piece) for piece in pieces], np.int64),
                np.array([number for piece in pieces for number in piece]),
            ).take(flat.cast(pl.Enum(distinct)).to_physical().to_numpy().astype(np.int64))
            ends = by_token.offsets[np.cumsum(tokens.list.len().to_numpy(), dtype=np.int64)]
            lengths.append(np.diff(ends, prepend=0))
            ids.append(by_token.ids)
        lists[field] = Ragged.from_lengths(np.concatenate(lengths), np.concatenate(ids))
    return lists, pl.Series("word", list(numbers), pl.String)
