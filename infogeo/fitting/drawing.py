"""Draws from a fitted model, in pieces of a fixed size, so that a new count does not recompile."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array
from jaxtyping import PyTree

from infogeo.fitting.threads import rows_in_pieces
from infogeo.models.model import Model
from infogeo.numerics.compiling import compiled
from infogeo.numerics.precision import Precision

_PIECES = (256, 4096)


@functools.partial(compiled, one_core=True)
def _piece(method: Callable[..., PyTree], model: Model, key: Array, state: PyTree, size: int, index: Any) -> PyTree:
    return method(model, jax.random.fold_in(key, index), state, size)


def draw_rows(method: Callable[..., PyTree], model: Model, key: Any, state: PyTree, count: int) -> PyTree:
    """`count` rows of `method(model, key, state, rows)`."""
    precision, size = Precision.of(state), _PIECES[count > 2 * _PIECES[0]]
    with precision.scope():
        model, state = precision.cast((model, state))

        def piece(index: Any) -> PyTree:
            return _piece(method, model, key, state, size, index)

        if precision.traced:
            pieces = jax.lax.map(piece, np.arange(max(1, -(-count // size)), dtype=np.int32))
            return jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:])[:count], pieces)
        return rows_in_pieces(lambda start: piece(np.int32(start // size)), count, size, precision)
