"""Draws from a fitted model, in pieces of a fixed size, so that a new count does not recompile."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import PyTree

from infogeo.fitting.threads import in_threads
from infogeo.models.model import Model
from infogeo.numerics.compiling import compiled
from infogeo.numerics.precision import Precision

_PIECES = (256, 4096)


@compiled
def _piece(method: Callable[..., PyTree], model: Model, key: Array, state: PyTree, size: int, index: Any) -> PyTree:
    return method(model, jax.random.fold_in(key, index), state, size)


def draw_rows(method: Callable[..., PyTree], model: Model, key: Any, state: PyTree, count: int) -> PyTree:
    """`count` rows of `method(model, key, state, rows)`."""
    precision, size = Precision.of(state), _PIECES[count > 2 * _PIECES[0]]
    indices = np.arange(max(1, -(-count // size)), dtype=np.int32)
    with precision.scope():
        model, state = precision.cast((model, state))

        def piece(index: Any) -> PyTree:
            return _piece(method, model, key, state, size, index)

        if precision.traced:
            pieces = jax.lax.map(piece, indices)
            return jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:])[:count], pieces)
        pieces = [piece(indices[0])] if len(indices) == 1 else in_threads(piece, indices, precision)
        join = np.concatenate if precision.to_numpy else jnp.concatenate
        return jax.tree.map(lambda *parts: join(parts)[:count], *pieces)
