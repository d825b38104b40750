import os
import tempfile

# Before JAX is imported. Subprocesses inherit the cache, and set their own device count.
os.environ["JAX_NUM_CPU_DEVICES"] = "8"
_cache = tempfile.TemporaryDirectory(prefix="fashion-its-tests-")
os.environ["FASHION_ITS_CACHE"] = _cache.name
