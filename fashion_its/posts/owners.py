"""What belongs to an owner rather than to a post: its split, vertical, fans and order of posts."""

import polars as pl

from fashion_its.posts.checks import refuse_rows, say
from fashion_its.posts.schema import TableOptions
from fashion_its.posts.text import single_spaced, unless_missing

SPLITS = {"train": "train", "training": "train", "test": "test", "testing": "test"}


def settle_labels(posts: pl.DataFrame) -> pl.DataFrame:
    """Gives all of an owner's rows the split and the vertical that any of them states."""
    split, vertical = pl.col("split"), pl.col("vertical")
    posts = posts.with_columns(
        unless_missing(split), single_spaced(unless_missing(vertical)).str.normalize("NFC")
    )
    refuse_rows(
        posts,
        ~_keyword(split).is_in(list(SPLITS)),
        "the split is {split}. Write train or test; validation owners are drawn from train.",
    )
    posts = posts.with_columns(
        _keyword(split).replace(SPLITS), vertical.first().over(_keyword(vertical))
    )
    for label in (split, vertical):
        name = label.meta.output_name()
        stated = label.drop_nulls().first().over("owner")
        posts = posts.with_columns(
            stated=pl.when(pl.col("owner").is_null()).then(label).otherwise(stated)
        )
        refuse_rows(
            posts,
            label != pl.col("stated"),
            f"the owner {{owner}} has the {name} {{{name}}} here, but {{stated}} above. Give each "
            f"owner one {name}, or ignore the column with --config.table.columns={name}=",
        )
        posts = posts.with_columns(pl.col("stated").alias(name))
    return posts


def _keyword(cell: pl.Expr) -> pl.Expr:
    return cell.str.normalize("NFKC").str.to_lowercase().str.strip_chars_end(".")


def oldest_first(posts: pl.DataFrame) -> pl.DataFrame:
    """Groups rows by owner. Undated posts come first, so that none is taken for the latest."""
    position, has_owner = pl.col("position"), pl.col("owner").is_not_null()
    posts = posts.with_columns(position=pl.int_range(pl.len()))
    return posts.sort(
        position.min().over("owner"),
        pl.when(has_owner).then("time"),
        "held_out",
        pl.when(has_owner).then(position * _direction(posts)).otherwise(position),
    )


def _direction(posts: pl.DataFrame) -> int:
    """-1 if the file's dates mostly run from new to old: within owners or, failing that, at all."""
    step = pl.col("time").cast(pl.Int64).diff().sign()
    dated = posts.select("owner", "held_out", "time").drop_nulls("time")
    steps = dated.select(within=step.over("owner", "held_out").sum(), overall=step.sum())
    within, overall = steps.row(0)
    return -1 if (within or overall) < 0 else 1


def apply_filters(
    posts: pl.DataFrame, options: TableOptions
) -> tuple[pl.DataFrame, dict[str, int]]:
    """The rows that `max_fans` and `latest_posts` keep, and how many each leaves out."""
    unwanted = {}
    if options.max_fans:
        posts = posts.with_columns(fans=_count_fans(posts))
        popular = pl.col("fans").max().over("owner") > options.max_fans
        unwanted[f"owner has over {options.max_fans:,} fans"] = popular
    if options.latest_posts:
        old = pl.int_range(pl.len(), 0, -1).over("owner") > options.latest_posts
        unwanted[f"older than the owner's {options.latest_posts:,} latest"] = old
    left_out = {}
    for reason, condition in unwanted.items():
        kept = posts.remove(condition & pl.col("owner").is_not_null())
        left_out[reason], posts = posts.height - kept.height, kept
    return posts, left_out


def _count_fans(posts: pl.DataFrame) -> pl.Series:
    text = unless_missing(pl.col("fans")).str.to_lowercase().str.replace_all(r"\s|fans?$", "")
    whole = text.str.extract(r"^([0-9]+|[0-9]{1,3}(?:[,.'][0-9]{3})+)(?:\.0)?$")
    rounded = text.str.extract(r"^([0-9]+(?:[.,][0-9]+)?)[km]$").str.replace(",", ".")
    count = pl.coalesce(
        whole.str.replace_all("[,.']", "").cast(pl.Float64),
        rounded.cast(pl.Float64) * pl.when(text.str.ends_with("k")).then(1e3).otherwise(1e6),
    )
    refuse_rows(
        posts,
        text.is_not_null() & count.is_null(),
        "cannot read {fans} as a number of fans. Write it like 7000.",
    )
    if posts["fans"].is_null().all() and posts["owner"].is_not_null().any():
        say(f"{posts['file'][0]} has no fans column; --config.table.max_fans is unused.")
    return posts.select(count).to_series()
