"""Which kind of device the code is being compiled for, which need not be this machine's."""

import contextlib
import functools
import os
import threading
from collections.abc import Iterator
from typing import Any

import jax
import threadpoolctl

from fashion_its.errors import RunError

_LIMITING = threading.Lock()  # The limit is the whole process's.


def device() -> Any:
    """That of the mesh being traced, or else the default one."""
    return jax.sharding.get_abstract_mesh().abstract_device or jax.local_devices()[0]


def platform() -> str:
    """`cpu`, `gpu` or `tpu`."""
    return device().platform


def on_cpu() -> bool:
    return platform() == "cpu"


def compiling_for(mesh: Any) -> contextlib.AbstractContextManager[Any]:
    """Makes the functions above, and Pallas, answer for this mesh's devices."""
    return jax.sharding.use_abstract_mesh(mesh.abstract_mesh)


@contextlib.contextmanager
def one_blas_thread() -> Iterator[None]:
    """For small products just before XLA runs: BLAS's idle threads would spin on its cores."""
    with _LIMITING, _thread_pools().limit(limits=1, user_api="blas"):
        yield


@functools.cache
def _thread_pools() -> threadpoolctl.ThreadpoolController:
    return threadpoolctl.ThreadpoolController()


def leave_accelerators_alone() -> None:
    """Before JAX starts: its CUDA plug-in then loads without a GPU or a driver, to compile only."""
    os.environ["JAX_SKIP_CUDA_CONSTRAINTS_CHECK"] = "1"
    jax.config.update("jax_platforms", "cpu")


def require_pinned_platform() -> None:
    """With JAX_PLATFORMS=cuda,cpu and no GPU that it can see, JAX would go on with the CPU."""
    wanted = (jax.config.values["jax_platforms"] or "cpu").partition(",")[0]
    try:
        fault = "JAX sees none" if on_cpu() and wanted != "cpu" else ""
    except (RuntimeError, AssertionError) as error:
        fault = f"{error!r:.300}"
    if fault:
        raise RunError(f"This job needs a {wanted} device, but {fault}. Check the host's driver.")


def devices_in_words() -> str:
    hosts = f" of {jax.process_count()} hosts" * (jax.process_count() > 1)
    return f"{jax.device_count()} x {device().device_kind}{hosts}"
