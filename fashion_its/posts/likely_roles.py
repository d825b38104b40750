"""The role that a column with none of the usual names could play, by its name and its values."""

import functools
import itertools
import re

import polars as pl

from fashion_its.posts.cells import VIDEO_NAME, Column, cell_text
from fashion_its.posts.columns import ALIASES, TEXT, name_key
from fashion_its.posts.photo_paths import PHOTO_NAME, WEB
from fashion_its.posts.text import MISSING
from fashion_its.posts.times import from_words

# What other programs call each role, the likeliest first.
_EXPORT_NAMES = {
    "owner": "author_username user_screen_name user_username account_username profile_username "
    "author_meta author_meta_name author_name author_id user_posted page_name pinner board_owner "
    "creator actor vendor brands manufacturer store shop_name seller folder customer_id "
    "customer client_id shopper_id shopper buyer_id buyer reviewer_id",
    "post_id": "tweet_id id_str pin_id video_id set_id listing_id article_id item_number item_sku "
    "asin parent_asin guid handle",
    "time": "creation_timestamp create_time create_time_iso taken_at_timestamp created_utc "
    "date_created post_date pub_date published date",
    "title": "product_title product_display_name prod_name item_name item_title name",
    "hashtags": "",
    "caption": "body_html body content raw_content tweet post post_text desc detail_desc "
    "product_description video_description edge_media_to_caption_text short_description summary",
    "image": "image_link image_src images photos display_url media_url file_name media uri "
    "base_image main_image main_image_url pic_url cover_url attachment media_attachments",
    "parent": "parent_sku",
}
KNOWN_NAMES = {
    role: [name_key(name) for name in f"{role} {ALIASES.get(role, '')} {names}".split()]
    for role, names in _EXPORT_NAMES.items()
}
_ROLES = {name: role for role, names in KNOWN_NAMES.items() for name in names}
SAMPLE_CELLS = 50
UNIX_TIME = "unix time"  # Numbers that could be dates, though their column's name does not say so.
_SERIAL = re.compile("(?i)(id|by|pk|no|number|order|code|sku|ean|gtin|phone|count|price)s?$")
# Objects that only wrap a post's own fields, and places in a list.
_WRAPPER = re.compile(
    r"\d+|tweet|post|pin|product|item|node|edges|object|data|fields|attributes|legacy|entities"
    r"|media|attachments"
)
# Dates and pictures of something other than the post.
_UNRELATED = re.compile(
    r"(?i)crawl|scrap|fetch|birth|joined|expir|sale.?price|avatar|logo|icon\b|banner"
    r"|profile.?(pic|im|photo)|(user|owner|author|account).?(created|image|photo|pic)"
    r"|(user|owner|author|account|profile|shop|comment|repl|quoted|retweeted|music)\w*[./]"
)
_PHOTO_WORD = re.compile(r"(?i)image|img|photo(?!grapher)|pic(?:ture)?(?![a-z])|thumb|\bcover")
_DATE_WORD = (
    r"(?:\b(?:date|datum|day|when|ts|epoch|unix|utc|created|creation|posted|published|taken|added"
    r"|updated|modified|uploaded)|time|stamp| at$)\b(?!.*\b(?:id|by|count|spent|price)$)"
)
# Unix time, the digits of a date, or a spreadsheet's days.
_DATE_NUMBER = r"(?:1\d{9}(?:\d{3}){0,3}|(?:19|20)\d\d[01]\d[0-3]\d(?:\d{6})?|4\d{4})(?:\.\d+)?"
# Dates that cannot be read: they are better refused than passed over.
_UNREADABLE = r"\w+ \w+ ago|[0-3]?\d\.? (?:de )?[^\W\d]{3,10}\.? (?:de )?20\d\d(?:.*\d:\d\d.*)?"


def role_by_name(name: str) -> str:
    return _ROLES.get(bare_name(name), "")


@functools.lru_cache(4096)
def bare_name(name: str) -> str:
    """`tweet.full_text` is `fulltext`; `images/0` and `Image 2` are places in a list of photos."""
    *parents, last = map(name_key, re.split("[./]", re.sub(r"[./]\d+$", "", name)))
    path = "".join(itertools.filterfalse(_WRAPPER.fullmatch, parents)) + last
    return path.rstrip("0123456789") if _PHOTO_WORD.search(name) else path


def likely_role(name: str, values: Column) -> str | None:
    """Gives "" for a column that is of no use, and None for one that has shown no value yet."""
    role = role_by_name(name)
    cells = values.drop_nulls().to_list() if isinstance(values, pl.Series) else values
    filled = (cell for cell in cells if cell is not None and (type(cell) is not str or cell))
    texts = (cell_text(cell, role or "image") for cell in filled)
    stated = (text[:2000] for text in texts if text and text.strip().lower() not in MISSING)
    try:
        sample = list(itertools.islice(stated, SAMPLE_CELLS))
    except (TypeError, UnicodeError, RecursionError):
        return ""
    if not sample:
        return None

    def most(pattern: str) -> bool:
        return 2 * sum(bool(re.search(pattern, text)) for text in sample) > len(sample)

    are_words = not most(rf"^\S*{PHOTO_NAME}$|{WEB}\S*$|^[\W\d]*\d$|^(True|False)$")
    if role in ("owner", "post_id", "parent") or (role in TEXT and are_words):
        return role
    if _UNRELATED.search(name):
        return ""
    suffix = f"{PHOTO_NAME}|{VIDEO_NAME}" if role == "image" else PHOTO_NAME
    # An address with no suffix is a page's, unless its column says otherwise.
    names_photos = _PHOTO_WORD.search(name) and not re.search("(?i)page|post|source", name)
    if most(rf"""(?:{suffix})(?:$|[?,;|'"])""") or (names_photos and most(WEB)):
        return "image"
    if _look_like_dates(name, sample):
        return "time"
    return UNIX_TIME if most(r"^1[2-9]\d{8}(\d{3})?$") and not _SERIAL.search(name) else ""


def _look_like_dates(name: str, sample: list[str]) -> bool:
    """Whether most values are dates. Bare numbers and `1.2.10` count only under a date's name."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", " ", name).lower()
    is_named = re.search(_DATE_WORD, words)
    if re.search("size|version", words):  # 10/12/14
        return False
    evident = _UNREADABLE + (rf"|{_DATE_NUMBER}|.*\D20\d\d\b.*|20\d\d-.*" if is_named else "")
    short = [text.strip() for text in sample if len(text) < 80]
    if 2 * sum(bool(re.fullmatch(evident, text)) for text in short) > len(sample):
        return True
    shape = r"\d\D+\d" if is_named else r"^(?=.*\d\D+\d).*(?:(?:19|20)\d\d|[:/]|[a-zA-Z]{3})"
    spellings = pl.DataFrame({"time": [text for text in short if re.search(shape, text)]})
    return 2 * spellings.height > len(sample) and any(
        2 * from_words(spellings, order).dt.year().is_between(1970, 2100).sum() > len(sample)
        for order in ("dmy", "mdy")
    )
