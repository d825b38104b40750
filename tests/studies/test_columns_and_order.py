"""Plug-ins that read a table's columns, times and order."""

import jax
import jax.numpy as jnp
import numpy as np
import polars as pl
import pytest

import fashion_its
from fashion_its import InputError
from fashion_its.features import column_values
from fashion_its.features.extract import from_posts
from fashion_its.models import Encoder, History, Metric, text_code
from fashion_its.models.method import Method
from fashion_its.posts import TableOptions, read_posts
from fashion_its.runtime import columns
from fashion_its.runtime.precision import as_floats, quantised
from fashion_its.training.job import Job
from fashion_its.workdir import recipe
from tests.program import posts_frame, slow
from tests.training.support import small_job
from tests.training.test_sampler import draws

PLUG_INS = """
import jax.numpy as jnp
from fashion_its.models import Metric, NegativeSampler, text_code

class Priced(Metric):
    reads_columns = {"price": float, "colour": str}

    def profile(self, history):
        return jnp.nanmax(jnp.where(history.mask, history.columns["price"], 0))

    def score(self, dearest, queries):
        asked = self.query_columns
        gap = jnp.nan_to_num(jnp.abs(asked["price"] - dearest), nan=1000)
        return 0 * queries[:, 0] - gap + 0.25 * (asked["colour"] == text_code("red"))

class OnlyRed(NegativeSampler):
    reads_columns = {"colour": str}

    def weights(self, posts, positives):
        return posts["colour"] == text_code("red")
"""


def priced_posts():
    table = posts_frame("owners=20,posts=6,image=0,missing=0")
    number = pl.col("owner").rle_id()
    colour = pl.when(pl.int_range(pl.len()) % 3 == 0).then(pl.lit(" Red")).otherwise(pl.lit("blue"))
    return table.with_columns(Price=pl.format("${}.50", 10 * number), colour=colour)


@pytest.fixture
def plug_ins(tmp_path):
    (tmp_path / "mine.py").write_text(PLUG_INS)
    return f"{tmp_path}/mine.py:"


def test_values_pass_through_every_stored_type_exactly():
    numbers = np.float32([0, -0.0, 19.99, -3e38, 1e-30, np.inf, np.nan])
    codes = np.int32([0, 1, 2**31 - 1, 127, 128, text_code("é"), 5])
    stored = as_floats(jnp.asarray(columns.packed({"a": numbers, "b": codes})))
    found = columns.unpacked(as_floats(quantised(stored)), {"a": float, "b": str})
    np.testing.assert_array_equal(found["a"], numbers)
    np.testing.assert_array_equal(found["b"], codes)


def test_cells_are_read_as_people_write_them():
    cells = {"price": ["1.299,50", "", "n/a"], "size": ["S", "7", ""], "new": ["true", "FALSE", ""]}
    frame = pl.DataFrame(cells | {"owner": "ann", "title": "hat", "time": "1970-01-11"})
    features = from_posts(read_posts(frame, TableOptions(other_columns=True)))
    table = features.table
    found = column_values.values(table, {"Price": float, "new": float, "time": float, "size": str})
    expected = [
        [1299.5, np.nan, np.nan],
        [1, 0, np.nan],
        [10] * 3,
        [text_code("s"), text_code("7"), 0],
    ]
    np.testing.assert_array_equal(list(found.values()), expected)
    with pytest.raises(InputError, match="'size' as numbers, but it holds 'S'"):
        column_values.values(table, {"size": float})
    with pytest.raises(InputError, match="reads the column 'cost'.*'price'"):
        column_values.require(features, {"cost": float})


@pytest.mark.parametrize("encoder", ["tokens", slow("taste")])
def test_a_metric_reads_columns_in_training_and_in_serving(tmp_path, plug_ins, encoder):
    changes = {"model.metric": plug_ins + "Priced", "model.encoder": encoder, "model.width": 4}
    changes |= {"train.steps": 2, "train.log_every": 2, "train.batch_size": 8}
    posts, same = priced_posts(), {"config": "quick", "overrides": changes}
    recommender = fashion_its.train(posts, tmp_path / "run", **same)
    log = pl.read_ndjson(tmp_path / "run/metrics.jsonl")
    assert log["loss"][0] < 0.001  # Other owners' prices are 10 or more away.
    assert fashion_its.evaluate(recommender, baselines=False)["recall@1"] == 1

    shop = pl.DataFrame({"post_id": list("abc"), "title": ["hat", "cap", "tie"]})
    shop = shop.with_columns(price=pl.Series([7, 21, None]), colour=pl.Series(["red", "", "RED"]))
    mine = [{"title": "coat", "price": 20, "colour": ""}]

    def scores(catalogue, history=mine):
        return dict(recommender.recommend(history, catalogue).set_index("post_id")["score"])

    catalogue = recommender.catalogue(shop)
    assert scores(catalogue, [{"title": "coat", "price": None, "colour": None}])["b"] == -21
    assert scores(catalogue) == {"b": -1, "a": -12.75, "c": -999.75}
    assert scores(catalogue, ["a"]) == {"b": -14, "c": -999.75}
    assert scores(recommender.catalogue(shop.with_columns(price=20)))["b"] == 0
    german = shop.with_columns(price=pl.Series(["7", "1.020", "12,50"]))
    recommender.catalogue(german[2])  # Alone, the rest would not show what 1.020 means.
    assert scores(recommender.catalogue(german))["b"] == -1000
    catalogue.update([{"post_id": "c", "price": 18}, {"post_id": "a", "title": "wool hat"}])
    assert scores(catalogue) == {"b": -1, "c": -1.75, "a": -12.75}
    assert len(recommender.embed(shop)["vector"][0]) == recommender.model.description.width
    with pytest.raises(InputError, match="reads the column 'price'"):
        recommender.catalogue(shop.drop("price"))
    with pytest.raises(InputError, match="a column that a plug-in reads"):
        fashion_its.train(posts.with_columns(Price=1), tmp_path / "run", **same)


def test_a_sampler_draws_by_a_column(plug_ins):
    posts = priced_posts()
    config = recipe.config_for(posts, "quick", {"train.sampler": plug_ins + "OnlyRed"})
    job = Job(config, recipe.load_features(posts, config))
    red = job.posts.filter("trained").join(posts.filter(colour=" Red"), "post_id", "semi")
    assert set(draws(job.sampler, job.index, steps=20).pool.ravel()) == set(red["at"])


class Sequence(Metric):
    order_matters = True

    def profile(self, history):
        return history.posts[:, 0], history.days, history.mask

    def score(self, profile, queries):
        return queries[:, 0]


def test_posts_come_oldest_first_to_a_metric_that_asks():
    posts, mask = np.float32([[[5], [9], [7], [6]]]), np.array([[True, False, True, True]])
    age = np.float32([[0, 99, 4, 1]])
    history = History(posts, mask, np.zeros(1, int), None, age, 10 * age)
    found = Method(Encoder(), Sequence()).profiles({}, jax.tree.map(jnp.asarray, history))
    assert [x[0].tolist() for x in found] == [[7, 6, 5, 9], [40, 10, 0, 990], [1, 1, 1, 0]]


def test_purchases_without_times_are_refused_for_it():
    job = small_job("quick", "synthetic:owners=40,posts=9,items=50")
    undated = job.features.interactions.with_columns(time=pl.lit(None, pl.Datetime))
    with pytest.raises(InputError, match="a time column"):
        Job(job.config, job.features.replace(interactions=undated), metric=Sequence())
