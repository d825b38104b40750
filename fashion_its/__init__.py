"""Fashion recommendation from people's own posts, and content discovery for brands."""

import importlib
from typing import TYPE_CHECKING, Any

from fashion_its.errors import InputError

if TYPE_CHECKING:
    from fashion_its.api import embed, evaluate, train
    from fashion_its.serving.catalogue import Catalogue
    from fashion_its.serving.recommender import Recommender

__all__ = ["Catalogue", "InputError", "Recommender", "embed", "evaluate", "train"]
_MODULES = {"Catalogue": "serving.catalogue", "Recommender": "serving.recommender"}


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `--help` does not wait for JAX.
    if name in __all__:
        return getattr(importlib.import_module(f"{__name__}.{_MODULES.get(name, 'api')}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
