"""Histories of street photos that have a garment in common, and shop products of those garments."""

import colorsys
from pathlib import Path

import numpy as np
import polars as pl
from PIL import Image

# Each garment's labels in the street photos, and the last words of its products' titles.
GARMENTS = {
    "shirt": ("shirt", "shirt shirts"),
    "t-shirt": ("t-shirt", "t-shirt t-shirts tshirt tshirts"),
    "sweater": ("sweater", "sweater sweaters"),
    "jacket": ("jacket", "jacket jackets"),
    "dress": ("dress", "dress dresses"),
    "jeans": ("jeans", "jeans"),
    "trousers": ("pants", "trousers trouser"),
    "shorts": ("shorts", "shorts"),
    "skirt": ("skirt", "skirt skirts"),
    "bag": ("bag purse", "handbag handbags"),
    "sunglasses": ("sunglasses", "sunglasses"),
    "belt": ("belt", "belt belts"),
    "hat": ("hat", "cap caps hat beanie"),
    "sandals": ("sandals", "sandals sandal"),
}
PRODUCTS, POSTS, HISTORIES = 20, 5, 10  # for each garment, in a history, and for each garment
_SHADES = {"navyblue": "blue", "maroon": "red", "charcoal": "grey", "olive": "green"}
_SHADES |= {"tan": "brown", "beige": "brown", "cream": "white"}
_HUES = {15: "red", 50: "brown", 70: "yellow", 170: "green", 260: "blue", 330: "pink", 361: "red"}


def shop_products(folder: Path) -> pl.DataFrame:
    table = pl.read_csv(folder / "posts.csv", infer_schema=False)
    kinds = {word: name for name, (_, words) in GARMENTS.items() for word in words.split()}
    last_word = pl.col("title").str.to_lowercase().str.extract(r"(\S+)$")
    return table.with_columns(
        image=f"{folder.absolute()}/" + pl.col("image"),
        garment=last_word.replace_strict(kinds, default=None),
        colour=pl.col("hashtags").str.extract(r"#(\w+)").replace(_SHADES),
    )


def catalogue(products: pl.DataFrame) -> pl.DataFrame:
    shuffled = products.drop_nulls("garment")[
        np.random.default_rng(0).permutation(products["garment"].count())
    ]
    chosen = shuffled.group_by("garment", maintain_order=True).head(PRODUCTS)
    return chosen.select("post_id", "title", "image", "garment", "colour")


def worn(folder: Path, half: int) -> pl.DataFrame:
    """A row for each garment in every second photo. Its colour is found by rule from its pixels."""
    names, rows = (folder / "label_names.txt").read_text().split(), []
    for path in sorted((folder / "photos").glob("[!.]*"))[half::2]:
        pixels, labels = (
            np.asarray(Image.open(p)) for p in (path, folder / "labels" / f"{path.stem}.png")
        )
        for garment, (own, _) in GARMENTS.items():
            if (mask := np.isin(labels, [names.index(name) for name in own.split()])).any():
                rows.append(
                    (str(path.absolute()), garment, _colour(np.median(pixels[mask], axis=0)))
                )
    return pl.DataFrame(rows, ["image", "garment", "colour"], orient="row")


def _colour(rgb: np.ndarray) -> str:
    hue, saturation, value = colorsys.rgb_to_hsv(*rgb / 255)
    if saturation * value < 0.1:
        return "black" if value < 0.25 else "grey" if value < 0.7 else "white"
    return next(name for end, name in _HUES.items() if 360 * hue < end)


def histories(
    outfits: pl.DataFrame, alike: list[str], each: int = HISTORIES, seed: int = 0
) -> pl.DataFrame:
    """Photos that are `alike` in their garment, or in its colour too."""
    rng, parts = np.random.default_rng(seed), []
    for key, group in outfits.group_by(alike, maintain_order=True):
        for number in range(min(each, len(group) // 2) if len(group) >= POSTS else 0):
            chosen = group[rng.choice(len(group), POSTS, replace=False)]
            parts.append(chosen.select("image", *alike, owner=pl.lit(f"{' '.join(key)} {number}")))
    return pl.concat(parts)


def measures(found: pl.DataFrame, wanted: pl.DataFrame, items: pl.DataFrame) -> dict[str, float]:
    """`found` has each owner's top ten. Hits are counted against the most that it could hold."""
    alike = [name for name in ("garment", "colour") if name in wanted]
    right = wanted.select("owner", *alike).unique().join(items, alike).select("owner", "post_id")
    hits = found.join(right, ["owner", "post_id"], "semi")
    possible = right.group_by("owner").len()["len"]
    return {
        "precision": len(hits) / possible.clip(upper_bound=10).sum(),
        "chance": 10 * possible.sum() / len(items) / possible.clip(upper_bound=10).sum(),
        "commonest": found["post_id"].value_counts()["count"].to_numpy().max()
        / found["owner"].n_unique(),
    }
