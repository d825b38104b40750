"""Joining a multi-host job, and the few things that its hosts must agree on."""

import itertools
import json
import os
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from fashion_its.errors import InputError, PassingError, RunError, is_passing
from fashion_its.runtime.shapes import bucket, ceil_div, pad_rows

# A peer may be busy preparing data for hours. A dead one is noticed by its missing heartbeat.
_BROADCAST_BYTES = 1 << 28
_PATIENCE_MS = 24 * 3600 * 1000
_barriers = itertools.count()


def join_job(preemptible: bool) -> None:
    """Starts JAX's distributed runtime when the environment describes a job (docs/pods.md).

    In a `preemptible` job, JAX takes SIGTERM over and tells all hosts of it at one step.
    """
    coordinator = os.environ.get("FASHION_ITS_COORDINATOR")
    options: dict[str, Any] = {}
    try:
        heartbeat = int(os.environ.get("FASHION_ITS_PEER_TIMEOUT", 100))
        if coordinator:
            options = {
                "coordinator_address": coordinator,
                "num_processes": int(os.environ["FASHION_ITS_PROCESSES"]),
                "process_id": int(os.environ["FASHION_ITS_PROCESS_ID"]),
                "cluster_detection_method": "deactivate",
            }
    except (KeyError, ValueError) as error:
        raise InputError(
            "FASHION_ITS_COORDINATOR needs whole numbers in FASHION_ITS_PROCESSES and "
            f"FASHION_ITS_PROCESS_ID, as does FASHION_ITS_PEER_TIMEOUT if it is set ({error})."
        ) from error
    if not coordinator and os.environ.get("FASHION_ITS_DISTRIBUTED") != "auto":
        return
    if coordinator and coordinator.startswith(("127.", "localhost:")):
        options["coordinator_bind_address"] = coordinator
    jax.config.update("jax_enable_preemption_service", preemptible)
    jax.distributed.initialize(heartbeat_timeout_seconds=heartbeat, **options)


def is_first() -> bool:
    """Whether this is the host that writes files and prints."""
    return jax.process_index() == 0


def gather[T](value: T) -> list[T]:
    """Every host's JSON-like value, in host order. All hosts must call this together."""
    if jax.process_count() == 1:
        return [value]
    barrier()
    text = json.dumps(value).encode()
    longest = multihost_utils.process_allgather(np.int32(len(text))).max()
    padded = np.frombuffer(text.ljust(bucket(longest, 256)), np.uint8)
    return [json.loads(row.tobytes()) for row in multihost_utils.process_allgather(padded)]


def divided(compute: Callable[[slice], np.ndarray], rows: int) -> np.ndarray:
    """`compute(slice(0, rows))`, of which each host computes a share."""
    if jax.process_count() == 1:
        return compute(slice(0, rows))
    size = ceil_div(rows, jax.process_count())
    mine = together(
        lambda: compute(slice(jax.process_index() * size, (jax.process_index() + 1) * size))
    )
    return multihost_utils.process_allgather(pad_rows(mine, size), tiled=True)[:rows]


def broadcast[T](tree: T) -> T:
    """The first host's NumPy arrays, in place of each host's own of the same shapes."""
    if jax.process_count() == 1:
        return tree

    def in_parts(leaf: np.ndarray) -> np.ndarray:  # It goes through devices that it may outgrow.
        parts = np.array_split(leaf, ceil_div(leaf.nbytes, _BROADCAST_BYTES))
        return np.concatenate([multihost_utils.broadcast_one_to_all(part) for part in parts])

    leaves, structure = jax.tree.flatten(tree)
    small = multihost_utils.broadcast_one_to_all(
        [leaf if leaf.nbytes <= _BROADCAST_BYTES else None for leaf in leaves]
    )
    pairs = zip(small, leaves, strict=True)
    return jax.tree.unflatten(
        structure, [in_parts(x) if sent is None else sent for sent, x in pairs]
    )


def barrier() -> None:
    """Waits in the coordination service, since a collective gives up on a host that is busy."""
    if jax.process_count() > 1:
        from orbax.checkpoint import multihost

        wait = multihost.get_barrier_sync_fn()
        wait(key=f"fashion-its-{next(_barriers)}", timeout_ms=_PATIENCE_MS)


def together[T](work: Callable[[], T]) -> T:
    """Runs `work` on every host. If it fails on one, all raise, so that none is left waiting."""
    kinds = {"input": InputError, "run": RunError, "passing": PassingError}
    try:
        result = work()
    except Exception as error:
        if is_passing(error):
            gather(["passing", str(error)])
        elif isinstance(error, InputError | RunError | OSError):
            gather(["input" if isinstance(error, InputError) else "run", str(error)])
        raise
    for host, failure in enumerate(gather(list[str]())):
        if failure:
            raise kinds[failure[0]](f"Host {host}: {failure[1]}")
    return result


def on_first[T](work: Callable[[], T]) -> T | None:
    """Runs `work` on the first host while the others wait for its outcome, and get None."""
    return together(lambda: work() if is_first() else None)
