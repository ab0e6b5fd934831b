"""Roots of smooth functions of one number."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array


def polish_root(residual: Callable[[Array], Array], start: Array, steps: int) -> Array:
    """The root of a nearly linear `residual`, by that many Newton steps, with implicit derivatives.

    Nothing tests for convergence: the caller's start and count must do for every input.
    """

    def find(function: Callable[[Array], Array], guess: Array) -> Array:
        def improve(_: Array, point: Array) -> Array:
            value, slope = jax.jvp(function, (point,), (jnp.ones_like(point),))
            return point - value / slope

        return jax.lax.fori_loop(0, steps, improve, guess)

    start = jax.lax.stop_gradient(start)
    return jax.lax.custom_root(residual, start, find, lambda slope, right: right / slope(jnp.ones_like(right)))
