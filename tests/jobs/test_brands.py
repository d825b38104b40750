import polars as pl
import pytest

from fashion_its import InputError, Recommender
from fashion_its.models import registry
from fashion_its.studies.checker import check_metric
from tests.program import posts_frame, run, run_json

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


def test_a_new_brand_needs_a_set_model(home, tmp_path):
    stranger = brand_posts().head(4).with_columns(owner=pl.lit("newcomer"))
    with pytest.raises(InputError, match="none for newcomer"):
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


@pytest.mark.parametrize("name", ["mix", "posterior", "cdl", "npr"])
def test_metrics_pass_the_checker(name):
    offered = {"owners": 3, "width": 32, "channels": (16, 13)}
    assert len(check_metric(registry.build("model.metric", name, {}, offered))) == 8
