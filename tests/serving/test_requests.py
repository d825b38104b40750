"""What an app asks of a recommender. These share a file so that they share compiled programs."""

import html
import os
import re
import time
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import fashion_its
from fashion_its import InputError, Recommender
from fashion_its.features.chunks import cached_rows
from fashion_its.ranking.scorer import all_scores
from fashion_its.serving import histories
from tests.program import run, run_json
from tests.serving.conftest import UNTRAINED

HISTORY = pl.DataFrame({"owner": "me", "title": ["red shoes for running", "a sport wallet"]})


def ids(table):
    return list(table["post_id"])


def everything(recommender, shop):
    """All rows, best first, as a literal reading of the options would start from."""
    scores = recommender.recommend(HISTORY, shop, top=999).select("title", "score")
    return shop.join(scores, "title", maintain_order="left").sort(
        "score", descending=True, maintain_order=True
    )


def test_equal_products_appear_once_with_the_catalogues_columns(recommender, shop):
    found = recommender.recommend(HISTORY, shop, top=999)
    assert found.columns[4:] == ["title", "image", "brand", "colour", "size", "price", "link"]
    assert sorted(found["title"]) == sorted(set(shop["title"]))
    listed = found.select(*shop.drop("sku").columns, sku="post_id").select(shop.columns)
    assert_frame_equal(listed, shop.filter(size="S"), check_row_order=False)


@pytest.mark.parametrize(
    ("where", "literal"),
    [
        ("PRICE < 30 and colour <> 'red'", (pl.col("price") < 30) & (pl.col("colour") != "red")),
        (
            "title ilike '%KURTA' and size = 'M'",
            pl.col("title").str.ends_with("kurta") & (pl.col("size") == "M"),
        ),
        (pl.col("price") > 500, pl.lit(False)),
    ],
)
@pytest.mark.parametrize("one_per", [None, "colour"])
def test_a_filter_is_exact_and_does_no_new_work(recommender, shop, work, where, literal, one_per):
    expected, catalogue = everything(recommender, shop).filter(literal), recommender.catalogue(shop)
    expected = expected.unique(one_per or "title", keep="first", maintain_order=True).head(10)
    work.update(compiled=0, encoded=0)
    found = recommender.recommend(HISTORY, catalogue, where=where, one_per=one_per)
    assert ids(found) == list(expected["sku"])
    assert work == {"compiled": 0, "encoded": len(HISTORY)}


def test_an_owners_list_is_the_same_in_a_crowd(recommender, shop):
    crowd = pl.concat([HISTORY, shop.select(owner=pl.col("brand"), title="title")])
    for options in ({}, {"one_per": "colour"}):
        alone = recommender.recommend(HISTORY, shop, **options)
        together = recommender.recommend(crowd, shop, **options).filter(owner="me")
        assert_frame_equal(alone, together, rel_tol=1e-4)


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("cost < 5", "no column 'cost'; its columns are 'brand'"),
        ("price < 5 size = 'M'", "Cannot read the filter"),
        ("size < 5", "'size' holds text, such as 'S'"),
        ("price", "not true or false"),
        ("price < (select max(price) from read_csv('prices.csv'))", "subquery"),
    ],
)
def test_a_bad_filter_is_explained(recommender, shop, where, message):
    with pytest.raises(InputError, match=message):
        recommender.recommend(HISTORY, shop, where=where)


def test_exclusions_are_for_everyone_unless_they_name_an_owner(recommender, shop):
    shop = shop.filter(size="S")
    best = ids(recommender.recommend(HISTORY, shop, top=12))
    pairs = pl.DataFrame({"owner": ["me", "you", None], "post_id": best[:3]})
    sold_out = shop.filter(pl.col("sku").is_in(best[:2]))
    for exclude, rest in [
        (best[:2], best[2:]),
        (sold_out, best[2:]),
        (pairs, [best[1], *best[3:]]),
    ]:
        assert ids(recommender.recommend(HISTORY, shop, exclude=exclude)) == rest


def test_diversity_covers_each_style(recommender, shop):
    history = [f"{colour} running shoes" for colour in ("red", "blue", "black", "green", "white")]
    history = [{"title": title} for title in [*history, "leather wallet", "printed kurta"]]

    def kinds(**options):
        found = recommender.recommend(history, shop, explain=True, **options)
        assert found["title"].is_unique().all()
        return [title.split()[-1] for title in found["title"]], found["shares"]

    assert "wallet" not in kinds()[0]
    found, shares = kinds(diverse=True)
    assert (found.count("wallet"), found.count("kurta"), len(found)) == (1, 1, 10)
    assert shares[found.index("wallet")].to_list() == [0, 0, 0, 0, 0, 1, 0]


def test_a_history_may_be_dicts_ids_or_a_name(recommender, shop):
    own = shop.filter(brand="wool coat slim")
    expected = recommender.recommend(own, shop).to_pandas()
    forms = [own.select("title", "brand").to_dicts(), list(map(int, own["sku"]))]
    for history in forms:
        assert recommender.recommend(history, shop.to_dicts(), owner="wool coat slim").equals(
            expected
        )
    assert recommender.recommend("wool coat slim", shop).to_pandas().equals(expected)
    with pytest.raises(InputError, match="no posts of 'nobody'.*--popular"):
        recommender.recommend(owner="nobody")


def test_an_owner_with_no_posts_can_have_popular_items(shop, tmp_path):
    items = shop.filter(size="S").head(9)
    bought = [
        {"owner": f"u{n}", "post_id": sku}
        for place, sku in enumerate(items["sku"])
        for n in range(place + 1)
    ]
    recommender = fashion_its.train(
        pl.DataFrame(bought), tmp_path, items=items, overrides=UNTRAINED
    )
    found = recommender.recommend([], top=3, popular=True, where="price > 50")
    assert ids(found) == list(items.filter(pl.col("price") > 50)["sku"].reverse()[:3])
    history = pl.DataFrame({"owner": ["new", "old"], "title": ["", "red coat"]})
    found = recommender.recommend(history, top=1, popular=True)
    assert dict(found.select("owner", "basis").rows()) == {"old": "history", "new": "popular"}


def test_a_changed_catalogue_is_as_a_new_one_and_encodes_only_new_content(recommender, shop, work):
    catalogue = recommender.catalogue(shop[:200])
    work.update(encoded=0)
    added = [{"sku": "new", "title": "mauve running shoes", "price": 1, "stock": 3}]
    changes = [{"sku": "2", "price": 7}, {"sku": "4", "title": "mauve sport wallet"}]
    catalogue.add(added).update(changes).remove(["0", 1])
    is_2, is_4 = pl.col("sku") == "2", pl.col("sku") == "4"
    same = pl.concat([shop[2:200], pl.DataFrame(added)], how="diagonal_relaxed").with_columns(
        price=pl.when(is_2).then(7).otherwise("price"),
        title=pl.when(is_4).then(pl.lit("mauve sport wallet")).otherwise("title"),
    )
    fresh = Recommender.load(recommender.model.workdir.path).catalogue(same.drop("brand"))
    assert work["encoded"] == 2
    changed, expected = (
        recommender.recommend(HISTORY, each, top=999) for each in (catalogue, fresh)
    )
    assert_frame_equal(changed.drop("brand"), expected)
    for change, message in [
        (lambda: catalogue.add(added), "has 'new' already"),
        (lambda: catalogue.remove(["2", "gone"]), "no item 'gone'"),
        (lambda: catalogue.update([{"sku": "2", "hashtags": "sale"}]), "would lose its title"),
    ]:
        with pytest.raises(InputError, match=message):
            change()
    assert len(catalogue) == len(same)


@pytest.mark.slow
def test_requests_compile_nothing_once_warm(recommender, shop, work):
    catalogue = recommender.warm_up(shop)
    catalogue.add([{"title": f"hat {number}"} for number in range(600)])
    work.update(compiled=0)
    for count, words in [(1, 1), (7, 300), (33, 9), (100, 60)]:
        history = [
            {"title": " ".join(shop["title"].sample(words, with_replacement=True, seed=n))}
            for n in range(count)
        ]
        recommender.recommend(
            history, catalogue, explain=True, one_per="colour", diverse=count == 33
        )
    assert work["compiled"] == 0


def test_the_cache_keeps_no_history(recommender, shop, tmp_path):
    def cached():
        home = Path(os.environ["FASHION_ITS_CACHE"])
        return {
            path for path in home.rglob("*") if path.is_file() and path.parent.name != "compiled"
        }

    catalogue = recommender.catalogue(shop)
    HISTORY.write_csv(tmp_path / "mine.csv")
    before = cached()
    recommender.recommend(tmp_path / "mine.csv", catalogue)
    recommender.recommend([{"title": "hat", "image": np.zeros((9, 9, 3), np.uint8)}], catalogue)
    run("recommend", workdir=recommender.model.workdir.path, history=tmp_path / "mine.csv")
    assert cached() == before


def test_the_cache_drops_what_was_used_longest_ago(tmp_path, monkeypatch):
    monkeypatch.setenv("FASHION_ITS_CACHE", str(tmp_path))
    monkeypatch.setenv("FASHION_ITS_CACHE_GB", "0.001")
    computed = []

    def rows(key):
        def compute(rows):
            computed.append(key)
            return np.full((1, 100_000), key, np.float32)

        time.sleep(0.02)  # File times are coarse.
        return cached_rows("test", np.uint64([key]), 100_000, np.dtype("float32"), compute)

    assert [rows(key)[0, 0] for key in (1, 2, 1, 3, 1, 2)] == [1, 2, 1, 3, 1, 2]
    assert computed == [1, 2, 3, 2]
    assert sum(path.stat().st_size for path in tmp_path.rglob("*.npy")) <= 1e6


def test_the_command_filters_the_training_table_and_the_gallery_shows_its_columns(
    recommender, shop, tmp_path
):
    HISTORY.write_csv(tmp_path / "mine.csv")
    flags = {"workdir": recommender.model.workdir.path, "history": tmp_path / "mine.csv"}
    options = {"where": "price < 30", "one_per": "colour"}
    best = ids(recommender.recommend(HISTORY, shop, **options))
    assert [row["post_id"] for row in run_json("recommend", flags, options)] == best
    assert best[0] not in [
        row["post_id"] for row in run_json("recommend", flags, options, exclude=f"x,{best[0]}")
    ]
    title = "red running shoes " * 20 + "1 < 2 end"
    odd = {
        "title": [title],
        "=cmd": "<i>",
        "link": "javascript:x",
        "url": "https://shop.example/1",
        "score": 4,
    }
    pl.DataFrame(odd).write_csv(tmp_path / "shop.csv")
    page = run("recommend", flags, catalog=tmp_path / "shop.csv", format="html")
    assert title in html.unescape(page)
    assert "1 < 2 end" not in page
    assert re.findall('href="(.*?)"', page) == ["https://shop.example/1"]
    header = run("recommend", flags, catalog=tmp_path / "shop.csv", format="csv").splitlines()[0]
    assert header.endswith("image,'=cmd,link,url,catalog_score")


def test_exported_vectors_find_the_recommended_items(recommender, shop, tmp_path):
    home, out = recommender.model.workdir.path, tmp_path / "vectors.parquet"
    shop = shop.filter(size="S")
    shop.write_parquet(tmp_path / "shop.parquet")
    for _ in range(2):
        run("embed", workdir=home, posts=tmp_path / "shop.parquet", out=out)
    items, (query,) = (
        pl.read_parquet(out),
        fashion_its.embed(home, history=HISTORY)["vector"].to_numpy(),
    )
    nearest = items["post_id"].gather(np.argsort(-items["vector"].to_numpy() @ query)[:15])
    assert set(recommender.recommend(HISTORY, shop, top=5)["post_id"]) <= set(nearest)
    with pytest.raises(InputError, match="did not write it"):
        run("embed", workdir=home, posts=tmp_path / "shop.parquet", out=tmp_path / "shop.parquet")


def test_one_owners_scan_of_bytes_is_close_to_the_scores(recommender, shop):
    items, scorer = recommender.catalogue(shop).items, recommender.model.scorer
    _, sets = histories.sets_of(recommender.model, recommender.histories(HISTORY, items))
    ((_, profile),) = scorer.profiles(sets, singly=True)
    plan = (scorer.method, scorer.mesh, scorer.tiling.queries, scorer.variables, profile)
    exact, rough = (all_scores(*plan, items.candidates.shards, rough=x) for x in (False, True))
    assert 0 < np.abs(rough - exact).max() < 0.01 * np.ptp(exact)
