"""Loading a user's class, with a digest of its code, to which all that it computes is tied."""

import ast
import contextlib
import functools
import importlib
import importlib.util
import sys
import sysconfig
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from fashion_its.errors import InputError
from fashion_its.storage.caches import fingerprint

_LIBRARIES = [sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")]


class PlugIn(NamedTuple):
    kind: Any
    digest: str


def anchored(name: str) -> str:
    """A plug-in's name that holds from any working directory."""
    module, colon, attribute = name.rpartition(":")
    return f"{Path(module).resolve()}{colon}{attribute}" if module.endswith(".py") else name


def load(name: str, key: str) -> PlugIn:
    """The class that config `key` names as file.py:Class or module:Class."""
    place, _, attribute = name.rpartition(":" if ":" in name else ".")
    try:
        module, digest = _import(place, Path(place).read_bytes() if place.endswith(".py") else None)
        return PlugIn(getattr(module, attribute), digest)
    except (ImportError, AttributeError, OSError, SyntaxError, ValueError) as error:
        raise InputError(
            f"Cannot load {name}, which {key} names ({error}). "
            "Put its module on PYTHONPATH, or its file back in place."
        ) from error


@functools.cache
def _import(place: str, source: bytes | None) -> tuple[types.ModuleType, str]:
    """A file is run again whenever it has changed. A module is imported once, as in any program."""
    if source is None:
        module = importlib.import_module(place)
    else:
        module = types.ModuleType(f"plug_in_{Path(place).stem}")
        module.__file__, sys.modules[module.__name__] = place, module
        exec(compile(source, place, "exec"), vars(module))
    found: dict[str, str] = {}
    _collect_code(getattr(module, "__file__", None), module.__package__, found)
    return module, fingerprint(sorted(found.values()))


def _collect_code(file: str | None, package: str | None, found: dict[str, str]) -> None:
    """The code, less comments and layout, of a file and of the user's modules that it imports."""
    if not file or not file.endswith(".py") or file in found:
        return
    tree = ast.parse(Path(file).read_bytes())
    found[file] = ast.unparse(tree)
    own = (package or "").partition(".")[0]
    for name in _imported_names(tree, package):
        top = name.partition(".")[0]
        with contextlib.suppress(ImportError, ValueError):  # The name may be a function's.
            if (top == own or _is_users(top)) and (spec := importlib.util.find_spec(name)):
                _collect_code(spec.origin, spec.parent, found)


def _imported_names(tree: ast.AST, package: str | None) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (module, *(f"{module}.{alias.name}" for alias in node.names))


def _is_users(top_level: str) -> bool:
    spec = importlib.util.find_spec(top_level)
    places = [spec.origin or "", *(spec.submodule_search_locations or ())] if spec else []
    installed = any(place.startswith(tuple(_LIBRARIES)) for place in places)
    return bool(spec) and not installed and top_level != "fashion_its"
