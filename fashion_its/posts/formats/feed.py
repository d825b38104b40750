"""RSS and Atom feeds, in which shops list their products."""

from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from fashion_its.errors import InputError
from fashion_its.posts.formats.streams import read_whole


def records(path: Path) -> list[tuple[int, dict[str, Any], int]]:
    """A record for each `item`, `entry` or `product`, with its children's text by their names."""
    try:  # The parser refuses entities that name other files, or that grow without bound.
        root = ElementTree.XML(read_whole(path))
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise InputError(f"{path} is not a feed in XML: {error}. Export it as CSV.") from None
    tags = (root.findall(f".//{{*}}{tag}") for tag in ("item", "entry", "product"))
    return [(row, _fields(item), 0) for row, item in enumerate(next(filter(None, tags), []), 1)]


def _fields(item: ElementTree.Element) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for child in item:
        # Atom gives an author's name in an element of its own, and RSS a photo in an attribute.
        text = child.findtext("{*}name") or " ".join(child.itertext()).strip() or child.get("url")
        fields.setdefault(child.tag.rpartition("}")[2], text)
    return fields
