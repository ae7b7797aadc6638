"""Products in floats of 16 bits, for processors that work those out twice as fast."""

from pathlib import Path

import jax
import jax.numpy as jnp

IS_FASTER = "avx512_bf16" in Path("/proc/cpuinfo").read_text()

Pair = tuple[jax.Array, jax.Array]


def dot(a: jax.Array, b: jax.Array) -> jax.Array:
    return jnp.dot(a, b, preferred_element_type="float32")


def turned(a: jax.Array, rows: int, columns: int) -> jax.Array:
    """XLA would fold a bare transposition into the product, and then widen both factors."""
    return jnp.pad(a.T, ((0, rows), (0, columns)))


def forward(x: jax.Array, w: jax.Array) -> tuple[jax.Array, Pair]:
    factors = x.astype("bfloat16"), w.astype("bfloat16")
    return dot(*factors), factors


def backward(factors: Pair, gradient: jax.Array) -> Pair:
    (x, w), g = factors, gradient.astype("bfloat16")
    is_narrow = x.shape[1] <= g.shape[1]
    for_w = dot(turned(x, 1, 0), g)[:-1] if is_narrow else dot(turned(g, 1, 0), x)[:-1].T
    return dot(g, turned(w, 0, 1))[:, :-1], for_w


product = jax.custom_vjp(lambda x, w: forward(x, w)[0])
product.defvjp(forward, backward)
