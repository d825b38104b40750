#!/bin/sh
# The numerical tests and the speed table on one GPU: benchmarks/gpu.sh [PART...].
# It needs no network: what a JAX and PyTorch image lacks comes from `make gpu-wheels`.
# Each part ends within ten minutes, and a failed one does not stop the rest.
# With REHEARSE=1 it runs small sizes on whatever device there is.
cd "$(dirname "$0")/.." || exit
if [ -d wheels ] && [ ! -d build/carried ]; then
  python -m pip install --quiet --no-index --no-deps --target=build/carried wheels/*.whl || exit
fi
export PYTHONPATH="$PWD:$PWD/build/carried" XLA_PYTHON_CLIENT_PREALLOCATE=false  # PyTorch shares the GPU.
export JAX_DISABLE_MOST_OPTIMIZATIONS="${REHEARSE:-0}"
[ "$REHEARSE" ] || python -c 'import jax; assert jax.default_backend() == "gpu", "JAX sees no GPU."' || exit

tests() { run pytest -n 4 --tb=short -k "not eight_devices and not sharded and not posts[8] and not ranking[2] and not bound_skips" "$@"; }
run() { timeout 570 python -m "$@"; }

status=0
for part in ${*:-kernel large_batch small_step ranking default resume tests pcd}; do
  echo "== $part"
  case $part in
    kernel) tests tests/models/test_kernels.py tests/training/test_draws.py tests/ranking/test_top_k.py ;;
    default) run fashion_its bench --config=default ${REHEARSE:+--config.train.negatives=50} ;;
    resume) XLA_FLAGS=--xla_gpu_deterministic_ops=true tests tests/training/test_runner.py ;;
    tests) tests tests/models/test_equations.py tests/training/test_loss.py tests/training/test_precision.py ;;
    *) run benchmarks --only="$part" ${REHEARSE:+--small --posts=20000} ;;
  esac || { echo "== $part failed"; status=1; }
done
exit $status
