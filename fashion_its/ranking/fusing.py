"""Whether a method's scan runs as the fused kernel, which must first agree with the plain path."""

import functools
import logging

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from fashion_its.kernels import scan
from fashion_its.models.base import History, declares
from fashion_its.models.layers import l2_normalize
from fashion_its.models.method import Method
from fashion_its.runtime import hosts, platforms

_log = logging.getLogger(__name__)
_SETS, _POSTS, _QUERIES = 19, 10, 300  # odd, so that the padding is tried too
_MOST_ERROR = 0.05  # of the scores' spread. The two paths round to bfloat16 at different points.


def can_fuse(method: Method) -> bool:
    is_ours = declares(method.metric, "has_fused_form")
    return is_ours and method.encoder.dtype == jnp.bfloat16 and scan.has_kernel()


@functools.cache
def is_fused(method: Method, width: int) -> bool:
    """All hosts must call this together. `width` is that of an encoded post."""
    if not can_fuse(method):
        if not platforms.on_cpu():
            _log.info("The plain scan runs: this metric, precision or device has no fused one.")
        return False
    try:
        error = float(_error(method, width))
        fault = "" if error <= _MOST_ERROR else f"it is off by {error:.0%} of the scores' spread"
    except Exception as failure:  # A compiler or driver that we have not met may raise anything.
        fault = f"{failure!r:.300}"
    if faults := [fault for fault in hosts.gather(fault) if fault]:
        _log.warning("The plain scan runs, since the fused one failed its check: %s", faults[0])
    else:
        _log.info("The fused scan runs; it agrees with the plain one on a trial tile.")
    return not faults


@functools.partial(jax.jit, static_argnums=(0, 1))
def _error(method: Method, width: int) -> Float[Array, ""]:
    posts = l2_normalize(jax.random.normal(jax.random.key(0), (_SETS + _QUERIES, _POSTS, width)))
    mask, queries = np.arange(_POSTS) <= np.arange(_SETS)[:, None], posts[_SETS:, 0]
    histories = History(posts[:_SETS], jnp.asarray(mask), jnp.zeros(_SETS, jnp.int32))
    first = jax.tree.map(lambda x: x[0], histories)
    own = method.metric.init(jax.random.key(1), method=lambda m: m.score(m.profile(first), queries))
    variables = {"params": {"metric": own.get("params", {})}}
    profiles = method.profiles(variables, histories)
    plain, fused = (method.for_scan(f).scores(variables, profiles, queries) for f in (False, True))
    return jnp.abs(fused - plain).max() / (plain.max() - plain.min())
