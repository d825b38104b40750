"""The folder layout in which the brand-discovery authors released their data."""

from pathlib import Path

import polars as pl

from fashion_its.errors import InputError
from fashion_its.posts.cells import Cells
from fashion_its.posts.checks import refuse_rows
from fashion_its.posts.collect import collect
from fashion_its.posts.columns import Columns
from fashion_its.posts.formats import delimited
from fashion_its.posts.listing import files_under, is_photo
from fashion_its.posts.names import tidy_name
from fashion_its.posts.schema import TableOptions
from fashion_its.posts.text import trimmed

BRANDS, TRAINING, TESTING = "brand_list.csv", "training/posts.csv", "testing/posts.csv"
FEATURES, ROW_MAP = "features/features.npy", "features/map_list.pickle"
POSTS_HEADER = "brand_username post_code num_likes num_comments date_posted date_crawled".split()  # noqa: SIM905
_ORIGINS = {"owner": ["brand_username"], "post_id": ["post_code"], "time": ["date_posted"]}


def is_release(path: Path) -> bool:
    return (path / BRANDS).is_file() or (path / TRAINING).is_file()


def files(folder: Path, options: TableOptions) -> list[Path]:
    names = (BRANDS, TRAINING, TESTING, FEATURES, ROW_MAP)
    present = [folder / name for name in names if (folder / name).is_file()]
    return present if _uses_features(folder, options) else present + _photos(folder, options)


def read(folder: Path, options: TableOptions) -> Cells:
    uses_features = _uses_features(folder, options)
    for name in (BRANDS, TRAINING, *[ROW_MAP] * uses_features):
        if not (folder / name).is_file():
            raise InputError(f"{folder} looks like the brand release, but {name} is missing.")
    posts = pl.concat(
        [
            _posts(folder / name, options).with_columns(held_out=name == TESTING)
            for name in (TRAINING, TESTING)
            if (folder / name).is_file()
        ],
        how="diagonal",
    )
    # The last copy is kept, so that a post that is listed in both files is never trained on.
    distinct = posts.unique(["owner", "post_id"], keep="last", maintain_order=True)
    left_out = {"post is listed twice": posts.height - distinct.height}
    verticals = _verticals(folder / BRANDS, options)
    posts = distinct.join(verticals, on="owner", how="left", maintain_order="left")
    if uses_features:
        return _with_features(folder, posts, left_out)
    return Cells(
        _with_photos(folder, posts, options), _ORIGINS | {"image": ["file"]}, None, left_out
    )


def _uses_features(folder: Path, options: TableOptions) -> bool:
    return (folder / FEATURES).is_file() and not options.photos


def _table(path: Path, columns: Columns, encoding: str, default_header: list[str]) -> pl.DataFrame:
    batches = delimited.batches(path, columns, encoding, default_header)
    table = collect(str(path), batches, columns, need_owner=True).table
    return table.with_columns(tidy_name(pl.col("owner")))


def _posts(path: Path, options: TableOptions) -> pl.DataFrame:
    table = _table(path, Columns(options.columns, ("post_id",)), options.encoding, POSTS_HEADER)
    posts = table.select("file", "row", "owner", trimmed(pl.col("post_id")), "^(time|date)$")
    refuse_rows(posts, pl.col("post_id").is_null(), "the post_code is empty.")
    return posts


def _verticals(path: Path, options: TableOptions) -> pl.DataFrame:
    brands = _table(path, Columns("owner=username", ()), options.encoding, [])
    brands = brands.unique(pl.selectors.matches("^(owner|vertical)$"), maintain_order=True)
    refuse_rows(
        brands,
        pl.col("owner").is_not_null() & ~pl.col("owner").is_first_distinct(),
        "the brand {owner} is listed above with another vertical. Keep one.",
    )
    return brands.select("^(owner|vertical)$")


def _photos(folder: Path, options: TableOptions) -> list[Path]:
    root = Path(options.photos).expanduser() if options.photos else folder
    return list(filter(is_photo, files_under(root.absolute())))


def _with_photos(folder: Path, posts: pl.DataFrame, options: TableOptions) -> pl.DataFrame:
    by_code = {photo.stem: str(photo) for photo in _photos(folder, options)}
    paths = pl.Series([by_code.get(code) for code in posts["post_id"]], dtype=pl.String)
    if paths.is_null().all():
        raise InputError(
            f"{folder} has neither {FEATURES} nor <post_code>.jpg photos. If the photos are "
            "elsewhere, name their folder with --config.table.photos."
        )
    root = Path(options.photos or folder).expanduser().resolve()
    return posts.with_columns(image=pl.coalesce(paths, f"{root}/" + pl.col("post_id") + ".jpg"))


def _with_features(folder: Path, posts: pl.DataFrame, left_out: dict[str, int]) -> Cells:
    # Imported here, so that reading a table does not wait for them.
    import numpy as np

    from fashion_its.posts.formats.row_map import read_row_map
    from fashion_its.posts.vectors import IN_MEMORY_BYTES, refuse_non_finite

    path = folder / FEATURES
    try:
        matrix = np.lib.format.open_memmap(path, "r")
        if matrix.ndim != 2 or matrix.dtype.kind not in "fiu" or not matrix.size:
            raise ValueError(f"it is {matrix.dtype} of shape {matrix.shape}")
    except ValueError as error:
        raise InputError(f"{path} is not a whole matrix of numbers: {error}.") from None
    rows = read_row_map(folder / ROW_MAP)
    feature_rows = pl.Series([rows.get(code) for code in posts["post_id"]], dtype=pl.Int64)
    known = posts.with_columns(feature_row=feature_rows).drop_nulls("feature_row")
    if known.is_empty():
        raise InputError(f"{folder / ROW_MAP} has none of the post codes of {TRAINING}.")
    refuse_rows(
        known,
        pl.col("feature_row") >= len(matrix),
        f"{ROW_MAP} puts the post {{post_id}} in row {{feature_row}}, but {FEATURES} has only "
        f"{len(matrix):,} rows. The two files must come from the same run.",
    )
    if matrix.nbytes <= IN_MEMORY_BYTES:
        refuse_non_finite(known, matrix[known["feature_row"].to_numpy()])
    left_out[f"not in {ROW_MAP}"] = posts.height - known.height
    return Cells(known, _ORIGINS | {"image_features": [FEATURES]}, matrix, left_out)
