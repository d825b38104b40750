"""Items that many owners have, through the commands."""

import numpy as np
import polars as pl
import pytest

from fashion_its import InputError, Recommender
from fashion_its.datasets.synthetic import synthetic_posts
from fashion_its.training.logs import read_log
from fashion_its.workdir.trained import Trained
from tests.program import TINY, run, run_json

QUICK = {
    "config.features.sentences": "",
    "config.model.width": 16,
    "config.train.batch_size": 128,
    "config.train.set_size": 4,
    "config.train.negatives": 128,
    "config.train.learning_rate": 0.03,
    "config.train.steps": 400,
    "config.train.eval_every": 400,
}
BRIEF = QUICK | {"config.train.steps": 4, "config.train.eval_every": 2}


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    """Timed purchases with each shopper's last held out, and items that no one has had yet."""
    home = tmp_path_factory.mktemp("shop")
    posts = synthetic_posts("synthetic:owners=500,posts=12,items=480,image=8,missing=0")
    vectors = pl.Series(posts.image_features[:].astype(np.float32)).cast(pl.List(pl.Float32))
    items = posts.table.select("post_id", "title", "hashtags", image_features=vectors)
    items.write_parquet(home / "items.parquet")
    bought, is_new = posts.interactions.drop("split"), pl.col("post_id").str.ends_with("7")
    is_last = pl.col("owner").is_last_distinct()
    bought.filter(~is_last, ~is_new).write_csv(home / "bought.csv")
    bought.filter(is_last, ~is_new).drop("time").write_csv(home / "next.csv")
    bought.filter(is_new).write_csv(home / "new.csv")
    items.filter(is_new).write_parquet(home / "new-items.parquet")
    run("train", QUICK, tables(home), workdir=home / "run")
    return home


def tables(home):
    return {"data": home / "bought.csv", "items": home / "items.parquet"}


def test_it_beats_the_baselines_and_knows_what_came_last(shop, tmp_path):
    sought = {"workdir": shop / "run", "targets": shop / "next.csv", "at": "5,40"}
    result = run_json("evaluate", sought, history=shop / "bought.csv")
    assert result == run_json("evaluate", sought)
    assert {"recall@5", "ndcg@40", "mrr", "coverage"} <= result.keys()
    assert result["ndcg@40"] > 1.05 * max(b.get("ndcg@40", 0) for b in result["baselines"].values())
    bought = pl.read_csv(shop / "bought.csv")
    bought.with_columns(pl.col("time").reverse().over("owner")).write_csv(tmp_path / "back.csv")
    backwards = run_json("evaluate", sought, history=tmp_path / "back.csv", baselines=False)
    assert backwards["ndcg@40"] < 0.98 * result["ndcg@40"]  # Ignoring times gives 1.


def test_evaluate_measures_the_lists_that_recommend_gives(shop):
    bought, targets = pl.read_csv(shop / "bought.csv"), pl.read_csv(shop / "next.csv")
    lists = Recommender.load(shop / "run").recommend(bought.join(targets, "owner", "semi"), top=20)
    assert lists.join(bought, ["owner", "post_id"]).is_empty()
    result = run_json("evaluate", workdir=shop / "run", targets=shop / "next.csv", baselines=False)
    hits = len(lists.join(targets, ["owner", "post_id"]))
    assert result["recall@20"] == pytest.approx(hits / len(targets))
    assert result["coverage"] == pytest.approx(lists["post_id"].n_unique() / 480)


def test_items_that_it_never_saw_are_found_by_their_content(shop):
    catalogue = {"targets": shop / "new.csv", "catalog": shop / "new-items.parquet", "at": 5}
    result = run_json("evaluate", catalogue, workdir=shop / "run")
    assert result["pool"] == 48
    assert result["recall@5"] > result["baselines"]["word TF-IDF"]["recall@5"] > 5 / 48


def test_a_new_owners_ids_mean_what_their_content_does(shop, caplog):
    recommender, items = Recommender.load(shop / "run"), pl.read_parquet(shop / "items.parquet")
    full = items[[3, 17, 40]].with_columns(owner=pl.lit("someone new"))
    ids = pl.concat(
        [full["owner", "post_id"], pl.DataFrame({"owner": "someone new", "post_id": "?"})]
    )
    expected, found = recommender.recommend(full), recommender.recommend(ids)
    assert "1 (no content, and no known post_id)" in caplog.text
    assert found["post_id"].equals(expected["post_id"])
    np.testing.assert_allclose(found["score"], expected["score"], atol=0.05)
    assert len(recommender.recommend(ids, shop / "new-items.parquet", top=99)) == 47
    with pytest.raises(InputError, match="No post of 'someone new' can be read"):
        recommender.recommend(ids[-1])


def test_the_gallery_and_match_take_ids(shop, tmp_path):
    (tmp_path / "mine.csv").write_text("owner,post_id\nann,item-3\n")
    page = run("recommend", workdir=shop / "run", history=tmp_path / "mine.csv", format="html")
    assert pl.read_parquet(shop / "items.parquet")["hashtags"][3][0] in page
    matched = run_json("match", workdir=shop / "run", posts=shop / "new-items.parquet", top=2)
    assert len(matched) == 96


def test_an_item_is_stored_once_and_is_small(shop):
    encoded = Trained(shop / "run").encoded_posts()
    assert len(encoded) == 480
    assert encoded[0].nbytes + 2 * (128 - 16) <= 2560


def test_its_own_test_is_the_same_however_the_data_is_named(shop):
    own = run_json("evaluate", workdir=shop / "run")
    assert own["owners"] == own["targets"] == 200
    assert own["targets_trained_on"] == 0
    assert own == run_json("evaluate", workdir=shop / "run", data=shop / "bought.csv")
    assert "200 owners sought 200 items" in run("evaluate", workdir=shop / "run")


@pytest.mark.slow
def test_two_tables_one_table_and_a_prepared_folder_are_the_same_data(shop, tmp_path):
    items = pl.read_parquet(shop / "items.parquet")
    pl.read_csv(shop / "bought.csv").join(items, "post_id").write_parquet(tmp_path / "one.parquet")
    run("prepare", TINY, tables(shop), out=tmp_path / "prepared")
    expected = Trained(shop / "run").interactions
    for data in ("one.parquet", "prepared"):
        steps = (0,) if data == "one.parquet" else (10, 20)
        for count in steps:
            given = {"data": tmp_path / data, "config.train.steps": count}
            run("train", TINY, given, workdir=tmp_path / data[0])
        assert Trained(tmp_path / data[0]).interactions.equals(expected)
    assert [row["step"] for row in read_log(tmp_path / "p")] == [10, 20]


@pytest.mark.parametrize("preset", ["pcd", "brands"])
@pytest.mark.slow
def test_a_vector_for_each_owner_works_on_shared_items(shop, tmp_path, preset):
    sizes = {"config.model.hidden": 8, "config.model.width": 8, "config.train.steps": 4}
    run("train", sizes, tables(shop), config=preset, workdir=tmp_path)
    assert run_json("evaluate", workdir=tmp_path, baselines=False)["owners"] == 200


@pytest.mark.slow
def test_a_study_varies_the_history_of_shared_items(shop, tmp_path):
    run("sweep", TINY, tables(shop), study="set_size", seeds=1, workdir=tmp_path)
    results = pl.read_csv(tmp_path / "results.csv").filter(pl.col("variant").str.starts_with("n ="))
    assert results["mrr"][0] != results["mrr"][2]
    assert "Recall@20" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    ("data", "changes"),
    [
        ("items=60", {}),
        ("items=0", {"config.protocol": "brands"}),
        ("items=0", {"config": "paper", "config.model.options.hidden": 8}),
    ],
)
@pytest.mark.slow
def test_without_holding_out_every_post_is_trained_on(tmp_path, data, changes):
    data = f"synthetic:owners=30,image=8,vocabulary=0,{data}"
    run("train", BRIEF, changes, {"config.train.hold_out": False}, data=data, workdir=tmp_path)
    model = Trained(tmp_path)
    assert (model.posts if model.interactions is None else model.interactions)["trained"].all()
    validated = any("validation" in name for name in read_log(tmp_path)[-1])
    assert validated == ("config" not in changes)
    with pytest.raises(InputError, match="held out no items|no test owner"):
        run("evaluate", workdir=tmp_path)


@pytest.mark.slow
def test_a_run_stops_when_validation_stalls_and_stays_stopped(tmp_path):
    stalled = {
        "config.train.learning_rate": 0,
        "config.train.steps": 50,
        "config.train.patience": 4,
    }
    data = "synthetic:owners=20,posts=6,vocabulary=0"
    for _ in range(2):
        run("train", TINY, {"config.train.eval_every": 2}, stalled, data=data, workdir=tmp_path)
        assert [row["step"] for row in read_log(tmp_path)] == [2, 4, 6]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"history": "bought.csv"}, "--history needs --targets"),
        ({"targets": "bought.csv"}, "are in their owner's history"),
        ({"targets": "next.csv", "catalog": "new-items.parquet"}, "not in the catalogue"),
        ({"at": "0,x"}, "--at is"),
    ],
)
def test_evaluate_names_what_is_wrong(shop, monkeypatch, flags, message):
    monkeypatch.chdir(shop)
    with pytest.raises(InputError, match=message):
        run("evaluate", flags, workdir="run")


def test_ids_that_match_no_item_are_shown(shop, tmp_path):
    (tmp_path / "bought.csv").write_text("owner,post_id\nann,0012\n")
    with pytest.raises(InputError, match="such as '0012'.*like 'item-"):
        run("train", QUICK, tables(shop), data=tmp_path / "bought.csv", workdir=tmp_path / "run")
    assert not (tmp_path / "run").exists()
