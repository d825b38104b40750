"""EASE, and RecTools' SASRec: python collaborative.py FOLDER NAME OUT.

RecTools needs NumPy 1, so this runs in an environment of its own, and imports nothing of ours. It
chooses on validation items, writes each owner's best 20 to OUT, and prints the seconds that
fitting the chosen model took.
"""

import sys
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

TOP, _VALIDATED_OWNERS, _PATIENCE = 20, 5000, 3

Fit = tuple[float, object]  # seconds so far, and a function from owners to their lists


def ease(train: pd.DataFrame, items: pd.DataFrame) -> Iterator[Fit]:
    """Steck's closed form, through a float32 Cholesky factor, at a sixth of `inv`'s cost."""
    from scipy import sparse
    from scipy.linalg import lapack

    owners, ids = (pd.Index(train[name].unique()) for name in ("owner", "post_id"))
    places = owners.get_indexer(train["owner"]), ids.get_indexer(train["post_id"])
    bought = sparse.csr_array((np.ones(len(train), np.float32), places))
    for ridge in (50, 500, 5000):
        started = time.perf_counter()
        gram = (bought.T @ bought + ridge * sparse.eye(len(ids), dtype="float32")).toarray("F")
        half = lapack.spotri(lapack.spotrf(gram, overwrite_a=True)[0], overwrite_c=True)[0]
        inverse = np.ascontiguousarray(half + half.T)
        weights = inverse / -half.diagonal()

        def lists(wanted: np.ndarray, weights: np.ndarray = weights) -> pd.DataFrame:
            best = []
            for some in np.array_split(owners.get_indexer(wanted), len(wanted) // 500 + 1):
                scores = bought[some] @ weights
                scores[bought[some].nonzero()] = -np.inf
                top = np.argpartition(-scores, TOP)[:, :TOP]
                order = np.argsort(-np.take_along_axis(scores, top, 1))
                best.append(np.take_along_axis(top, order, 1).ravel())
            return pd.DataFrame({"owner": wanted.repeat(TOP), "post_id": ids[np.concatenate(best)]})

        yield time.perf_counter() - started, lists


def sasrec(train: pd.DataFrame, items: pd.DataFrame) -> Iterator[Fit]:
    """With a sampled softmax, and with the items' tags as features. Rows stand in for no times."""
    from rectools.dataset import Dataset
    from rectools.models import SASRecModel

    started, names = time.perf_counter(), {"owner": "user_id", "post_id": "item_id"}
    order = train.sort_values("time", kind="stable") if "time" in train else train
    times = pd.to_datetime(np.arange(len(train)), unit="s")
    tags = items.assign(
        value=items["hashtags"].str.split("|" if "|" in items["hashtags"].str.cat() else " ")
    )
    tags = tags[tags["post_id"].isin(train["post_id"])].explode("value").dropna(subset="value")
    data = Dataset.construct(
        order.rename(columns=names)[list(names.values())].assign(weight=1.0, datetime=times),
        item_features_df=tags.rename(columns={"post_id": "id"})[["id", "value"]]
        .assign(feature="tag")
        .drop_duplicates(),
        cat_item_features=["tag"],
    )
    length = int(min(train.groupby("owner").size().quantile(0.95), 100))
    model = SASRecModel(
        n_factors=64,
        n_heads=2,
        session_max_len=length,
        loss="sampled_softmax",
        n_negatives=128,
        lr=0.003,
        batch_size=4096 // length,
    )
    epochs, spent = -(-60 * 4096 // length // train["owner"].nunique()), 0.0  # for 60 steps or more

    def lists(wanted: np.ndarray) -> pd.DataFrame:
        found = model.recommend(wanted, data, TOP, True, on_unsupported_targets="ignore")
        return found.rename(columns={ours: theirs for theirs, ours in names.items()})

    while True:
        model.fit_partial(data, epochs, epochs)
        spent += time.perf_counter() - started
        yield spent, lists
        started = time.perf_counter()


def main(folder: str, name: str, out: str) -> None:
    train, items, validation = (
        pd.read_csv(Path(folder) / f"{part}.csv", dtype=str)
        for part in ("train", "items", "validation")
    )
    watched = validation["owner"].unique()[:_VALIDATED_OWNERS]
    best, waited = (-1.0, 0.0), 0
    for seconds, lists in {"EASE": ease, "SASRec": sasrec}[name](train, items):
        hits, waited = len(lists(watched).merge(validation, on=["owner", "post_id"])), waited + 1
        print(f"{name}: {hits / len(watched):.4f} after {seconds:.0f} s", file=sys.stderr)
        if hits > best[0]:
            best, waited = (hits, seconds), 0
            lists(train["owner"].unique())[["owner", "post_id"]].to_csv(out, index=False)
        if waited == _PATIENCE:
            break
    print(best[1])


if __name__ == "__main__":
    main(*sys.argv[1:])
