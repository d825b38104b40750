"""Where each post's photo is on this machine. Nothing is opened or downloaded."""

import logging
from pathlib import Path
from urllib.parse import unquote

import polars as pl

from fashion_its.errors import InputError
from fashion_its.posts.text import unless_missing

logger = logging.getLogger(__name__)

# A web address, or a path on a Windows drive.
_ELSEWHERE = r"^(?:[a-zA-Z][a-zA-Z0-9+]*:)?//|^[a-zA-Z]:/"
_WEB = r"^(?i:https?:)?//"


def locate_photos(posts: pl.DataFrame, beside: Path, photos: Path | None) -> pl.Series:
    """Absolute paths. Relative ones start from `photos` if it is given, else from `beside`."""
    written = unless_missing(pl.col("image")).str.replace_all("\\", "/", literal=True)
    has_other_content = any(
        posts.select("title", "hashtags", "caption", "feature_row").count().row(0)
    )
    posts = posts.select("file", "owner", written.str.replace(r"^(?:\./)+", ""))
    image, base = pl.col("image"), str(photos or beside).rstrip("/")
    paths = posts.select(
        pl.when(image.str.starts_with("/")).then(image).otherwise(f"{base}/" + image).alias("image")
    ).to_series()
    remote = posts.with_row_index().filter(image.str.contains(_ELSEWHERE))
    if remote.is_empty():
        return paths
    if photos:
        copies = [_local_copy(photos, *post) for post in remote.select("owner", "image").rows()]
        return paths.scatter(remote["index"], copies)
    on_web = remote.filter(image.str.contains(_WEB))
    if on_web.height:
        problem = (
            f"{on_web['file'][0]}: {on_web.height:,} photos are web addresses, and are not used. "
            "Download them and name their folder with --config.table.photos."
        )
        if on_web.height == posts["image"].count() and not has_other_content:
            raise InputError(problem)
        logger.warning(problem)
    local = remote.filter(image.str.starts_with("file://"))
    paths = paths.scatter(
        local["index"], [unquote(url[len("file://") :]) for url in local["image"]]
    )
    return paths.scatter(on_web["index"], None)


def _local_copy(photos: Path, owner: str | None, address: str) -> str:
    name = unquote(address.partition("?")[0]).rpartition("/")[2]
    own = f"{photos}/{owner}/{name}"
    return own if file_size(own) is not None else f"{photos}/{name}"


def named_folder(option: str) -> Path | None:
    folder = Path(option).expanduser().resolve() if option else None
    if folder and not folder.is_dir():
        raise InputError(f"--config.table.photos names {option}, which is not a folder.")
    return folder


def file_size(path: str) -> int | None:
    try:
        return Path(path).stat().st_size
    except (OSError, ValueError):
        return None
