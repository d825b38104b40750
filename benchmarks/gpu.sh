#!/bin/sh
# The numerical tests and the speed table on one GPU. It downloads nothing and never imports TFDS.
set -e
cd "$(dirname "$0")/.."
export XLA_PYTHON_CLIENT_PREALLOCATE=false  # PyTorch shares the GPU.
python -c 'import jax; assert jax.default_backend() == "gpu", "JAX sees no GPU."'
JAX_DISABLE_MOST_OPTIMIZATIONS=0 python -m pytest -n 4 tests/models tests/training/test_loss.py tests/ranking/test_top_k.py \
  -k "not eight_devices and not banned_posts[8] and not no_ranking[2]"
python -m benchmarks --only=steps,large_batch,pcd,ranking
