"""A table's columns as part of an encoded post, so that they go wherever the post goes.

Each 32-bit value becomes five digits of seven bits, which every stored number type holds exactly.
"""

import zlib
from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int8, Num

Columns = Mapping[str, type]  # each one's name, and `float` or `str`
DENSE_NAME = "columns"  # of the digits, among a post's features
DIGITS = 5
_SHIFTS = np.arange(DIGITS, dtype=np.uint32) * 7
_NAN = np.float32("nan").view(np.uint32)  # A number is XORed with this, so that zeros mean missing.


def text_code(text: str) -> int:
    """What a cell of a `str` column becomes. Case and outer spaces do not count; empty is 0."""
    text = text.strip().casefold()
    return zlib.crc32(text.encode()) % (2**31 - 1) + 1 if text else 0


def packed(values: Mapping[str, Num[np.ndarray, " posts"]]) -> Int8[np.ndarray, "posts digits"]:
    """From float32 numbers and int32 codes."""
    bits = [
        np.where(np.isnan(x), 0, x.view(np.uint32) ^ _NAN) if x.dtype == np.float32 else x
        for x in values.values()
    ]
    return np.hstack([x.astype(np.uint32)[:, None] >> _SHIFTS & 127 for x in bits]).astype(np.int8)


def unpacked(digits: Float[Array, "posts digits"], columns: Columns) -> dict[str, Array]:
    """From the digits as `as_floats` gives them."""
    whole = jnp.round(digits * 128).astype(jnp.uint32).reshape(len(digits), len(columns), DIGITS)
    bits = (whole << _SHIFTS).sum(axis=2, dtype=jnp.uint32).T
    return {
        name: jax.lax.bitcast_convert_type(x ^ _NAN, jnp.float32)
        if kind is float
        else x.astype(jnp.int32)
        for (name, kind), x in zip(columns.items(), bits, strict=True)
    }
