"""The built-in studies. A file of your own gives the same fields (docs/studies.md)."""

from typing import Any

from fashion_its.studies.sweep.definition import Changes, Study


def _metric(name: str, **options: Any) -> Changes:
    return {"model.metric": name, "model.options": options}


def _reading(letters: str, attention: bool = True, gating: bool = True) -> Changes:
    keys = {"I": "model.images", "T": "model.titles", "H": "model.hashtags"}
    unread = {key: False for letter, key in keys.items() if letter not in letters}
    return unread | {"model.attention": attention, "model.gating": gating}


def _drawn(source: str, negatives: int = 512, **more: Any) -> Changes:
    """A pool is as large as the batch, unless it says otherwise."""
    changes = {"negative_source": source, "negatives": negatives, **more}
    return {f"train.{key}": value for key, value in changes.items()}


_OF_NEGATIVES: dict[str, Any] = {
    "config": "quick",
    "shared": {"train.steps": 400, "train.negative_source": "shared"},
    "rates": (1 / 3, 1, 3),
    "costs": True,
    "synthetic": "synthetic:owners=4000,posts=12,items=5000",
}
_TRIPLET = {"train.objective": "triplet"}
_POST_AGAINST_POST = _TRIPLET | {"train.set_size": 1}

STUDIES = {
    "methods": Study(
        title="Methods (item-to-set, Table 3)",
        config="paper",
        variants={
            "triplet+NN": _POST_AGAINST_POST | _metric("nearest"),
            "triplet+avg": _POST_AGAINST_POST | _metric("average"),
            "DN4": _TRIPLET | _metric("dn4"),
            "paper": {"config": "paper"},
            "default": {"config": "default"},
        },
        reference="paper",
        baselines="default",
        maps=("triplet+avg", "paper", "default"),
    ),
    "modalities": Study(
        title="Modalities and fusion (item-to-set, Table 4)",
        config="paper",
        variants={
            "image": _reading("I"),
            "hashtags, no attention": _reading("H", attention=False),
            "hashtags": _reading("H"),
            "title, no attention": _reading("T", attention=False),
            "title": _reading("T"),
            "text, no attention or gates": _reading("TH", attention=False, gating=False),
            "text, no gates": _reading("TH", gating=False),
            "text": _reading("TH"),
            "all, no attention or gates": _reading("ITH", attention=False, gating=False),
            "all, no gates": _reading("ITH", gating=False),
            "all": _reading("ITH"),
        },
        reference="all",
    ),
    "metrics": Study(
        title="Item-to-set metrics (item-to-set, Table 5)",
        config="paper",
        variants={
            **{n: _metric(n) for n in ("nearest", "average", "v", "u+v", "average_scaled", "full")},
            "full, Eq. 10 as printed": _metric("full", scale_sums_to_one=True),
            "Set Transformer": _metric("set_transformer"),
            "multi-interest": _metric("multi_interest"),
        },
        reference="average",
        maps=("average", "u+v", "full"),
    ),
    "objectives": Study(
        title="Objectives (item-to-set, Table 6)",
        config="paper",
        variants={
            "contrastive": {"train.objective": "contrastive"},
            "triplet": _TRIPLET,
            **{
                f"cls-{m}": {"train.objective": "classification", "train.negatives": m}
                for m in (10, 50, 200)
            },
        },
        reference="cls-50",
    ),
    "set_size": Study(
        title="Posts of history (item-to-set, Table 7)",
        config="paper",
        variants={f"n = {n}": {"eval.set_size": n} for n in (1, 3, 5, 10, 15, 20)},
        reference="n = 10",
        against="eval.set_size",
    ),
    "negatives": Study(
        title="How many negatives",
        variants={
            "all": {"train.negatives": 2**31 - 1},
            **{f"{m:,}": {"train.negatives": m} for m in (65_536, 4000, 1000, 250, 50, 10)},
        },
        reference="1,000",
        baselines="1,000",
        against="train.negatives",
        equal_compute=True,
        **_OF_NEGATIVES,
    ),
    "strategies": Study(
        title="Which negatives",
        variants={
            "uniform": _drawn("shared"),
            "popularity": _drawn("shared", sampler="popularity"),
            "popularity, no logQ": _drawn("shared", sampler="popularity", logq=False),
            "in-batch": _drawn("in_batch"),
            "in-batch, no logQ": _drawn("in_batch", logq=False),
            "mixed": _drawn("mixed"),
            "mixed, no logQ": _drawn("mixed", logq=False),
            "hardest 16 of 2,048": _drawn("shared", negatives=2048, hard_negatives=16),
            "in-batch and the hardest": _drawn("mixed", negatives=2048, hard_negatives=16),
            "in-batch and a bank": _drawn("in_batch", memory_steps=3),
        },
        baselines="uniform",
        **_OF_NEGATIVES,
    ),
    "brands": Study(
        title="Brand discovery (the poster's table)",
        shared={"protocol": "brands"},
        variants={
            "Random": {"config": "random", "train.steps": 0},
            "BrandAVG": {"config": "brandavg", "train.steps": 0},
            **{name: {"config": name.lower()} for name in ("DVBPR", "CDL", "NPR", "PCD1H", "PCD")},
            "PCD, as released": {"config": "pcd_released"},
            "brands": {"config": "brands"},
            "set model, photos": {"model.titles": False, "model.hashtags": False},
            "set model, photos and text": {},
        },
        reference="PCD",
        maps=("BrandAVG", "PCD", "brands"),
    ),
    "associations": Study(
        title="Brand associations (the poster's ablation)",
        config="pcd",
        variants={
            "PCD1H": {"model.metric": "pcd1h"},  # It trains on dot products, as released.
            "PCD1H, cosine": _metric("pcd1h", cosine="always"),
            "PCD": {"model.metric": "pcd"},
        },
        maps=("PCD1H", "PCD"),
        cutoffs=(1, 5, 10, 20, 50, 100),
    ),
}
