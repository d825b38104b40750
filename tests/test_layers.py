"""Imports point only up the list of layers, and never in a circle."""

import ast
import graphlib
from pathlib import Path

ROOT = Path(__file__).parents[1]
LAYERS = (
    *("errors", "runtime", "storage", "posts", "configs", "features", "datasets", "kernels"),
    *("models", "store", "ranking", "workdir", "training", "serving", "reports", "studies"),
    *("api", "cli"),
)
FORBIDDEN = {
    "models": {"storage", "posts", "configs", "features", "datasets", "polars", "scipy", "os"},
    "serving": {"training"},
    "reports": {"training"},
}


def module_name(path):
    return ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")


MODULES = {module_name(path): path for path in (ROOT / "fashion_its").rglob("*.py")}


def imported(module):
    """Whatever it imports, in functions too."""
    for node in ast.walk(ast.parse(MODULES[module].read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{module} has a relative import"
            for name in (f"{node.module}.{alias.name}" for alias in node.names):
                yield name if name in MODULES else node.module


def layer(module):
    return module.removeprefix("fashion_its.").partition(".")[0]


def test_imports_point_up_the_layers():
    inner = [module for module in MODULES if module not in ("fashion_its", "fashion_its.__main__")]
    assert {layer(module) for module in inner} == set(LAYERS)
    for module in inner:
        own = layer(module)
        barred = {"fashion_its", *LAYERS[LAYERS.index(own) + 1 :], *FORBIDDEN.get(own, ())}
        assert not barred & set(map(layer, imported(module))), module


def test_no_modules_import_each_other():
    graph = {module: set(imported(module)) & MODULES.keys() - {module} for module in MODULES}
    graphlib.TopologicalSorter(graph).prepare()


def test_no_private_part_of_a_library_is_imported():
    assert not [name for module in MODULES for name in imported(module) if "._src" in name]
