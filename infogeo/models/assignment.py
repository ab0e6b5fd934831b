"""Matching a start's parts to those of a prior's reference."""

import jax.numpy as jnp
from jax import Array


def cheapest_assignment(costs: Array) -> Array:
    """For each row, its column in the cheapest matching."""
    from optax.assignment import hungarian_algorithm  # slow to import, and seldom needed

    rows, columns = hungarian_algorithm(jnp.nan_to_num(costs, posinf=1e30))
    return columns[jnp.argsort(rows)]
