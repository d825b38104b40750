import jax
import polars as pl
import pytest

import fashion_its
from fashion_its.ranking.scorer import Scorer

COLOURS = ["red", "blue", "black", "green", "white", "pink"]
KINDS = ["running shoes", "leather wallet", "printed kurta", "wool coat", "denim jeans"]
FITS = ["slim", "classic", "sport", "party"]
UNTRAINED = {"features.sentences": "", "model.width": 8, "train.steps": 0, "train.hold_out": False}


@pytest.fixture(scope="session")
def shop():
    """Each of 120 products in two sizes."""
    rows = [
        {
            "title": f"{colour} {fit} {kind}",
            "brand": f"{kind} {fit}",
            "colour": colour,
            "size": size,
        }
        for kind in KINDS
        for colour in COLOURS
        for fit in FITS
        for size in "SM"
    ]
    number = pl.int_range(pl.len())
    return pl.DataFrame(rows).with_columns(
        sku=number.cast(pl.String),
        price=number * 37 % 100 + 0.99,
        link="https://shop.example/" + number.cast(pl.String),
    )


@pytest.fixture(scope="session")
def recommender(shop, tmp_path_factory):
    home = tmp_path_factory.mktemp("serving")
    shop.write_csv(home / "shop.csv")
    return fashion_its.train(home / "shop.csv", home / "run", overrides=UNTRAINED)


@pytest.fixture
def work(monkeypatch):
    """Counts the programs that are compiled, and the posts that are encoded."""
    counts, encode = {"compiled": 0, "encoded": 0}, Scorer.encode

    def on_event(name, *_, **__):
        counts["compiled"] += name.endswith("jaxpr_to_mlir_module_duration")

    def counting(self, features):
        counts["encoded"] += len(features)
        return encode(self, features)

    monkeypatch.setattr(Scorer, "encode", counting)
    jax.monitoring.register_event_duration_secs_listener(on_event)
    yield counts
    jax.monitoring.unregister_event_duration_listener(on_event)
