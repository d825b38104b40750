"""Posts as a page shows them: short text, and a thumbnail that is embedded once."""

import io
from collections.abc import Mapping
from typing import Any, NamedTuple

from fashion_its.errors import InputError
from fashion_its.features.photos.decoding import load_photo
from fashion_its.reports.rendering import data_url

_LONGEST_TITLE, _LONGEST_NAME, _MOST_HASHTAGS = 2200, 40, 8  # The first is Instagram's limit.


class Card(NamedTuple):
    owner: str
    post_id: str
    title: str
    hashtags: list[str]
    photo: int | None  # its number among the page's thumbnails


class Cards:
    """Makes one page's cards, and keeps their thumbnails for its style sheet."""

    def __init__(self, longest_side: int) -> None:
        self.thumbnails: list[str] = []
        self.unreadable = 0
        self._longest_side = longest_side
        self._numbers: dict[str | None, int | None] = {None: None}

    def __call__(self, post: Mapping[str, Any]) -> Card:
        path = post["image"]
        if path not in self._numbers:
            self._numbers[path] = self._embed(path)
        return Card(
            shortened(post["owner"]),
            shortened(post["post_id"]),
            shortened(post["title"], _LONGEST_TITLE),
            [shortened(tag) for tag in post["hashtags"][:_MOST_HASHTAGS]],
            self._numbers[path],
        )

    def _embed(self, path: str) -> int | None:
        try:
            picture = load_photo(path, self._longest_side)
        except InputError:  # A workdir may have been moved away from its photos.
            self.unreadable += 1
            return None
        picture.save(content := io.BytesIO(), "WEBP", quality=70, method=2)
        self.thumbnails.append(data_url("image/webp", content.getvalue()))
        return len(self.thumbnails) - 1


def shortened(text: str, longest: int = _LONGEST_NAME) -> str:
    return text if len(text) <= longest else text[: longest - 1] + "…"
