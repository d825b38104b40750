"""Number types: how values are stored, and the one matrix product, which sums in float32."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int8

from fashion_its.errors import InputError
from fashion_its.runtime.platforms import on_cpu

_INT8_STEP = 1 / 128
TRAIT_RANGE = 8  # A post's traits are divided by this, to be `quantised` beside unit vectors.


def quantised(values: Any) -> Any:
    """Values from -1 to 1 as int8. It costs a cosine of unit vectors about 0.003."""
    return (values / _INT8_STEP).round().clip(-127, 127).astype("int8")


def as_floats(stored: Array) -> Array:
    """What `quantised` values, or the bits of bfloat16, stand for. Floats stay as they are."""
    if stored.dtype == jnp.int8:
        return (stored.astype(jnp.float32) * _INT8_STEP).astype(jnp.bfloat16)
    is_bits = stored.dtype == jnp.uint16
    return jax.lax.bitcast_convert_type(stored, jnp.bfloat16) if is_bits else stored


def compute_dtype(precision: str = "auto") -> jnp.dtype:
    """The operands' type. `auto` is bfloat16 wherever the hardware multiplies it natively."""
    if precision == "auto":
        from numpy._core._multiarray_umath import __cpu_features__ as cpu_has

        native = not on_cpu() or cpu_has.get("AVX512BF16", False)
        precision = "bfloat16" if native else "float32"
    if precision not in ("bfloat16", "float32"):
        raise InputError(f"precision is {precision!r}; use auto, bfloat16 or float32.")
    return jnp.dtype(precision)


def dot(subscripts: str, a: Array, b: Array, dtype: DTypeLike) -> Array:
    """An einsum with `dtype` operands. Float32 means float32, which accelerators would round."""
    if jnp.dtype(dtype) != jnp.bfloat16:
        return jnp.einsum(subscripts, a.astype(dtype), b.astype(dtype), precision="highest")
    if on_cpu() or a.dtype == b.dtype == jnp.bfloat16:
        a, b = a.astype(dtype), b.astype(dtype)
        return jnp.einsum(subscripts, a, b, preferred_element_type=jnp.float32)
    # Naming the algorithm, unlike a cast, holds for the backward products too.
    algorithm = jax.lax.DotAlgorithmPreset.BF16_BF16_F32
    return jnp.einsum(subscripts, a, b, precision=algorithm, preferred_element_type=jnp.float32)


def products(
    rows: Float[Array, "rows width"], queries: Float[Array, "queries width"], dtype: DTypeLike
) -> Float[Array, "rows queries"]:
    """rows @ queries.T, to be differentiated under a `vmap` over rows. It is then one `matmul`.

    Left to itself, XLA's CPU backend transposes the large result's gradient, in float32.
    """
    plain = functools.partial(dot, "kd,qd->kq", dtype=dtype)
    mapped = jax.custom_batching.custom_vmap(plain)

    @mapped.def_vmap
    def for_all(_: int, is_mapped: list[bool], rows: Array, queries: Array) -> tuple[Array, bool]:
        if not is_mapped[1]:
            return matmul(rows, queries.T, dtype), True
        return jax.vmap(plain, (0 if is_mapped[0] else None, 0))(rows, queries), True

    return mapped(rows, queries)


def byte_products(
    rows: Float[Array, "rows width"], queries: Int8[Array, "queries width"]
) -> Float[Array, "rows queries"]:
    """rows @ as_floats(queries).T, with each row rounded to bytes too."""
    steps = jnp.maximum(jnp.abs(rows).max(axis=1, keepdims=True), 1e-30) / 127
    rounded = (rows / steps).round().astype(jnp.int8)
    sums = jnp.einsum("qd,kd->qk", queries, rounded, preferred_element_type=jnp.int32)
    return sums.T * steps * _INT8_STEP


def matmul(
    x: Float[Array, "*rows inputs"], w: Float[Array, "inputs outputs"], dtype: DTypeLike
) -> Float[Array, "*rows outputs"]:
    """x @ w, whose two backward products use `dtype` operands too."""
    wide = jnp.promote_types(dtype, jnp.float32)
    rows = x.reshape(-1, x.shape[-1]).astype(wide)
    return _matmul(rows, w.astype(wide), jnp.dtype(dtype)).reshape(*x.shape[:-1], w.shape[1])


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def _matmul(x: Array, w: Array, dtype: jnp.dtype) -> Array:
    return dot("ri,io->ro", x, w, dtype)


def _forward(x: Array, w: Array, dtype: jnp.dtype) -> tuple[Array, tuple[Array, Array]]:
    x, w = x.astype(dtype), w.astype(dtype)
    return dot("ri,io->ro", x, w, dtype), (x, w)


def _backward(dtype: jnp.dtype, saved: tuple[Array, Array], g: Array) -> tuple[Array, Array]:
    x, w = saved
    # On a CPU, XLA's fast kernel takes no transposed left operand. The other one is half as fast
    # in bfloat16, and in float32 for large weights.
    worth_a_copy = on_cpu() and (dtype == jnp.bfloat16 or w.size >= 1 << 22)
    rows = _transposed_copy(x) if worth_a_copy else x.T
    return dot("ro,io->ri", g, w, dtype), dot("ir,ro->io", rows, g, dtype)


def _transposed_copy(x: Array) -> Array:
    """As integers, since XLA would fold a transpose of floats back into the product."""
    bits = jax.lax.bitcast_convert_type(x, f"uint{8 * x.dtype.itemsize}")
    return jax.lax.bitcast_convert_type(jax.lax.optimization_barrier(bits.T), x.dtype)


_matmul.defvjp(_forward, _backward)
