import gc
import os
import tempfile
from importlib.metadata import version

# Before JAX is imported. Subprocesses inherit the cache, and set their own device count.
os.environ["JAX_NUM_CPU_DEVICES"] = "8"
os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")  # Compiling is most of the time.
_QUICK_TO_COMPILE = (
    "--xla_cpu_opt_preset=CPU_OPT_PRESET_FAST_COMPILE",
    "--xla_cpu_parallel_codegen_split_count=1",
    "--xla_cpu_use_new_xtile_lowering=false",
    "--xla_cpu_experimental_enable_tiling_propagation=false",
)
if version("jaxlib").startswith("0.12."):  # XLA aborts on a flag that it lacks.
    os.environ.setdefault("XLA_FLAGS", " ".join(_QUICK_TO_COMPILE))
_cache = tempfile.TemporaryDirectory(prefix="fashion-its-tests-")
os.environ["FASHION_ITS_CACHE"] = _cache.name

gc.set_threshold(100_000)  # Tracing makes many objects, and few of them are garbage.

import jax  # noqa: E402
import jaxtyping  # noqa: E402
import numpy as np  # noqa: E402
import pytest  # noqa: E402

# Every call into these layers has its annotations checked, the arrays' shapes included.
CHECKED = ("runtime", "features", "kernels", "models", "store", "ranking", "training")
jaxtyping.Array = jax.Array | np.ndarray | np.generic  # as JAX's functions take them
jaxtyping.install_import_hook(
    [f"fashion_its.{name}" for name in CHECKED],
    "beartype.beartype(conf=beartype.BeartypeConf(is_pep484_tower=True))",  # An int is a float.
)

from fashion_its import InputError  # noqa: E402
from fashion_its.storage import hub  # noqa: E402


def _pretrained(model):
    try:
        hub.hub_file(model, "model.safetensors")
    except InputError as error:
        pytest.skip(str(error))
    return model


@pytest.fixture(scope="session")
def dinov2():
    return _pretrained(hub.DINOV2)


@pytest.fixture(scope="session")
def minilm():
    return _pretrained(hub.MINILM)


@pytest.fixture(scope="session")
def siglip():
    return _pretrained(hub.SIGLIP)
