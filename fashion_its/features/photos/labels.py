"""The garments, and the numbering of label maps."""

import re
from pathlib import Path

from fashion_its.errors import InputError

GARMENTS = (
    "upper",
    "coat",
    "dress",
    "jumpsuit",
    "pants",
    "skirt",
    "shoes",
    "hat",
    "socks",
    "glove",
    "scarf",
)
LABEL_NAMES = ("background", *GARMENTS)

# The parser also marks the rest of a person, in order to find people. Label maps omit these.
BODY = len(LABEL_NAMES)  # skin and hair
ACCESSORY = BODY + 1
CLASS_NAMES = (*LABEL_NAMES, "body", "accessory")

# A numbering gives each value of a map, from zero, as one of CLASS_NAMES.
Numbering = tuple[str, ...]
SCHEMES: dict[str, Numbering] = {
    "lip": (
        *("background", "hat", "body", "glove", "accessory", "upper", "dress", "coat", "socks"),
        *("pants", "jumpsuit", "scarf", "skirt", *["body"] * 5, "shoes", "shoes"),
    ),
    "atr": (
        *("background", "hat", "body", "accessory", "upper", "skirt", "pants", "dress"),
        *("accessory", "shoes", "shoes", *["body"] * 5, "accessory", "scarf"),
    ),
    "garments": LABEL_NAMES,
}
NAMES_FILE, GARMENTS_FILE = "label_names.txt", "garments.txt"
# Our own names, and those that LIP, ATR and Clothing Co-Parsing publish.
_CLASS_OF = {
    **{name: name for name in CLASS_NAMES},
    **{"null": "background", "upperclothes": "upper", "jumpsuits": "jumpsuit", "gloves": "glove"},
    **dict.fromkeys(("leftshoe", "rightshoe"), "shoes"),
    **dict.fromkeys(("skin", "hair", "face", "leftarm", "rightarm", "leftleg", "rightleg"), "body"),
    **dict.fromkeys(("sunglasses", "belt", "bag"), "accessory"),
}


def lists_our_labels(path: Path) -> bool:
    """Whether this is a label_names.txt such as `parse` writes."""
    return path.is_file() and tuple(map(_plain, _lines(path))) == LABEL_NAMES


def read_numbering(path: Path) -> Numbering:
    """From a label_names.txt. A garments.txt beside it says what other names mean."""
    class_of, meanings = dict(_CLASS_OF), path.with_name(GARMENTS_FILE)
    for line in filter(str.strip, _lines(meanings) if meanings.is_file() else []):
        *label, garment = line.split()
        if garment not in CLASS_NAMES:
            raise InputError(f"{meanings}: end {line!r} with one of {', '.join(CLASS_NAMES)}.")
        class_of[_plain("".join(label))] = garment
    names = _lines(path)
    if not names:
        raise InputError(f"{path} is empty. List a name for each value, from zero, or remove it.")
    unknown = [name for name in names if _plain(name) not in class_of]
    if unknown and not meanings.is_file():
        raise InputError(
            f"{path} has names that are not known, such as {unknown[0]!r}. Write {meanings} with "
            f"lines such as `jeans pants`: a name, then one of {', '.join(CLASS_NAMES)}."
        )
    return tuple(
        class_of.get(_plain(name), "accessory" if value else "background")
        for value, name in enumerate(names)
    )


def _lines(path: Path) -> list[str]:
    return path.read_text("utf-8-sig", errors="replace").rstrip().splitlines()


def _plain(name: str) -> str:
    return re.sub(r"[\s_-]", "", name).casefold()
