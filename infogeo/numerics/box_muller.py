"""Normal draws by Box and Muller's method, which vectorises on a CPU, unlike JAX's inverse error function."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from infogeo.numerics.logarithm import log
from infogeo.numerics.special import sin_pi


def standard_normal(key: Array, shape: tuple[int, ...], dtype: Any) -> Array:
    count = math.prod(shape)
    mass, turn = jax.random.uniform(key, (2, -(-count // 2)), dtype)
    # Half the angle lies within the range of `sin_pi`.
    radius, sine, cosine = jnp.sqrt(-2 * log(1 - mass)), sin_pi(turn - 0.5), sin_pi(0.5 - jnp.abs(turn - 0.5))
    pairs = jnp.concatenate([radius * 2 * sine * cosine, radius * (cosine - sine) * (cosine + sine)])
    return pairs[:count].reshape(shape)
