import os
import tempfile

# Before JAX is imported. Subprocesses inherit the cache, and set their own device count.
os.environ["JAX_NUM_CPU_DEVICES"] = "8"
os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")  # Compiling is most of the time.
_cache = tempfile.TemporaryDirectory(prefix="fashion-its-tests-")
os.environ["FASHION_ITS_CACHE"] = _cache.name

import pytest  # noqa: E402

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
