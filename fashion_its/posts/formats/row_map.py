"""The brand release's pickle of post code -> feature row, read without running any of it."""

import io
import pickle
import pickletools
from collections.abc import Callable
from pathlib import Path
from typing import Any

from fashion_its.errors import InputError
from fashion_its.posts.checks import quoted
from fashion_its.posts.formats.streams import read_whole


class _IntegerType:
    """Stands in for the dtype of a NumPy integer."""

    def __init__(self, code: str, *flags: object) -> None:
        if code[0] not in "iu":
            raise pickle.UnpicklingError("its rows are not integers")

    def __setstate__(self, state: object) -> None:
        pass


def _bytes(text: str | bytes, encoding: str = "") -> bytes:
    return text.encode("latin-1") if isinstance(text, str) else text


def _integer(dtype: _IntegerType, data: str | bytes) -> int:
    return int.from_bytes(_bytes(data), "little", signed=True)


# All that a pickle can call. Nothing that it names is ever imported.
_STAND_INS: dict[str, Callable[..., Any]] = {
    "collections.OrderedDict": dict,
    "numpy.dtype": _IntegerType,
    "numpy.core.multiarray.scalar": _integer,
    "numpy._core.multiarray.scalar": _integer,
    "_codecs.encode": _bytes,
}


class _DataUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if f"{module}.{name}" not in _STAND_INS:
            raise pickle.UnpicklingError(f"it asks to run {quoted(f'{module}.{name}')}")
        return _STAND_INS[f"{module}.{name}"]


def read_row_map(path: Path) -> dict[str, int]:
    """Takes a dict of codes to rows, or a list of codes in row order, from Python 2 or 3."""
    data = read_whole(path)
    try:
        # The unpickler allocates whatever lengths and memo indices claim; genops checks lengths.
        for opcode, argument, _ in pickletools.genops(data):
            if opcode.name.endswith("PUT") and int(argument or 0) > len(data):
                raise pickle.UnpicklingError("it is damaged")
        loaded = _DataUnpickler(io.BytesIO(data), encoding="latin-1").load()
        if isinstance(loaded, list | tuple):
            loaded = {code: row for row, code in enumerate(loaded)}
        return dict(_checked(code, row) for code, row in loaded.items())
    except Exception as error:  # A damaged pickle can raise nearly anything.
        raise InputError(
            f"{path} was refused: {str(error)[:200]}. It must be a plain dict of post codes to "
            "row numbers."
        ) from None


def _checked(code: Any, row: Any) -> tuple[str, int]:
    if not isinstance(code, str | bytes | int) or type(row) is not int or not 0 <= row < 2**62:
        raise pickle.UnpicklingError(f"it maps {quoted(code)} to {quoted(row)}")
    return (code if isinstance(code, bytes) else str(code).encode()).decode(), row
