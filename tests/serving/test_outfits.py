"""From outfits to products."""

import jax
import numpy as np
import polars as pl
import pytest
from PIL import Image, ImageDraw

import fashion_its
from fashion_its.features import bridge, joint_inputs, photo_kinds
from fashion_its.features.arrays import FeatureSettings
from fashion_its.models.base import History
from fashion_its.models.taste_metric import TasteMetric
from fashion_its.storage.hub import SIGLIP
from tests.features.drawn import person

WHOLE = FeatureSettings("whole")


def photos_of(kind, directions, rng):
    """Features near the shipped centre of products (0) or outfits (1), off in these directions."""
    noise = rng.standard_normal(directions.shape) / directions.shape[1] ** 0.5
    offsets = directions / np.linalg.norm(directions, axis=1, keepdims=True) + noise
    return (photo_kinds.shipped(WHOLE)["poles"][kind] + 0.4 * offsets).astype(np.float32)


@pytest.mark.parametrize("trained_on", [0, 1])
def test_an_outfit_finds_its_garment_whatever_the_learned_taste_says(trained_on):
    rng, shipped = np.random.default_rng(0), photo_kinds.shipped(WHOLE)
    garments = np.arange(shipped["worn"].shape[1])
    products, outfits = (
        photos_of(kind, shipped[name].T, rng) for kind, name in enumerate(("sold", "worn"))
    )
    fitted = bridge.fit([products, outfits][trained_on], WHOLE)

    def encoded(photos):
        learned = rng.standard_normal((len(photos), 12)) / 2
        return np.hstack([learned, bridge.transform(photos, fitted), learned[:, :2]]).astype(
            np.float32
        )

    metric = TasteMetric(channels=(4, 4, 4), photo_channel=0, bridge=bridge.width(fitted))
    queries = encoded(products)

    def best(metric, posts):
        return metric.score(
            metric.profile(History(posts[None], np.ones(1, bool), np.int32(0))), queries
        ).argmax()

    found = jax.jit(
        jax.vmap(lambda post: metric.init_with_output(jax.random.key(0), post, method=best)[0])
    )(encoded(outfits))
    assert np.mean(found == garments) > 0.8
    leaves, lands = bridge.transform([products, outfits][trained_on], fitted)[:, -2:].T
    assert not (leaves.any() and lands.any())  # So the training data's own kind never takes it.


def test_each_kind_of_photo_is_taken_from_its_own_centre():
    rng = np.random.default_rng(0)
    poles = photo_kinds.shipped(FeatureSettings("whole", photo_model=SIGLIP))["poles"]
    garments = np.linalg.qr(rng.standard_normal((768, 5)))[0].T.astype(np.float32)
    photos = np.float32(np.vstack([pole + 0.3 * garments for pole in poles]))
    fitted = photo_kinds.fit(photos[:0], poles) | {
        "garments": garments,
        "spread": np.full(5, 0.2),
        "text_centre": poles[0],
    }
    look, sold, worn = np.split(joint_inputs._joint(photos, 0 * photos, fitted), [768, 773], axis=1)
    assert (sold[:5].argmax(1) == worn[5:].argmax(1)).all()
    cosines = look[:5] @ look[5:].T
    assert (
        cosines.diagonal().min() > 0.7 > 0.3 > np.abs(cosines - np.diag(cosines.diagonal())).max()
    )


@pytest.mark.slow
def test_photos_find_titles_and_words_find_photos(tmp_path, siglip):
    titles = [
        f"{colour} {kind}" for colour in ("red", "green") for kind in ("t-shirt", "wallet", "watch")
    ]
    posts = [{"owner": title[0], "title": title} for title in titles]
    recommender = fashion_its.train(
        posts, tmp_path, config="shop", overrides={"train.hold_out": False}
    )
    for colour, rgb in {"red": (200, 30, 40), "green": (30, 160, 60)}.items():
        assert list(recommender.recommend([person(rgb)], top=1)["title"]) == [f"{colour} t-shirt"]
    photos = []
    for colour in ("yellow", "blue"):
        picture = Image.new("RGB", (99, 99), "white")
        ImageDraw.Draw(picture).ellipse((20, 20, 80, 80), colour)
        photos.append({"post_id": colour, "image": picture})
    history = pl.DataFrame({"owner": ["yellow", "blue"], "title": ["a yellow ball", "a blue ball"]})
    found = recommender.recommend(history, photos, top=1)
    assert found["owner"].equals(found["post_id"], check_names=False)
