import numpy as np
import polars as pl
import pytest

from fashion_its import InputError, Recommender
from fashion_its.configs import load_config
from fashion_its.datasets import sources
from fashion_its.features.arrays import FeatureSettings
from fashion_its.posts import TableOptions
from fashion_its.studies.checker import check_metric
from fashion_its.workdir import recipe, registry
from fashion_its.workdir.folder import Workdir
from tests.program import TINY, posts_frame, run, run_json, weights

SMALL = {
    "config.model.hidden": 32,
    "config.model.width": 16,
    "config.train.batch_size": 64,
    "config.train.steps": 150,
    "config.train.eval_every": 150,
}


def brand_posts():
    """Twelve brands, the last with too few posts to be evaluated."""
    return posts_frame("owners=12,posts=50,image=16,vocabulary=0").head(565)


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("brands")
    brand_posts().write_parquet(home / "posts.parquet")
    for preset in ("pcd", "brands"):
        run("train", SMALL, config=preset, data=home / "posts.parquet", workdir=home / preset)
    return home


@pytest.mark.parametrize("preset", ["pcd", "brands"])
def test_brand_models_learn_under_the_brand_protocol(home, preset):
    result = run_json("evaluate", workdir=home / preset)
    assert (result["owners"], result["brands_not_evaluated"], result["pool"]) == (11, 1, 110)
    assert result["auc"] > 0.65
    assert {"cauc", "ndcg@10", "ndcg@50", "medr"} <= set(result)
    theirs = run_json("evaluate", {"config.eval.conventions": "authors"}, workdir=home / preset)
    assert theirs["medr"] == result["medr"] - 1


def test_a_short_pcd_run_moves_the_brands_weights_from_their_random_start(home, tmp_path):
    untrained = {"config.train.steps": 0, "config": "pcd"}
    run("train", SMALL, untrained, data=home / "posts.parquet", workdir=tmp_path)
    start, end = (weights(w)["params/metric/weights"].ravel() for w in (tmp_path, home / "pcd"))
    assert np.corrcoef(start, end)[0, 1] < 0.9


def test_posts_for_a_brand_and_brands_for_a_post_use_one_score(home):
    recommender, posts = Recommender.load(home / "brands"), brand_posts()
    new = posts.head(5).with_columns(pl.col("image_features").list.reverse(), post_id=None)
    forward = recommender.recommend(posts, new.drop("owner"), top=5)
    reverse = recommender.owners_for(new.drop("owner"), top=12)
    both = forward.join(reverse, on=["owner", "post_id"])
    assert len(both) == 60
    assert (both["score"] - both["score_right"]).abs().max() < 1e-4
    chances = reverse.group_by("post_id").agg(pl.col("score").exp().sum())["score"]
    assert chances.to_list() == pytest.approx([1] * 5, abs=1e-3)


@pytest.mark.slow
def test_a_new_brand_needs_a_set_model(home, tmp_path):
    stranger = brand_posts().head(4).with_columns(owner=pl.lit("newcomer"))
    with pytest.raises(InputError, match="none for 'newcomer'"):
        Recommender.load(home / "pcd").recommend(stranger)
    changes = {
        "config.protocol": "brands",
        "config.train.steps": 0,
        "config.features.sentences": "",
    }
    run("train", changes, data=home / "posts.parquet", workdir=tmp_path)
    assert run_json("evaluate", workdir=tmp_path)["auc"] > 0.65
    assert len(Recommender.load(tmp_path).recommend(stranger)) == 10


def test_the_associations_page_shows_every_evaluated_brand(home):
    page = run("associations", workdir=home / "pcd").lower()
    for text in (
        "synthetic-0",
        "synthetic-10",
        "true positive",
        "false negative",
        "false positive",
    ):
        assert text in page


@pytest.mark.slow
@pytest.mark.parametrize("name", ["mix", "posterior", "cdl", "npr"])
def test_metrics_pass_the_checker(name):
    offered = {"owners": 3, "width": 32, "channels": (16, 13)}
    assert len(check_metric(registry.build("model.metric", name, {}, offered))) == 10


def test_a_brand_is_given_its_held_out_posts_but_none_that_was_trained_on(home):
    recommender, posts = Recommender.load(home / "brands"), brand_posts()
    own = posts.filter(owner="synthetic-0")
    for catalogue in (None, posts):
        found = recommender.recommend(own.tail(2), catalogue, top=999)
        assert set(found["post_id"]) & set(own["post_id"]) == set(own["post_id"][36:48])


@pytest.mark.parametrize("copied", [["title"], ["image_features"], ["title", "image_features"]])
def test_noise_with_copies_of_the_test_posts_scores_no_better_than_chance(tmp_path, copied):
    rng, count = np.random.default_rng(0), 12 * 40
    words = rng.integers(97, 123, size=(count, 24), dtype=np.uint8)
    posts = pl.DataFrame(
        {
            "owner": np.arange(count) // 40,
            "title": [word.tobytes().decode() for word in words],
            "image_features": rng.standard_normal((count, 64), np.float32),
        }
    )
    row = np.arange(count)
    source = np.where(row % 40 < 10, row + 30, row)
    posts.with_columns(posts[source][copied]).write_parquet(tmp_path / "noise.parquet")
    changes = {"config.protocol": "brands", "config.train.steps": 0}
    changes |= {"config.model.metric": "nearest", "config.model.options": "{}"}
    flags = {key: value for key, value in TINY.items() if "options" not in key} | changes
    run("train", flags, data=tmp_path / "noise.parquet", workdir=tmp_path / "run", encode=False)
    result = run_json("evaluate", workdir=tmp_path / "run")
    assert result["pool"] == 120
    assert max(row["auc"] for row in (result, *result["baselines"].values())) < 0.6
    assert (
        not Workdir(tmp_path / "run")
        .read_posts()
        .filter(
            pl.col("title").is_in(posts["title"].gather(source[row % 40 < 10]).implode()), "trained"
        )
        .height
    )


@pytest.mark.parametrize(
    ("preset", "titles", "trained"), [("default", 1, 455), ("default", 3, 55), ("pcd", 3, 455)]
)
def test_a_signature_is_no_copy_and_nor_is_text_to_a_model_of_photos(preset, titles, trained):
    posts = brand_posts().with_columns(
        title=pl.int_range(pl.len()) % titles * (pl.int_range(pl.len()) >= 50)
    )
    features = sources.load_features(posts, FeatureSettings(), TableOptions())
    config = load_config(preset, {"protocol": "brands", "train.eval_every": 0})
    assert recipe.split_posts(features, config)["trained"].sum() == trained


def test_brands_marked_for_the_test_are_not_trained_on_and_the_pool_is_the_same(tmp_path):
    is_test = pl.col("owner").is_in(["synthetic-1", "synthetic-2"])
    posts = brand_posts().with_columns(split=pl.when(is_test).then(pl.lit("test")))
    posts.write_parquet(tmp_path / "posts.parquet")
    for preset, owners in {"brandavg": 11, "random": 9}.items():
        run("train", config=preset, data=tmp_path / "posts.parquet", workdir=tmp_path / preset)
        assert Workdir(tmp_path / preset).read_posts().filter(is_test, "trained").is_empty()
        result = run_json("evaluate", workdir=tmp_path / preset)
        assert (result["owners"], result["pool"]) == (owners, 110)
