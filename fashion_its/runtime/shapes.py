"""Rounding sizes, so that few shapes are ever compiled."""

from typing import Any

import numpy as np


def ceil_div(size: int, parts: int) -> int:
    return -(-size // parts)


def round_up(size: int, multiple: int) -> int:
    return ceil_div(size, multiple) * multiple


def bucket(size: int | np.integer, least: int = 1) -> int:
    """The next power of two."""
    return max(least, 1 << max(int(size) - 1, 0).bit_length())


def pad_rows(array: np.ndarray, rows: int | np.integer, fill: float | np.number = 0) -> Any:
    """`array` grown to `rows` rows; itself, uncopied, if it has them already."""
    if len(array) == rows:
        return array
    padding = np.full((int(rows) - len(array), *array.shape[1:]), fill, array.dtype)
    return np.concatenate([array, padding])
