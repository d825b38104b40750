"""Timing rivals in turns, so that a drift of the machine falls on all of them alike."""

import time
from collections.abc import Callable, Mapping
from typing import Any

Row = dict[str, Any]
_PAUSE_SECONDS = 0.2  # lets one library's spinning threads sleep before the other's start


def race(rivals: Mapping[str, Callable[[], object]], rounds: int = 3) -> dict[str, float]:
    """Each rival's fastest time. A rival must have been warmed up, and must wait for its result."""
    best = dict.fromkeys(rivals, float("inf"))
    for _ in range(rounds):
        for name, work in rivals.items():
            time.sleep(_PAUSE_SECONDS)
            started = time.perf_counter()
            work()
            best[name] = min(best[name], time.perf_counter() - started)
    return best


def compared(path: str, seconds: Mapping[str, float]) -> list[Row]:
    """A row for each rival of `ours`."""
    ours = seconds["ours"]
    return [
        {"path": path, "peer": name, "ours ms": ours * 1e3, "peer ms": theirs * 1e3}
        | {"speed-up": theirs / ours}
        for name, theirs in seconds.items()
        if name != "ours"
    ]
