"""Running a search with no derivatives, and attaching them afterwards."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array


def detached(function: Callable[..., Any], *arrays: Any) -> Any:
    """`function(*arrays)` as a constant, also with respect to whatever `function` closes over.

    Under `vmap` the problems run in turn, so each stops when it is solved, and LAPACK is never batched.
    """
    numbers, rest = eqx.partition((eqx.filter_closure_convert(function, *arrays), arrays), eqx.is_array)

    @jax.custom_batching.sequential_vmap
    def call(numbers: Any) -> Any:
        closed, arguments = eqx.combine(numbers, rest)
        return closed(*arguments)

    return call(jax.lax.stop_gradient(numbers))


@jax.custom_jvp
def differentiated_as(value: Array, formula: Array) -> Array:
    """`value`, with the derivatives of `formula`. Unless they are asked for, the formula is never computed."""
    return value


@differentiated_as.defjvp
def _differentiated_as_jvp(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    return differentiated_as(*primals), tangents[1] * jnp.where(jnp.isnan(primals[0]), jnp.nan, 1)
