"""Whole numbers, as arguments and as observations."""

import numbers
from typing import Any

import jax.numpy as jnp
from jax import Array


def positive_count(value: Any, name: str, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be a whole number, not {value!r}.")
    if int(value) < least:
        raise ValueError(f"{name} must be at least {least}, but is {value}.")
    return int(value)


def is_count(x: Array, most: Any = jnp.inf) -> Array:
    """Whether every entry is one of 0, 1, …, `most`."""
    return jnp.all((x >= 0) & (x <= most) & (x == jnp.floor(x)))
