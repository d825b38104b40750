"""Titles and hashtags, from cells as exports and people write them."""

import ast
import html
import html.entities
import json
import warnings

import polars as pl

from fashion_its.posts.cells import cell_text
from fashion_its.posts.checks import refuse_rows

MISSING = ["", "-", "na", "n/a", "#n/a", "nan", "nat", "none", "null", "<na>", r"\n"]

_ENTITY = r"&(?:#[0-9]{1,7}|#[xX][0-9a-fA-F]{1,6}|[a-zA-Z][a-zA-Z0-9]{1,31});"
_TAGS = "a|b|br|div|em|h[1-6]|i|img|li|meta|ol|p|span|strong|table|tbody|td|th|tr|u|ul"
_MARKUP = rf"(?i-u)</?(?:{_TAGS})(?: +[a-z-]+=(?u:[^<>])*)? */?>"
_URL = r"(?:https?://|www\.|[a-zA-Z0-9]\.[a-z]{2,}/)\S*"
_EMOJI = r"\p{Extended_Pictographic}[\p{Extended_Pictographic}\p{Emoji_Modifier}\u200d\ufe0f]*"
_HASHTAG = rf"[#＃](?:[\p{{L}}\p{{N}}_]\w*|{_EMOJI})"
_IN_TAG = r"""[^\s\p{Cc}#＃,，、;|'"\[\]{}]"""


def trimmed(cell: pl.Expr) -> pl.Expr:
    """Without the invisible characters at its ends, and null if nothing else is there."""
    cell = cell.str.strip_chars().str.strip_chars(" \0\ufeff\u200b\u200e\u200f")
    return cell.replace("", None)


def unless_missing(cell: pl.Expr) -> pl.Expr:
    """Null for the words that programs write in an empty cell. Not for names: `NA` is an owner."""
    cell = trimmed(cell)
    return pl.when(~cell.str.head(5).str.to_lowercase().is_in(MISSING)).then(cell)


def single_spaced(text: pl.Expr) -> pl.Expr:
    gap = r"[\s\p{Cc}\ufeff]"
    return text.str.replace_all(rf"{gap}{{2,}}|[{gap}--[ ]]", " ").str.strip_chars()


def titles_and_hashtags(cells: pl.DataFrame) -> pl.DataFrame:
    """The `title` and `hashtags` of each row, to which a `caption` adds its text and its tags."""
    texts = pl.DataFrame(
        {
            "title": _decoded(cells["title"]),
            "hashtags": _decoded(_unescaped_lists(cells)),
            "caption": _decoded(cells["caption"]),
        }
    ).lazy()
    tags = pl.col("hashtags")
    # A list's quotes say where each tag ends, so there a tag may have several words.
    listed = pl.when(tags.str.contains(r"""^\s*\[\s*['"]""")).then(tags)
    texts = texts.with_columns(
        single_spaced(pl.col("title")),
        listed.str.extract_all(f"{_IN_TAG}+(?:[' ]{_IN_TAG}+)*").fill_null(
            tags.str.extract_all(f"{_IN_TAG}+(?:'{_IN_TAG}+)*")
        ),
    )
    if cells["caption"].is_not_null().any():
        texts = _add_captions(texts, has_hashtags=cells["hashtags"].is_not_null().any())
    return texts.select("title", "hashtags").collect()


def _add_captions(texts: pl.LazyFrame, has_hashtags: bool) -> pl.LazyFrame:
    title, caption, tags = pl.col("title"), pl.col("caption"), pl.col("tags")
    texts = texts.with_columns(
        single_spaced(caption.str.replace_all(f"({_URL})|{_HASHTAG}", "${1} ")),
        tags=caption.str.replace_all(_URL, " ")
        .str.extract_all(_HASHTAG)
        .list.eval(pl.element().str.slice(1)),
    )
    # Scrapers often give the same words twice: in the caption, and in a column of their own.
    both = pl.col("hashtags").list.concat(tags).list.unique(maintain_order=True)
    return texts.with_columns(
        title=pl.when(caption.str.starts_with(title))
        .then(caption)
        .otherwise((title + " " + caption).str.strip_chars()),
        hashtags=both if has_hashtags else tags,
    )


def _decoded(cells: pl.Series) -> pl.Series:
    """NFC text without HTML tags or entities, even those that were escaped twice."""
    text = cells.fill_null("")
    if not text.str.contains("[<&]").any():
        return text.str.normalize("NFC")
    text = text.str.replace_all("#<span>", "#", literal=True)  # Mastodon's hashtags
    text = text.str.replace_all(_MARKUP, " ").str.replace_all("&(?:amp;)+", "&")
    meanings = {
        entity: html.unescape(entity)
        for entity in text.str.extract_all(_ENTITY).explode().drop_nulls().unique()
        if entity[1] == "#" or entity[1:] in html.entities.html5
    }
    if meanings:
        text = text.str.replace_many(meanings)
    return text.str.normalize("NFC")


def _unescaped_lists(cells: pl.DataFrame) -> pl.Series:
    """Rewrites the JSON and Python lists whose tags cannot simply be read between the quotes."""
    tags = cells["hashtags"]
    escaped = tags.filter(
        tags.str.contains(r"""(?s)^\s*\[(?:u['"]|.*(?:[\\{]|\bnull\b|\bNone\b))""")
    )
    rewritten = {cell: _list_text(cell) for cell in escaped.unique()}
    refuse_rows(
        cells,
        tags.is_in([cell for cell, text in rewritten.items() if text is None]),
        'the hashtags {hashtags} are not a list of words. Write #a #b or ["a", "b"].',
    )
    return tags.replace(rewritten) if rewritten else tags


def _list_text(cell: str) -> str | None:
    for parse in (json.loads, ast.literal_eval):
        try:
            with warnings.catch_warnings(action="ignore"):
                return cell_text(parse(cell.strip()), "hashtags")
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
    return None
