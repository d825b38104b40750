"""Fashion recommendation from people's own posts, and content discovery for brands."""

from typing import TYPE_CHECKING, Any

from fashion_its.errors import InputError

if TYPE_CHECKING:
    from fashion_its.serving.recommender import Recommender

__all__ = ["InputError", "Recommender"]


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `--help` does not wait for JAX.
    if name == "Recommender":
        from fashion_its.serving.recommender import Recommender

        return Recommender
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
