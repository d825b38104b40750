"""From street photos to shop products, through `train` and `recommend`.

python -m benchmarks.street_to_shop --street=street-photos --shop=shop-brands

What the package ships was fitted on every second street photo. The trials use the others.
"""

from collections.abc import Iterator
from pathlib import Path

import polars as pl
from absl import app, flags

import fashion_its
from benchmarks import street_trials as trials
from benchmarks.timing import Row
from fashion_its.cli.output import text_table

STREET = flags.DEFINE_string("street", None, "The labelled street photos.", required=True)
SHOP = flags.DEFINE_string("shop", None, "The shop's folder, with posts.csv.", required=True)
WORKDIR = flags.DEFINE_string("workdir", "runs/street-to-shop", "Where the runs are kept.")
PRESETS = flags.DEFINE_list("presets", "shop,default", "The presets to measure.")
_SHOP_POSTS = {"shop": 300, "default": 10_000}  # `shop` only finds centres, and SigLIP is slow.


def outfit_posts(outfits: pl.DataFrame) -> pl.DataFrame:
    """Each photo once. An owner has up to eight that share one of their rarer garments."""
    rarest = outfits.sort(pl.len().over("garment"), maintain_order=True).unique(
        "image", keep="first", maintain_order=True
    )
    number = (pl.int_range(pl.len()).over("garment") // 8).cast(pl.String)
    return rarest.select("image", owner=pl.col("garment") + number)


def rows(preset: str) -> Iterator[Row]:
    street, products = Path(STREET.value), trials.shop_products(Path(SHOP.value))
    items, outfits = trials.catalogue(products), trials.worn(street, half=1)
    others = products.join(items, "post_id", "anti").drop("garment", "colour")
    training = {
        "products": others.gather_every(len(others) // _SHOP_POSTS[preset] + 1),
        "outfits": outfit_posts(trials.worn(street, half=0)),
    }
    wanted = [
        trials.histories(outfits, alike, 20) for alike in (["garment"], ["garment", "colour"])
    ]
    for name, posts in training.items():
        recommender = fashion_its.train(posts, Path(WORKDIR.value, preset, name), config=preset)
        recommender.catalogue(
            outfits.select("image").unique()
        )  # so that features are computed once
        for parts in (["image", "title"], ["image"], ["title"])[: 3 if preset == "shop" else 1]:
            found = [
                recommender.recommend(
                    each.select("owner", "image"), items.select("post_id", *parts)
                )
                for each in wanted
            ]
            plain, coloured = (
                trials.measures(*pair, items) for pair in zip(found, wanted, strict=True)
            )
            yield (
                {"preset": preset, "trained on": name, "products have": " and ".join(parts)}
                | plain
                | {
                    "with colour": coloured["precision"],
                    "its chance": coloured["chance"],
                    "lists": found[0]["owner"].n_unique(),
                }
            )


def main(_: list[str]) -> None:
    for preset in PRESETS.value:
        print(text_table(list(rows(preset))), flush=True)


if __name__ == "__main__":
    app.run(main)
