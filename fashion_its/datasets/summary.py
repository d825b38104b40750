"""What prepared posts hold, and what was left out (the paper's Tables 1-2 and Fig. 2)."""

import numpy as np
import polars as pl

from fashion_its.features.arrays import PostFeatures, is_empty

_FREQUENT_WORDS = 20


def summarise(features: PostFeatures) -> str:
    table, posts = features.table, len(features)
    sizes = features.owners.drop_nulls().value_counts()["count"].to_numpy()
    lines = [f"{posts:,} posts of {len(sizes):,} owners in {features.source}"]
    if features.interactions is not None:
        lines.append(f"The owners share these items, in {sizes.sum():,} interactions")
    if len(sizes):
        lines.append(
            f"Posts per owner: min {sizes.min()}, median {np.median(sizes):g}, "
            f"mean {sizes.mean():.1f}, max {sizes.max():,}, standard deviation {sizes.std():.1f}"
        )
    shares = table.select(
        photo=pl.col("has_image").mean(),
        hashtags=(pl.col("hashtags").list.len() > 0).mean(),
        title=(pl.col("title") != "").mean(),
        nothing=is_empty().mean(),
    ).row(0, named=True)
    lines.append("Posts with: " + ", ".join(f"{name} {x:.1%}" for name, x in shares.items()))
    for field, lists in features.words.items():
        counts = np.bincount(lists.ids)
        top = [int(i) for i in np.argsort(-counts, kind="stable")[:_FREQUENT_WORDS] if counts[i]]
        if top:
            words = ", ".join(f"{features.vocabulary[i]} {counts[i]:,}" for i in top)
            lines.append(f"Frequent words in {field}: {words}")
    if garments := features.notes.get("garments"):
        total = max(sum(garments.values()), 1)
        ranked = sorted(garments.items(), key=lambda item: -item[1])
        lines.append("Garments: " + ", ".join(f"{g} {n:,} ({n / total:.0%})" for g, n in ranked))
    owners = table.filter("has_image").group_by("photo").agg(n=pl.col("owner").n_unique())["n"]
    counted = {
        "Photos that stand under several owners": int((owners > 1).sum()),
        "Greyscale outfit photos, left out of training only": int(table["greyscale"].sum()),
        "Owners with one post, which is only a candidate": int((sizes == 1).sum()),
    }
    lines += [f"{what}: {count:,}" for what, count in counted.items() if count]
    return "\n".join(lines + problems(features, most=None))


def problems(features: PostFeatures, most: int | None = 10) -> list[str]:
    """Posts and photos that were not used, and why. At most `most` photos are named."""
    lines = [
        f"Left out of {features.source}: {count:,} ({reason})"
        for reason, count in features.notes.get("left_out", {}).items()
    ]
    if unreadable := features.notes.get("unreadable"):
        lines.append(
            f"Unreadable photos in {features.source}: {len(unreadable):,}; "
            "their posts keep their text"
        )
        lines += [f"  {problem}" for problem in unreadable[:most]]
        if most is not None and len(unreadable) > most:
            lines.append("  ... `fashion-its prepare` lists them all")
    return lines
