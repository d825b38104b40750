"""A user's config and plug-in files, which a launcher carries to containers that lack them."""

import json
import os
from pathlib import Path

from fashion_its.errors import InputError


def unpack_carried_files() -> None:
    """FASHION_ITS_FILES is a JSON object from paths under the working folder to their text."""
    for name, text in json.loads(os.environ.get("FASHION_ITS_FILES", "{}")).items():
        path = Path(name).resolve()
        if not path.is_relative_to(Path.cwd().resolve()):
            raise InputError(f"FASHION_ITS_FILES names {name}, outside the working folder.")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
