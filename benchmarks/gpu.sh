#!/bin/sh
# The numerical tests and the speed table on one GPU: benchmarks/gpu.sh [PART...].
# It downloads nothing, never imports TFDS, and goes on after a part that fails.
cd "$(dirname "$0")/.." || exit
export XLA_PYTHON_CLIENT_PREALLOCATE=false  # PyTorch shares the GPU.
python -c 'import jax; assert jax.default_backend() == "gpu", "JAX sees no GPU."' || exit
status=0
for part in ${*:-tests steps large_batch ranking pcd}; do
  if [ "$part" = tests ]; then
    JAX_DISABLE_MOST_OPTIMIZATIONS=0 python -m pytest -n 4 tests/models tests/ranking/test_top_k.py \
      tests/training/test_loss.py tests/training/test_pcd.py tests/training/test_precision.py \
      -k "not eight_devices and not banned_posts[8] and not no_ranking[2]"
  else
    python -m benchmarks --only="$part"
  fi || status=1
done
exit $status
