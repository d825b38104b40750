"""Makes the fused scan run one kernel or the other in Pallas's interpreters."""

import jax
import numpy as np
from jax._src.pallas.mosaic.interpret.utils import to_range
from jax._src.pallas.mosaic_gpu.interpret import gpu_callbacks
from jax._src.pallas.mosaic_gpu.interpret.params import force_gpu_interpret_mode
from jax.experimental.pallas.tpu import force_tpu_interpret_mode

from fashion_its.kernels import gpu as for_gpu
from fashion_its.kernels import scan


def tpu(monkeypatch):
    return force_tpu_interpret_mode()


def gpu(monkeypatch):
    monkeypatch.setattr(scan, "kernel", lambda: for_gpu.scores)
    monkeypatch.setattr(for_gpu, "_BLOCKS_WANTED", 2)  # so that a block takes several turns
    if jax.__version_info__ < (0, 11):
        monkeypatch.setattr(gpu_callbacks, "wgmma", _transposing_wgmma)
    return force_gpu_interpret_mode()


def _transposing_wgmma(token, device_id, thread_id, acc_dtype, **operands):
    """JAX 0.10 cannot interpret a product whose second operand is transposed, as ours is."""
    memory = gpu_callbacks._get_shared_memory()
    thread = memory.get_global_thread_id(int(device_id), int(thread_id))

    def place(name):
        key = operands[f"{name}_allocation_key_as_array"]
        indexers = [each for each in operands[f"{name}_transforms"] if hasattr(each, "indices")]
        return gpu_callbacks.HostAllocationKey.from_array(key), to_range(
            jax.tree.map(int, indexers)
        )

    assert operands["b_transforms"][-1].permutation == (1, 0)
    total, a, b = (memory.get_buffer_content(*place(n), thread)[0] for n in ("acc", "a", "b"))
    memory.store_buffer_content(*place("acc"), total + np.matmul(a, b.T, dtype=acc_dtype), thread)
    return token
