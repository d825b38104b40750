"""Accelerators that we can compile for without having one."""

import functools
import importlib
import os
import re
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.experimental import topologies
from jax.sharding import AbstractDevice, AbstractMesh, Mesh

from fashion_its.errors import InputError
from fashion_its.runtime.mesh import AXIS

# What an H100 SXM sustains, and what a launch costs it inside a CUDA graph.
H100_BYTES_A_SECOND, H100_FLOPS, H100_LAUNCH_SECONDS = 3e12, 798e12, 2e-6
_GPUS_A_HOST = 8
_H100 = """
gpu_device_info {
  core_count: 132 fpus_per_core: 128 clock_rate_ghz: 1.98
  threads_per_warp: 32 threads_per_block_limit: 1024 threads_per_core_limit: 2048
  shared_memory_per_block: 49152 shared_memory_per_block_optin: 232448
  shared_memory_per_core: 233472 registers_per_core_limit: 65536 registers_per_block_limit: 65536
  block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
  memory_bandwidth: 3352320000000 l2_cache_size: 52428800 device_memory_size: 84942979072
  cuda_compute_capability { major: 9 feature_extension: ACCELERATED_FEATURES }
}
platform_name: "CUDA" device_description_str: "NVIDIA H100 80GB HBM3"
dnn_version_info { major: 9 minor: 10 } runtime_version { major: 13 minor: 0 }
"""


def h100_mesh(count: int) -> Mesh:
    """H100s that XLA's CUDA plug-in compiles for, and that nothing can run on."""
    if count > _GPUS_A_HOST and count % _GPUS_A_HOST:
        raise InputError(f"Give --devices up to {_GPUS_A_HOST}, or a multiple of that.")
    shape = f"1x{max(count // _GPUS_A_HOST, 1)}x{min(count, _GPUS_A_HOST)}"
    try:
        found = topologies.get_topology_desc(platform="cuda", target_config=_H100, topology=shape)
    except (RuntimeError, NotImplementedError) as error:
        raise InputError(
            "Compiling for an H100 needs no GPU, but it needs the cuda extra: "
            f"pip install --constraint requirements.lock '.[cuda]' ({error!s:.200})"
        ) from error
    return Mesh(np.array(found.devices), (AXIS,))


def tpu_mesh(count: int) -> Any:
    """TPUs that a program can be lowered for, though not compiled."""
    device = AbstractDevice("TPU v6 lite", 1, "tpu")
    return AbstractMesh((count,), (AXIS,), abstract_device=device)


def compile_with_spills(traced: jax.stages.Traced) -> tuple[jax.stages.Compiled, int]:
    """The program, and the bytes of registers that its kernels spill, as ptxas reports them."""
    jax.config.update("jax_enable_compilation_cache", False)  # A cached program dumps nothing.
    ptxas = Path(importlib.import_module("nvidia.cu13").__path__[0], "bin", "ptxas")
    with tempfile.TemporaryDirectory() as folder:
        os.environ |= {"MOSAIC_GPU_DUMP_TO": folder, "MOSAIC_GPU_DUMP_PTX": "1"}
        compiled = traced.lower().compile({"xla_dump_to": folder, "xla_dump_emitter_re": "ptx"})
        paths = list(Path(folder).glob("*.ptx"))
        command = [ptxas, "--gpu-name=sm_90a", "--verbose", f"--output-file={os.devnull}"]
        run = functools.partial(subprocess.run, capture_output=True, text=True, check=True)
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            reports = list(pool.map(lambda path: run([*command, path]).stderr, paths))
    return compiled, sum(map(int, re.findall(r"(\d+) bytes spill stores", "".join(reports))))
