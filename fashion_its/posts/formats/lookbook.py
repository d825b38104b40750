"""The item-to-set paper's Lookbook crawl: one object a user, holding parallel arrays of looks."""

from collections.abc import Iterator
from typing import Any

from fashion_its.posts.checks import quoted, refuse

ROLES = {"photo_url": "image", "title": "title", "date": "time", "hashtag": "hashtags"}


def is_user(value: Any) -> bool:
    return isinstance(value, dict) and ("general_info" in value or "photo_info" in value)


def looks(file: str, row: int, user: dict[str, Any]) -> Iterator[dict[str, Any]]:
    general, photos = user.get("general_info"), user.get("photo_info")
    if not isinstance(general, dict) or general.get("ID") is None or not isinstance(photos, dict):
        refuse(file, row, "a Lookbook user needs general_info with an ID, and photo_info.")
    arrays = {key: photos[key] for key in ROLES if photos.get(key)}
    lengths = {
        key: len(array) if isinstance(array, list) else None for key, array in arrays.items()
    }
    if None in lengths.values() or len(set(lengths.values())) > 1:
        refuse(
            file,
            row,
            f"photo_info of the user {quoted(general['ID'])} must hold arrays of one length, but "
            f"their lengths are {lengths}.",
        )
    personal = general.get("personal_info")
    fans = personal.get("n_fans") if isinstance(personal, dict) else None
    roles = [ROLES[key] for key in arrays]
    for values in zip(*arrays.values(), strict=True):
        yield {"owner": general["ID"], "fans": fans, **dict(zip(roles, values, strict=True))}
