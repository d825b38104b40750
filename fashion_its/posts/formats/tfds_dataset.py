"""The folder of a TFDS dataset, and what its splits say about its posts."""

from pathlib import Path

import polars as pl

from fashion_its.errors import InputError
from fashion_its.posts.cells import Cells
from fashion_its.posts.checks import say
from fashion_its.posts.collect import collect
from fashion_its.posts.columns import Columns, listed
from fashion_its.posts.names import tidy_name

_VERSION = "[0-9]*.[0-9]*.[0-9]*/"


def find(path: Path) -> Path | None:
    """The folder with the dataset's files: `path`, `path/1.0.0` or `path/config/1.0.0`."""
    patterns = (f"{place}features.json" for place in ("", _VERSION, f"*/{_VERSION}"))
    folders = (file.parent for pattern in patterns for file in sorted(path.glob(pattern)))
    found = [folder for folder in folders if (folder / "dataset_info.json").is_file()]
    if len(found) > 1:
        names = listed(str(folder.relative_to(path)) for folder in found)
        raise InputError(f"{path} holds several TFDS datasets: {names}. Name the folder of one.")
    return found[0] if found else None


def read(folder: Path, columns: Columns, need_owner: bool) -> Cells:
    from fashion_its.posts.formats import tfds_shards  # TFDS takes seconds to import.

    info = tfds_shards.read_info(folder)
    cells = collect(str(folder), tfds_shards.batches(info), columns, need_owner)
    if "owner" not in cells.table:
        return cells
    if not cells.has_any("time", "date") and not info.disable_shuffling:
        say(
            f"{folder} has no time field, and TFDS shuffles records as it writes them, so each "
            "owner's posts are in no meaningful order. If a field orders them, set "
            "--config.table.columns=time=NAME."
        )
    if "test" in info.splits and "split" not in cells.table and columns.may_infer("split"):
        is_test = pl.col("file").is_in(list(map(str, info.splits["test"].filepaths)))
        cells.table = _with_test_split(folder, cells.table, is_test)
    return cells


def _with_test_split(folder: Path, posts: pl.DataFrame, is_test: pl.Expr) -> pl.DataFrame:
    """Splits that share no owner divide the owners. Others divide each owner's posts."""
    if posts.select(is_test.n_unique().over(tidy_name(pl.col("owner"))).max()).item() == 1:
        return posts.with_columns(split=pl.when(is_test).then(pl.lit("test")))
    say(
        f"{folder}: some owners have posts both in the split 'test' and outside it. The brand "
        "protocol holds that split's posts out; the other protocol draws its own test owners."
    )
    return posts.with_columns(held_out=is_test)
