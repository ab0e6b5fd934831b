"""Checks of the numbers that define a family, and of observations that are counts."""

import numbers
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from infogeo.numerics.precision import as_leaf, is_traced


def positive_count(value: Any, name: str, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be a whole number, not {value!r}.")
    if int(value) < least:
        raise ValueError(f"{name} must be at least {least}, but is {value}.")
    return int(value)


def is_count(x: Array, most: Any = jnp.inf) -> Array:
    """Whether every entry is one of 0, 1, …, `most`."""
    return jnp.all((x >= 0) & (x <= most) & (x == jnp.floor(x)))


def known_numbers(value: Any, name: str, positive: bool = True, ranks: tuple[int, ...] = (0,)) -> Any:
    """A family's fixed parameter as an array leaf, checked unless it is traced."""
    array = as_leaf(value)
    if array.ndim not in ranks or array.size == 0:
        wanted = " or ".join(("one number", "a vector", "a matrix")[rank] for rank in ranks)
        raise ValueError(f"{name} must be {wanted}, but has shape {array.shape}.")
    if not is_traced(array) and not np.all(np.isfinite(array) & ((array > 0) | (not positive))):
        raise ValueError(f"{name} must be finite{' and positive' if positive else ''}, but is {value}.")
    return array
