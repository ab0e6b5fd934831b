"""From a family's named parameters to θ, with their names, shapes and ranges checked."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from infogeo.geometry.pointwise import has_nan, map_items, poison
from infogeo.numerics.precision import as_array, evaluate


def _example_params(family: Any) -> dict[str, Array]:
    return family._params(jnp.asarray(family.example))


def parameter_shapes(family: Any) -> dict[str, tuple[int, ...]]:
    """The shape of each named parameter of one point."""
    return {name: array.shape for name, array in eqx.filter_eval_shape(_example_params, family).items()}


def shaped_params(
    params: dict[str, Any], shapes: dict[str, tuple[int, ...]], owner: str, exact: bool = False
) -> dict[str, Any]:
    """`params` as arrays that end in `shapes`, or with `exact` have them. Missing axes are repeated."""
    if set(params) != set(shapes):
        raise ValueError(f"{owner} has the parameters {sorted(shapes)}, but got {sorted(params)}.")
    arrays = {}
    for name, shape in shapes.items():
        array = as_array(params[name], name)
        shared = min(array.ndim, len(shape))
        if array.shape[array.ndim - shared :] != shape[len(shape) - shared :] or (exact and array.ndim > shared):
            raise ValueError(f"{name} must have shape {shape}, but has shape {array.shape}.")
        repeat = jnp.broadcast_to if isinstance(array, jax.Array) else np.broadcast_to
        arrays[name] = array if array.ndim >= len(shape) else repeat(array, shape)
    return arrays


def _natural_each(owner: tuple[Any, dict[str, int]], arrays: dict[str, Array]) -> Array:
    family, ranks = owner

    def checked(**params: Array) -> Array:
        theta = family._natural(**params)
        return poison(theta, family._contains(jax.lax.stop_gradient(theta)))

    return map_items(checked, arrays, ranks)


def natural(family: Any, params: dict[str, Any]) -> Any:
    shapes = parameter_shapes(family)
    arrays = shaped_params(params, shapes, family.name)
    theta = evaluate(_natural_each, (family, {name: len(shape) for name, shape in shapes.items()}), arrays)
    if has_nan(theta):
        index = np.argwhere(np.isnan(theta).any(-1))[0].tolist()
        place = f" at index {index}" if index else ""
        raise ValueError(f"The parameters{place} are out of range: {family._why_outside(family.example)}.")
    return theta
