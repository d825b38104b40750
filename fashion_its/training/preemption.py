"""SIGTERM and Ctrl-C as a request to stop, which all hosts hear at the same step."""

import contextlib
import itertools
import signal
import threading
from typing import Any

import jax
from orbax.checkpoint import multihost

_steps_taken = itertools.count(1)  # by this process, over all the runs of a study


class Preemption(contextlib.AbstractContextManager):
    def __enter__(self) -> "Preemption":
        self._is_alone, self._requested = jax.process_count() == 1, False
        # Among several hosts SIGTERM is left to JAX's preemption service, which tells them all.
        watched = (signal.SIGINT, signal.SIGTERM) if self._is_alone else (signal.SIGINT,)
        is_main = threading.current_thread() is threading.main_thread()
        self._handlers = {n: signal.signal(n, self._request) for n in watched if is_main}
        return self

    def _request(self, *_: object) -> None:
        self._requested = True
        if not self._is_alone:
            signal.raise_signal(signal.SIGTERM)

    def reached(self, new_steps: int) -> bool:
        if self._is_alone:
            return self._requested
        # The service picks one step, which may lie inside a dispatch, so each is asked about.
        return any(map(multihost.reached_preemption, itertools.islice(_steps_taken, new_steps)))

    def __exit__(self, *error: Any) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)
