"""A digest after a picture's last byte shows that `parse` wrote it, and that no one has edited it.

Viewers ignore such bytes, and editors drop them. Each file vouches for itself, so it is still known
after a move or a killed run.
"""

import hashlib
import os
from pathlib import Path

_MARK = b"\nfashion-its sha256 "


def signed(content: bytes) -> bytes:
    return content + _MARK + hashlib.sha256(content).hexdigest().encode()


def is_untouched(path: Path) -> bool:
    if not (path.is_file() and os.access(path, os.R_OK)):
        return False
    content = path.read_bytes()
    return signed(content.rpartition(_MARK)[0]) == content
