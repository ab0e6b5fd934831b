"""Symmetric matrices held as their lower triangles, in `tril_indices` order."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array


def pick(array: Array, places: Any) -> Array:
    """`array[places]`, which would trace several more operations, to wrap negative places around."""
    return jnp.take(array, places.astype(np.int32), 0, mode="clip")


def triangle(matrix: Array) -> Array:
    return pick(matrix.reshape(-1), np.flatnonzero(np.tri(len(matrix))))


def places_in_triangle(size: int) -> np.ndarray:
    """Where each entry of a symmetric matrix is in its triangle."""
    earlier, later = np.sort(np.indices((size, size), np.int32), 0)
    return later * (later + 1) // 2 + earlier
