"""Joining a multi-host job, and the few things that its hosts must agree on."""

import itertools
import json
import os
from collections.abc import Callable
from typing import Any, TypeVar

import jax

# JAX has no public handle on its coordination service; Orbax reaches it the same way.
from jax._src.distributed import global_state

from fashion_its.errors import InputError, RunError

T = TypeVar("T")

# A peer may be busy preparing data for hours. A dead one is noticed by its missing heartbeat.
_PATIENCE_MS = 24 * 3600 * 1000
_exchanges = itertools.count()


def join_job() -> None:
    """Starts JAX's distributed runtime when the environment describes a job (docs/pods.md)."""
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
    # That service would swallow SIGTERM everywhere; the training loop handles it instead.
    jax.config.update("jax_enable_preemption_service", False)
    jax.distributed.initialize(heartbeat_timeout_seconds=heartbeat, **options)


def is_first() -> bool:
    """Whether this is the host that writes files and prints."""
    return jax.process_index() == 0


def gather(value: T) -> list[T]:
    """Every host's JSON-like value, in host order. All hosts must call this together."""
    if jax.process_count() == 1:
        return [value]
    client: Any = global_state.client
    exchange = next(_exchanges)
    name = f"fashion-its/{exchange}"
    client.key_value_set(f"{name}/{jax.process_index():06d}", json.dumps(value))
    client.wait_at_barrier(name, _PATIENCE_MS)
    if exchange and is_first():
        client.key_value_delete(f"fashion-its/{exchange - 1}/")
    return [json.loads(text) for _, text in sorted(client.key_value_dir_get(f"{name}/"))]


def barrier() -> None:
    gather(None)


def together(work: Callable[[], T]) -> T:
    """Runs `work` on every host. If it fails on one, all raise, so that none is left waiting."""
    kinds: dict[str, type[Exception]] = {"input": InputError, "run": RunError}
    try:
        result = work()
    except (InputError, RunError, OSError) as error:
        gather(["input" if isinstance(error, InputError) else "run", str(error)])
        raise
    for host, failure in enumerate(gather(list[str]())):
        if failure:
            raise kinds[failure[0]](f"Host {host}: {failure[1]}")
    return result


def on_first(work: Callable[[], object]) -> None:
    """Runs `work` on the first host while the others wait for its outcome."""
    together(work if is_first() else lambda: None)
