"""Makes the fused scan run one kernel or the other in Pallas's interpreters."""

from jax._src.pallas.mosaic_gpu.interpret.params import force_gpu_interpret_mode
from jax.experimental.pallas.tpu import force_tpu_interpret_mode

from fashion_its.kernels import gpu as for_gpu
from fashion_its.kernels import scan


def tpu(monkeypatch):
    return force_tpu_interpret_mode()


def gpu(monkeypatch):
    monkeypatch.setattr(scan, "kernel", lambda: for_gpu.scores)
    monkeypatch.setattr(for_gpu, "_BLOCKS_WANTED", 2)  # so that a block takes several turns
    return force_gpu_interpret_mode()
