"""A folder of `<owner>/<photo>` files, each owner's in the order of their names."""

import re
from pathlib import Path

import polars as pl

from fashion_its.errors import InputError
from fashion_its.posts.cells import Cells
from fashion_its.posts.checks import MAX_CELL_CHARACTERS
from fashion_its.posts.formats.streams import open_text
from fashion_its.posts.listing import files_under, is_photo

# Instaloader names a post's files by its time, and numbers the photos of a post with several.
_INSTALOADER = re.compile(r"(\d{4}-\d\d-\d\d_\d\d-\d\d-\d\d_UTC)(?:_\d+)?")


def read(folder: Path, need_owner: bool, encoding: str) -> Cells:
    files = files_under(folder)
    photos = [file.relative_to(folder) for file in files if is_photo(file)]
    posts: dict[Path, dict[str, str | None]] = {}
    captions, ownerless = set(), 0
    for photo in photos:
        if re.search("[\ud800-\udfff]", str(photo)):
            raise InputError(f"{folder}: the name {ascii(str(photo))} is not UTF-8. Rename it.")
        post = {"owner": photo.parts[0] if photo.parent.name else None, "place": photo.as_posix()}
        if dated := _INSTALOADER.fullmatch(photo.stem):
            text = photo.with_name(f"{dated[1]}.txt")
            post |= {"owner": post["owner"] or folder.resolve().name, "time": dated[1]}
            if (folder / text).is_file():
                captions.add(text)
                with open_text(folder / text, encoding) as file:
                    post["caption"] = file.read(MAX_CELL_CHARACTERS)
            posts.setdefault(text, post)
        elif need_owner and not post["owner"]:
            ownerless += 1
        elif not photo.stem.endswith("_UTC_profile_pic"):
            posts[photo] = post
    if not posts:
        raise InputError(
            f"{folder} holds no posts table and no <owner>/<photo> files. Name a table, or put "
            "each owner's photos in a folder of their own."
        )
    table = pl.from_dicts(list(posts.values()), infer_schema_length=None).cast(pl.String)
    table = table.select(pl.int_range(1, pl.len() + 1).alias("row"), pl.all(), image="place")
    left_out = {
        "file is not a photo": len(files) - len(photos) - len(captions),
        "photo is not in an owner's folder": ownerless,
        "photo is a profile picture, or not its post's first": len(photos) - ownerless - len(posts),
    }
    origins = {"owner": "folder", "image": "file", "time": "file name", "caption": ".txt file"}
    used = {role: [origin] for role, origin in origins.items() if role in table}
    return Cells(table.with_columns(file=pl.lit(str(folder))), used, left_out=left_out)
