"""What is stored belongs to what it was made from, and equal names do not make equal posts."""

import logging

import numpy as np
import polars as pl
import pytest

from fashion_its import InputError, Recommender
from tests.program import TINY, posts_frame, run, run_json

UNTRAINED = TINY | {"config.train.steps": 0}
POSTS = posts_frame("owners=20,posts=8,image=0")


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("identity")
    POSTS.write_parquet(home / "posts.parquet")
    run("train", UNTRAINED, data=home / "posts.parquet", workdir=home / "run")
    return home


@pytest.fixture(scope="module")
def recommender(home):
    return Recommender.load(home / "run")


def scores(table):
    return dict(table.select("post_id", "score").rows())


def me(*titles, **columns):
    return pl.DataFrame({"owner": "me", "title": titles} | columns)


@pytest.mark.parametrize("encode", [True, False])
def test_a_table_that_is_sorted_anew_gives_each_post_its_own_score(recommender, tmp_path, encode):
    flags = {"data": tmp_path / "posts.parquet", "workdir": tmp_path / "run", "encode": encode}
    POSTS.write_parquet(flags["data"])
    run("train", UNTRAINED, flags)
    POSTS.sort("owner", descending=True, maintain_order=True).write_parquet(flags["data"])
    if encode:
        run("train", UNTRAINED, flags)
    found = Recommender.load(flags["workdir"]).recommend(me("red wool coat"), top=999)
    assert scores(found) == pytest.approx(
        scores(recommender.recommend(me("red wool coat"), top=999))
    )
    assert len(list(flags["workdir"].glob("run-posts-*.npy"))) == 1


def test_text_that_moves_to_another_column_is_encoded_again(home, tmp_path):
    def ranked(column):
        pl.DataFrame({"id": ["a"], column: ["wool coat #winter"]}).write_csv(tmp_path / "shop.csv")
        return Recommender.load(home / "run").recommend(me("coat"), tmp_path / "shop.csv")["score"][
            0
        ]

    apart = pl.DataFrame({"title": ["wool coat", "x"], "hashtags": ["winter", ""]})
    expected = Recommender.load(home / "run").recommend(me("coat"), apart)
    assert ranked("title") != pytest.approx(ranked("caption"))
    assert ranked("caption") == pytest.approx(expected.filter(title="wool coat")["score"][0])


def test_tags_that_move_into_the_titles_are_other_training_data(home, tmp_path):
    tags = pl.col("hashtags").list.eval("#" + pl.element()).list.join(" ")
    moved = POSTS.with_columns(title=pl.col("title") + " " + tags).drop("hashtags")
    moved.write_parquet(tmp_path / "moved.parquet")
    with pytest.raises(InputError, match="data: the posts"):
        run("train", UNTRAINED, data=tmp_path / "moved.parquet", workdir=home / "run")


SHOP = pl.DataFrame(
    {
        "sku": ["1", "2", "3", "4", "5"],
        "title": ["Navy coat", "Grey coat", "Black dress", "Black dress", "Flip flops"],
        "hashtags": ["wool", "wool", "", "", ""],
    }
)


@pytest.mark.parametrize(
    ("history", "left_out"),
    [
        (me("Red coat", "Green coat", id=["1", "2"], hashtags=["wool", "wool"]), set()),
        (me("Navy coat", "Green coat", id=["1", "2"]), {"1"}),
        (me("Black dress"), set()),
        (me("Black dress", id=["3"]), {"3"}),
        (me("Flip flops", id=["mine"]), {"5"}),
        (me("Red coat", "", id=["9", "2"]), {"2"}),
    ],
    ids=["equal ids", "fewer columns", "a common title", "with its id", "a copy", "an id alone"],
)
def test_only_the_very_same_post_is_left_out(recommender, history, left_out):
    found = set(recommender.recommend(history, SHOP)["post_id"])
    assert set(SHOP["sku"]) - found == left_out | ({"4"} if "3" in found else set())  # 4 equals 3.


def test_a_known_owner_is_not_given_their_own_older_posts(recommender):
    readable = POSTS.filter((pl.col("title") != "") | (pl.col("hashtags").list.len() > 0))
    history = POSTS.filter(owner="synthetic-3").tail(5)
    for catalogue in (None, POSTS):
        found = recommender.recommend(history, catalogue, top=999)
        assert set(found["post_id"]) == set(readable.remove(owner="synthetic-3")["post_id"])


def test_new_owners_with_the_trained_ones_names_are_evaluated(home, tmp_path):
    others = posts_frame("owners=20,posts=8,image=0,seed=1,missing=0")
    assert others["post_id"].equals(POSTS["post_id"])
    others.write_parquet(tmp_path / "others.parquet")
    result = run_json("evaluate", workdir=home / "run", data=tmp_path / "others.parquet")
    assert (result["owners"], result["left_out"]) == (20, {"owners": 0, "posts": 0})
    later = pl.concat([POSTS.group_by("owner").head(1), others.with_columns(post_id=None)])
    later.drop("vertical").write_parquet(tmp_path / "later.parquet")
    result = run_json("evaluate", workdir=home / "run", data=tmp_path / "later.parquet")
    assert (result["owners"], result["left_out"]["owners"]) == (4, 16)


def vectors(values, **columns):
    return pl.DataFrame({"image_features": values.astype(np.float32)} | columns)


def test_given_features_far_from_zero_rank_as_they_do_in_float32(tmp_path):
    rng = np.random.default_rng(0)
    values = (1000 + 0.3 * rng.standard_normal((200, 8))).astype(np.float32)
    posts = vectors(values, owner=np.arange(200) // 10, post_id=np.arange(200))
    posts.write_parquet(tmp_path / "posts.parquet")
    run("prepare", UNTRAINED, data=tmp_path / "posts.parquet", out=tmp_path / "data")
    frozen = {"config.model.encoder": "frozen", "config.model.metric": "nearest"}
    flags = {"data": tmp_path / "data", "config": "paper", "config.train.steps": 0}
    run("train", flags, frozen, workdir=tmp_path / "run")
    query = values[7] + np.float32(0.01)
    found = Recommender.load(tmp_path / "run").recommend(vectors(query[None], owner="me"), top=20)
    expected = np.argsort(((values.astype(float) - query) ** 2).sum(1))[:20]
    assert found["post_id"].cast(int).to_list() == expected.tolist()


@pytest.mark.parametrize("store", ["device", "host"])
@pytest.mark.slow
def test_features_far_from_zero_train_as_centred_ones_do(tmp_path, store):
    posts = posts_frame("owners=20,posts=8,image=8,vocabulary=0,missing=0")
    flags = TINY | {"config.train.steps": 5, "config.train.eval_every": 0}
    found = []
    for shift, precision in ((0, "float32"), (1000, "auto")):
        posts.with_columns(pl.col("image_features") + shift).write_parquet(tmp_path / f"{shift}.pq")
        changes = {"config.precision": precision, "config.train.store": store}
        run("train", flags, changes, data=tmp_path / f"{shift}.pq", workdir=tmp_path / str(shift))
        history = posts.head(3).with_columns(pl.col("image_features") + shift)
        found.append(scores(Recommender.load(tmp_path / str(shift)).recommend(history, top=999)))
    assert found[1] == pytest.approx(found[0], rel=2e-3)


ENCODER = """
from fashion_its.models import Encoder
from {helper} import SCALE

class Scaled(Encoder):
    def __call__(self, batch, rng=None):
        return {sign}SCALE * batch.dense["image"].astype("float32")  # {comment}
"""


def test_an_edited_plug_in_meets_no_old_encoding(tmp_path, monkeypatch, caplog):
    def edit(helper="scale_one", sign="+", comment=""):
        (tmp_path / "mine.py").write_text(ENCODER.format(helper=helper, sign=sign, comment=comment))

    def distances():
        recommender = Recommender.load(tmp_path / "run")
        return [scores(recommender.recommend(posts[:1], c, 5)) for c in (None, posts)]

    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "scale_one.py").write_text("SCALE = 1")
    posts = posts_frame("owners=20,posts=8,image=8,vocabulary=0")
    posts.write_parquet(tmp_path / "posts.parquet")
    flags = {"data": tmp_path / "posts.parquet", "workdir": tmp_path / "run", "config": "paper"}
    flags |= {"config.train.steps": 0, "config.features.word_vectors": ""}
    flags |= {
        "config.model.encoder": f"{tmp_path}/mine.py:Scaled",
        "config.model.metric": "nearest",
    }
    edit()
    run("train", flags)
    before = distances()
    edit(comment="changes nothing")
    run("train", flags)
    edit(sign="-")  # This mirrors every post, and so keeps every distance.
    assert distances() == [pytest.approx(each) for each in before]
    assert "has changed since training" in caplog.text
    with pytest.raises(InputError, match="the code of .*mine.py:Scaled has changed"):
        run("train", flags)
    (tmp_path / "scale_one.py").write_text("SCALE = 10")
    edit(comment="only the helper has changed")
    with pytest.raises(InputError, match="the code of"):
        run("train", flags)


def test_owners_with_nothing_readable_are_named_and_not_served(recommender, caplog):
    history = pl.DataFrame({"owner": ["ann", "ann", "bo", "cy"], "title": ["coat", "", "", "?!"]})
    with caplog.at_level(logging.WARNING):
        found = recommender.recommend(history, SHOP)
    assert set(found["owner"]) == {"ann"}
    assert "No post of 'bo', 'cy' can be read" in caplog.text
    assert scores(found) == pytest.approx(scores(recommender.recommend(me("coat"), SHOP)))
    with pytest.raises(InputError, match="'me'.*reads only a post's title or hashtags"):
        recommender.recommend(vectors(np.ones((1, 4)), owner="me"), SHOP)


def test_unreadable_posts_are_counted_and_neither_recommended_nor_matched(recommender, caplog):
    shop = pl.DataFrame({"id": ["a", "b", "c"], "title": ["", "coat", None]})
    assert recommender.recommend(me("hat"), shop)["post_id"].to_list() == ["b"]
    assert "2 (nothing that the model reads)" in caplog.text
    assert set(recommender.owners_for(shop)["post_id"]) == {"b"}
    with pytest.raises(InputError, match="No post of the data frame can be ranked"):
        recommender.recommend(me("hat"), vectors(np.eye(3)))


def test_evaluate_refuses_posts_that_the_model_cannot_read(home, tmp_path):
    posts_frame("image=4,vocabulary=0,owners=9").write_parquet(tmp_path / "photos.parquet")
    with pytest.raises(InputError, match="can be ranked"):
        run("evaluate", workdir=home / "run", data=tmp_path / "photos.parquet")


def test_a_photo_model_does_not_rank_captions(tmp_path):
    flags = {"config": "brandavg", "data": "synthetic:owners=4,posts=21,image=4"}
    run("train", flags, workdir=tmp_path)
    with pytest.raises(InputError, match="reads only a post's image_features"):
        Recommender.load(tmp_path).recommend(me("red coat"))
