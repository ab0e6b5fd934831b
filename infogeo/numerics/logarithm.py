"""Float64 logarithms that vectorise on a CPU, where XLA's own call the C library for one number at a time."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

_ROOT_HALF = int(np.float64(math.sqrt(0.5)).view(np.int64))
_LN2_HIGH = 0.693145751953125  # 16 bits, so that its product with any exponent is exact
_LN2_LOW = 1.4286068203094173e-06


@jax.jit
def _by_series(x: Array, less_one: Array) -> Array:
    """log x, given x − 1 to all its digits."""
    # x = 2ᵉ(1 + f) with 1 + f within a factor √2 of 1, and log(1 + f) = 2 artanh(s) at s = f / (2 + f).
    bits = jax.lax.bitcast_convert_type(x, jnp.int64)
    exponent = (bits - _ROOT_HALF) >> 52
    f = jnp.where(exponent == 0, less_one, jax.lax.bitcast_convert_type(bits - (exponent << 52), jnp.float64) - 1)
    s, power = f / (2 + f), exponent.astype(jnp.int32).astype(x.dtype)
    square, series = s * s, 2 / 21
    for odd in range(19, 1, -2):
        series = series * square + 2 / odd
    value = power * _LN2_HIGH + (f - (s * (f - square * series) - power * _LN2_LOW))
    return jnp.where((x > 0) & (x < jnp.inf), value, jnp.where(x == 0, -jnp.inf, jnp.where(x > 0, x, jnp.nan)))


def _is_slow(x: Array) -> bool:
    return jnp.result_type(x) == jnp.float64 and jax.default_backend() == "cpu"


@jax.custom_jvp
def log(x: Array) -> Array:
    """`jnp.log`, to within one unit in the last place."""
    return _by_series(x, x - 1) if _is_slow(x) else jnp.log(x)


@jax.custom_jvp
def log1p(x: Array) -> Array:
    """`jnp.log1p`, to within three units in the last place."""
    return _by_series(1 + x, x) if _is_slow(x) else jnp.log1p(x)


log.defjvps(lambda tangent, _, x: tangent / x)
log1p.defjvps(lambda tangent, _, x: tangent / (1 + x))
