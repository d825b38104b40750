"""A model of photos and text, and tables whose photos come and go."""

import numpy as np
import polars as pl
import pytest
from PIL import Image

from fashion_its import InputError, Recommender
from fashion_its.posts import TableOptions
from tests.program import run


def save_photo(path, seed):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.random.default_rng(seed).integers(256, size=(8, 8, 3), dtype="u1")).save(
        path
    )


@pytest.fixture(scope="module")
def home(tmp_path_factory, dinov2):
    home = tmp_path_factory.mktemp("photos")
    for number in range(12):
        save_photo(home / f"{number}.png", number)
    number = pl.int_range(12).cast(pl.String)
    posts = pl.select(owner=pl.int_range(12) // 3, title="coat " + number, image=number + ".png")
    posts.write_csv(home / "posts.csv")
    changes = {"config.features.word_vectors": "spelling", "config.features.image": "whole"}
    changes |= {"config": "paper", "config.train.steps": 0, "config.model.width": 8}
    run("train", changes, data=home / "posts.csv", workdir=home / "run")
    return home


def test_any_768_numbers_are_not_taken_for_photo_features(home):
    recommender = Recommender.load(home / "run")
    history = pl.DataFrame({"owner": "me", "image_features": np.ones((1, 768), np.float32)})
    with pytest.raises(InputError, match="computes from photos"):
        recommender.recommend(history)
    both = history.with_columns(image=pl.lit(str(home / "3.png")))
    assert recommender.recommend(both).equals(recommender.recommend(both.drop("image_features")))


def test_captions_are_served_without_their_photos_but_not_trained_on(home, tmp_path):
    history = pl.DataFrame({"owner": "me", "title": ["coat", "hat"], "image": ["x.jpg", "y.jpg"]})
    recommender = Recommender.load(home / "run")
    assert recommender.recommend(history).equals(recommender.recommend(history.drop("image")))
    (tmp_path / "posts.csv").write_bytes((home / "posts.csv").read_bytes())
    with pytest.raises(InputError, match="no photo can be read"):
        run("train", config="pcd", data=tmp_path / "posts.csv", workdir=tmp_path / "run")


def test_photos_that_are_downloaded_later_are_found(home, tmp_path):
    addresses = [f"https://example.com/{number}/main.png" for number in (17, 18)]
    pl.DataFrame({"owner": "me", "title": "coat", "image": addresses}).write_csv(tmp_path / "t.csv")
    recommender = Recommender.load(home / "run", TableOptions(photos=str(tmp_path)))
    assert not recommender.features(tmp_path / "t.csv").table["has_image"].any()
    for number in (17, 18):
        save_photo(tmp_path / f"{number}/main.png", number)
    table = recommender.features(tmp_path / "t.csv").table
    assert table["has_image"].all()
    assert table["photo"].n_unique() == 2


@pytest.mark.slow
def test_a_studys_model_of_text_alone_is_served_beside_the_photos(home, tmp_path):
    variants = {"text": {"model.images": False}}
    (tmp_path / "study.py").write_text(f"def get_study(): return {{'variants': {variants}}}")
    flags = {"config": "quick", "config.train.steps": 0, "seeds": 1, "folds": 0}
    run("sweep", flags, study=tmp_path / "study.py", data=home / "posts.csv", workdir=tmp_path)
    (workdir,) = tmp_path.glob("runs/text-*")
    assert len(Recommender.load(workdir).recommend([{"title": "coat"}], top=5)) == 5
