"""Made-up posts: owners with a few styles each, some outliers, and missing modalities."""

import dataclasses
from typing import Any

import numpy as np
import polars as pl
import pyarrow

from fashion_its.errors import InputError
from fashion_its.features.arrays import LazyRows, Ragged, Rows
from fashion_its.posts import INTERACTIONS, SCHEMA, Posts
from fashion_its.storage.files import BFLOAT16

NAME = "synthetic"
# The benchmarks' posts: Poisson(6) hashtag and Poisson(3) title words, by Zipf's law from 20,000.
PAPER_SHAPE = f"{NAME}:owners=600,posts=50,image=2112,vocabulary=20000,personal=0,missing=0"
_WORDS = """look style outfit day today new love casual street summer winter spring autumn black
white denim leather lace linen silk wool cotton velvet satin tweed suede knit floral striped plaid
dotted pastel neon beige navy olive coral ivory scarlet mustard teal lilac amber grey vintage retro
minimal classic sporty gothic grunge preppy bohemian romantic tailored cosy urban rustic elegant
dress skirt coat jacket blazer jeans shorts shirt blouse sweater cardigan vest parka trench cape
boots heels sandals sneakers loafers scarf hat beret gloves belt socks bag pearl gold silver chain
ruffle pleated cropped layered fringe sequin collar pocket button sleeve beach city garden office
party picnic travel weekend morning evening rain snow sunset festival market harbour forest desert
museum coffee dinner wedding studio river meadow rooftop library concert holiday village island"""
_STYLES_AN_OWNER, _OUTLIERS, _VERTICALS, _NOISE_VECTORS = 3, 0.1, 4, 4096
_ITEMS_A_STYLE, _FOLLOWING = 40, 0.4


@dataclasses.dataclass(frozen=True)
class Recipe:
    """Each field can be set as `synthetic:owners=1000,posts=100`."""

    owners: int = 200
    posts: int = 24  # an owner
    image: int = 64  # the width of image_features; 0 for none
    vocabulary: int = len(_WORDS.split())  # beyond the named words, numbers stand in; 0 for no text
    personal: float = 0.4  # the share of words that follow style or owner, not Zipf's law
    missing: float = 0.1  # the share of posts without each modality
    seed: int = 0
    items: int = 0  # If set, the owners share this many items, and have them at known times.


def is_synthetic(source: object) -> bool:
    return isinstance(source, str) and source.partition(":")[0] == NAME


def synthetic_posts(name: str = NAME) -> Posts:
    recipe = _parse(name)
    if recipe.items:
        return _purchases(recipe, name)
    rng = np.random.default_rng(recipe.seed)
    count = recipe.owners * recipe.posts
    owner = np.repeat(np.arange(recipe.owners), recipe.posts)
    styles = max(8, recipe.owners // 4)
    tastes = rng.integers(styles, size=(recipe.owners, _STYLES_AN_OWNER))
    style = tastes[owner, rng.integers(_STYLES_AN_OWNER, size=count)]
    outlier = rng.random(count) < _OUTLIERS
    style = np.where(outlier, rng.integers(styles, size=count), style)
    author = np.where(outlier, rng.integers(recipe.owners, size=count), owner)
    # A word comes from the post's style, from its author's habits, or from everyone's language.
    themes = np.stack([style, styles + author])
    owner_name = f"{NAME}-" + pl.Series(owner).cast(pl.String)
    labels = {
        "owner": owner_name,
        "post_id": owner_name + "-" + pl.Series(np.arange(count) % recipe.posts).cast(pl.String),
        "vertical": "vertical-" + pl.Series(tastes[owner, 0] % _VERTICALS).cast(pl.String),
    }
    return _posts(rng, recipe, themes, labels, name)


def _purchases(recipe: Recipe, name: str) -> Posts:
    """Each purchase is in a style that the owner likes, or in the one that follows the last's.

    Some items sell far more than others. The items are the same for every seed.
    """
    shop, rng = np.random.default_rng(0), np.random.default_rng([1, recipe.seed])
    styles = max(recipe.items // _ITEMS_A_STYLE, 1)
    style_of, following = np.arange(recipe.items) % styles, shop.permutation(styles)
    themes = np.stack([style_of, styles + shop.integers(styles, size=recipe.items)])
    ids = "item-" + pl.Series(np.arange(recipe.items)).cast(pl.String)
    items = _posts(shop, recipe, themes, {"owner": None, "post_id": ids, "vertical": None}, name)

    shape = (recipe.owners, recipe.posts)
    tastes = rng.integers(styles, size=(recipe.owners, _STYLES_AN_OWNER))
    style = np.take_along_axis(tastes, rng.integers(_STYLES_AN_OWNER, size=shape), axis=1)
    for turn in range(1, recipe.posts):
        follows = rng.random(recipe.owners) < _FOLLOWING
        style[follows, turn] = following[style[follows, turn - 1]]
    rank = ((recipe.items // styles + 1) ** rng.random(shape)).astype(int) - 1  # by Zipf's law
    days = np.cumsum(rng.geometric(0.1, shape), axis=1).ravel()
    bought = pl.DataFrame(
        {
            "owner": f"{NAME}-" + pl.Series(np.indices(shape)[0].ravel()).cast(pl.String),
            "post_id": ids.gather((rank * styles + style).ravel()),
            "time": np.datetime64("2020-01-01", "us") + days.astype("timedelta64[D]"),
            "split": None,
        },
        INTERACTIONS,
    )
    return dataclasses.replace(
        items, interactions=bought.unique(["owner", "post_id"], maintain_order=True)
    )


def _posts(
    rng: np.random.Generator, recipe: Recipe, themes: np.ndarray, labels: dict[str, Any], name: str
) -> Posts:
    """Content for each pair of a style and an author."""
    has_image = (rng.random(themes.shape[1]) >= recipe.missing) & (recipe.image > 0)
    table = pl.DataFrame(
        {
            "hashtags": _text(rng, recipe, themes, mean=6, most=16),
            "title": _text(rng, recipe, themes, mean=3, most=8).list.join(" "),
            "has_image": has_image,
        }
    ).with_columns(row=pl.int_range(pl.len()), **labels)
    table = table.with_columns(
        feature_row=pl.when("has_image").then("row"),
        held_out=False,
        **dict.fromkeys(("time", "image", "split", "text_row")),
    )
    images = _images(rng, recipe, themes) if recipe.image else None
    return Posts(table.select(SCHEMA.names()).cast(SCHEMA), images, {}, name)  # type: ignore[arg-type]


def _parse(name: str) -> Recipe:
    defaults = dataclasses.asdict(Recipe())
    try:
        pairs = [pair.split("=") for pair in name.partition(":")[2].split(",") if pair]
        values = {key: type(defaults[key])(value) for key, value in pairs}
        recipe = Recipe(**values)
        if min(values.values(), default=0) < 0 or not recipe.owners * recipe.posts:
            raise ValueError
    except (KeyError, ValueError):
        example = ",".join(f"{key}={value}" for key, value in defaults.items())
        raise InputError(f"Cannot read {name!r}; write it like {NAME}:{example}.") from None
    return recipe


def _text(
    rng: np.random.Generator, recipe: Recipe, themes: np.ndarray, mean: int, most: int
) -> pl.Series:
    """A list of words for each post."""
    posts, size = themes.shape[1], max(recipe.vocabulary, 1)
    lengths = np.minimum(rng.poisson(np.full(posts, mean)), most if recipe.vocabulary else 0)
    lengths *= rng.random(posts) >= recipe.missing
    post = np.repeat(np.arange(posts), lengths)
    zipf = 1 / np.arange(1, size + 1)
    common = rng.choice(size, len(post), p=zipf / zipf.sum())
    favourites = rng.integers(size, size=(themes.max() + 1, 6))
    theme = themes[(rng.random(len(post)) < 0.3).astype(int), post]
    personal = favourites[theme, rng.integers(6, size=len(post))]
    words = Ragged.from_lengths(
        lengths, np.where(rng.random(len(post)) < recipe.personal, personal, common)
    )
    names = _WORDS.split()
    names += [str(number) for number in range(len(names), size)]
    flat = pl.Series(names).gather(words.ids).to_arrow()
    return pl.Series(pyarrow.LargeListArray.from_arrays(words.offsets, flat))


def _images(rng: np.random.Generator, recipe: Recipe, themes: np.ndarray) -> LazyRows:
    """Style, habit and noise, made on demand: the published brand data would take 19 GB."""
    latent = 32
    looks = rng.standard_normal((themes.max() + 1, latent), np.float32)
    mixing = rng.standard_normal((latent, recipe.image), np.float32) / np.float32(latent**0.5)
    points = looks[themes[0]] + 0.5 * looks[themes[1]]
    points += rng.standard_normal(points.shape, np.float32)
    noise = 0.5 * rng.standard_normal((_NOISE_VECTORS, recipe.image), np.float32)

    def compute(rows: Rows) -> np.ndarray:
        return (points[rows] @ mixing + noise[rows % _NOISE_VECTORS]).astype(BFLOAT16)

    return LazyRows((themes.shape[1], recipe.image), compute)
