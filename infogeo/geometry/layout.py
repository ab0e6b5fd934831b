"""Parameters that a user keeps as a PyTree, and the flat vector that a point is."""

import math
import numbers
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import PyTree

from infogeo.numerics.constants import call_afresh
from infogeo.numerics.module import Module
from infogeo.numerics.precision import as_leaf, is_traced


def _is_array(value: Any) -> bool:
    """Whether this is one array, which a list of numbers or of such lists is too."""
    if type(value) in (list, tuple):
        return all(type(item) is list and _is_array(item) or _is_number(item) for item in value)
    return _is_number(value) or hasattr(value, "__array__") or is_traced(value)


def _is_number(value: Any) -> bool:
    return isinstance(value, numbers.Number) or getattr(value, "shape", None) == ()


class Layout(Module):
    """Where each array of a PyTree lies in the flat vector: in JAX's order of leaves, so a dict's by sorted key."""

    structure: Any = eqx.field(static=True)
    names: tuple[str, ...] = eqx.field(static=True)
    shapes: tuple[tuple[int, ...], ...] = eqx.field(static=True)

    @classmethod
    def of(cls, example: PyTree) -> "tuple[Layout | None, Any]":
        """The layout of an example, or None if it is a plain array, and the example as one array."""
        paths, structure = jax.tree.flatten_with_path(example, is_leaf=_is_array)
        if not paths or not paths[0][0]:
            return None, as_leaf(example)
        arrays = [as_leaf(leaf) for _, leaf in paths]
        names = (jax.tree_util.keystr(path, simple=True, separator="_") for path, _ in paths)
        names = tuple(name if name.isidentifier() else f"theta_{name}" for name in names)
        flat = (jnp if any(map(is_traced, arrays)) else np).concatenate([array.ravel() for array in arrays])
        return cls(structure, names, tuple(array.shape for array in arrays)), flat

    def named(self, theta: Array) -> dict[str, Array]:
        pieces = jnp.split(theta, np.cumsum([math.prod(shape) for shape in self.shapes])[:-1])
        return {
            name: part.reshape(shape) for name, part, shape in zip(self.names, pieces, self.shapes, strict=True)
        }

    def unnamed(self, params: dict[str, Array]) -> Array:
        return jnp.concatenate([params[name].ravel() for name in self.names])

    def unflatten(self, theta: Array) -> PyTree:
        return self.structure.unflatten(self.named(theta).values())

    def flatten(self, tree: PyTree) -> Array:
        """A tree shaped like the example as a vector. One array is taken as flat already."""
        if isinstance(tree, jax.Array):
            return tree
        return jnp.concatenate([jnp.ravel(jnp.asarray(leaf)) for leaf in self.structure.flatten_up_to(tree)])


def call_at(function: Callable[..., Any], layout: Layout | None, theta: Array, *before: Any) -> Any:
    """A user's `function(*before, θ)`, with θ in the form that it was written for."""
    return call_afresh(function, *before, theta if layout is None else layout.unflatten(theta))
