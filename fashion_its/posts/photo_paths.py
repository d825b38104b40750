"""Where each post's photo is on this machine. Nothing is opened or downloaded."""

import os
from pathlib import Path
from urllib.parse import unquote

import polars as pl

from fashion_its.errors import InputError
from fashion_its.posts.checks import quoted, say
from fashion_its.posts.listing import SUFFIXES, files_under, is_photo
from fashion_its.posts.text import unless_missing

PHOTO_NAME = rf"\.(?i:{'|'.join(suffix[1:] for suffix in SUFFIXES)})"
WEB = r"^(?i:https?:)?//"
# A web address, or a path on a Windows drive.
_ELSEWHERE = r"^(?:[a-zA-Z][a-zA-Z0-9+]*:)?//|^[a-zA-Z]:/"


def locate_photos(posts: pl.DataFrame, photos: Path | None, inferred: bool) -> pl.Series:
    """Absolute paths. Relative ones start from `photos` if it is given, else from their table."""
    has_other_content = any(
        posts.select("title", "hashtags", "caption", "feature_row", "text_row").count().row(0)
    )
    image = pl.col("image")
    posts = posts.select("file", "owner", _first_photo(image)).with_row_index()
    top = posts["image"].str.extract("^(/[^/]+)/").drop_nulls().first()
    if inferred and top and file_size(str(top)) is None:  # An export's "/" is its own top.
        posts = posts.with_columns(image.str.replace("^/([^/])", "$1"))
    is_relative = ~image.str.starts_with("/") & ~image.str.contains(_ELSEWHERE)
    paths = posts["image"].clone()
    for (file,), local in posts.filter(is_relative).group_by("file"):
        base = photos or _root(Path(file), local["image"][0] if inferred else "")
        paths.scatter(local["index"], _under(base, local["image"], search=bool(photos)))
    remote = posts.filter(image.str.contains(_ELSEWHERE))
    if remote.is_empty():
        return paths
    if photos:
        return paths.scatter(remote["index"], _local_copies(photos, remote))
    on_web = remote.filter(image.str.contains(WEB))
    if on_web.height:
        problem = (
            f"{on_web['file'][0]}: {on_web.height:,} photos are web addresses, and are not used. "
            "Download them and name their folder with --config.table.photos."
        )
        if on_web.height == posts["image"].count() and not has_other_content:
            raise InputError(problem)
        say(problem)
    local = remote.filter(image.str.starts_with("file://"))
    paths.scatter(local["index"], [unquote(url[len("file://") :]) for url in local["image"]])
    return paths.scatter(on_web["index"], None)


def _first_photo(cell: pl.Expr) -> pl.Expr:
    """The path or address in a cell, or the first of a list of them."""
    path = f"(?:{PHOTO_NAME}|//)"
    return (
        unless_missing(cell)
        .str.replace(rf"""(?s)^[\[{{].*?(?:"([^"]*{path}[^"]*)"|'([^']*{path}[^']*)').*""", "$1$2")
        .str.replace(r"""(?s)^\[\s*u?(?:"([^"]*)"|'([^']*)').*\]$|^\[\]$""", "$1$2")
        .str.replace(rf"(?s)({PHOTO_NAME})\s*[,;|\n].*{PHOTO_NAME}.*|[,;|\s]+https?://.*", "$1")
        .str.replace_all(r"\\/?", "/")
        .str.replace(r"^(?:\./)+", "")
        .replace("", None)
    )


def _root(file: Path, first_photo: str) -> Path:
    """The table's folder. A download's paths start at its top, up to two folders higher."""
    beside = (file if file.is_dir() else file.parent).resolve()  # For a data frame, this is ".".
    roots, folder = [beside, *beside.parents[:2]], first_photo.rpartition("/")[0]
    return next((root for root in roots if file_size(f"{root}/{folder}") is not None), beside)


def _under(folder: Path, names: pl.Series, search: bool) -> pl.Series:
    """A name with no suffix is given its file's, and may be searched for in deeper folders."""
    prefix = str(folder).rstrip("/") + "/"
    bare = names.filter(~names.str.contains(f"{PHOTO_NAME}$")).unique()
    absent = [name for name in bare if not os.path.isfile(prefix + name)]  # noqa: PTH113
    by_stem: dict[str, list[str]] = {}
    for photo in filter(is_photo, files_under(folder) if absent and search else []):
        by_stem.setdefault(photo.stem, []).append(str(photo.relative_to(folder)))
    found = {}
    for name in absent:
        deeper = by_stem[name] if len(by_stem.get(name, [])) == 1 else []
        tries = [name + suffix for suffix in SUFFIXES] + deeper
        found[name] = next((path for path in tries if file_size(prefix + path) is not None), name)
    return prefix + (names.replace(found) if found else names)


def _local_copies(photos: Path, remote: pl.DataFrame) -> pl.Series:
    """The downloaded file of each address. No file is given to two addresses."""
    present = {entry.name for entry in photos.iterdir()}
    address = pl.col("image").str.replace(r"^[^/]*/+", "").str.replace("#.*", "")
    remote = remote.with_columns(address=address)
    copies = [
        _longest_tail(photos, present, *post) for post in remote.select("owner", "address").rows()
    ]
    remote = remote.with_columns(copy=pl.Series(copies))
    is_shared = pl.col("address").n_unique().over("copy") > 1
    shared = remote.filter(is_shared)
    if shared.height:
        say(
            f"{shared['file'][0]}: {shared.height:,} photos have the same file name as another "
            f"address, and count as missing. Save each under the end of its address, such as "
            f"{quoted(shared['address'][0])} in {photos}."
        )
    whole = pl.col("address").str.replace_all("../", "%2E%2E/", literal=True)
    return remote.select(f"{photos}/" + pl.when(is_shared).then(whole).otherwise("copy"))[:, 0]


def _longest_tail(photos: Path, present: set[str], owner: str | None, address: str) -> str:
    """Tries `x/17/a.jpg`, `17/a.jpg` and `a.jpg`, each first in the owner's folder."""
    path, mark, query = address.partition("?")
    parts = [part for part in unquote(path).split("/") if part != ".."] or [""]
    for start in range(len(parts)):
        for tail in ([str(owner), *parts[start:]], parts[start:]):
            if tail[0] in present or len(tail) == 1:
                for name in dict.fromkeys(["/".join(tail) + mark + query, "/".join(tail)]):
                    if os.path.isfile(f"{photos}/{name}"):  # noqa: PTH113 (Path's may raise.)
                        return name
    return parts[-1]


def named_folder(option: str) -> Path | None:
    folder = Path(option).expanduser().resolve() if option else None
    if folder and not folder.is_dir():
        raise InputError(f"--config.table.photos names {option}, which is not a folder.")
    return folder


def file_size(path: str) -> int | None:
    try:
        return os.stat(path).st_size  # noqa: PTH116 (A Path for each photo is slow.)
    except (OSError, ValueError):
        return None
