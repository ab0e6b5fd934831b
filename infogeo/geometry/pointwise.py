"""Turn a method written for one point into a public one that broadcasts, compiles and checks its input."""

import enum
import functools
import inspect
import itertools
import math
import warnings
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import PyTree

from infogeo.numerics.precision import as_array, evaluate, is_traced, is_tracing
from infogeo.numerics.status import FitWarning


class Kind(enum.Enum):
    """What an argument of a public method is."""

    POINT = "shape (..., dim), and in the domain"
    BASE = "a POINT at which the result is read off the metric, which must have kept its digits there"
    VECTOR = "shape (..., dim)"
    SCALAR = "shape (...)"
    DELTA = "a number; 0, ½ and 1 arrive as Python floats, to pick a closed form"


POINT, BASE, VECTOR, SCALAR, DELTA = Kind

LOST = (
    "rounding has left the second derivative of psi with too few digits. The softplus and log_sum_exp of "
    "infogeo.numerics.special keep theirs"
)


def as_delta(delta: Any) -> Any:
    """A concrete 0, ½ or 1 as a Python float, which is static, and any other δ as an array."""
    array = as_array(delta, "delta")
    if array.ndim:
        raise ValueError(f"delta must be one number, but has shape {array.shape}.")
    if is_traced(array):
        return array
    if not np.isfinite(array):
        raise ValueError(f"delta must be finite, but is {delta}.")
    return float(array) if float(array) in (0, 0.5, 1) else np.asarray(array)


def as_vectors(value: Any, dim: int, name: str) -> Any:
    """`value` as an array of shape (..., dim). In one dimension a bare number will do."""
    array = as_array(value, name)
    array = array[None] if array.ndim == 0 and dim == 1 else array
    if array.ndim == 0 or array.shape[-1] != dim:
        raise ValueError(f"{name} must have shape (..., {dim}), but has shape {array.shape}.")
    return array


def batch_shape(arrays: dict[str, Any], ranks: dict[str, int]) -> tuple[int, ...]:
    """The shape to which the leading axes broadcast, given the rank of one item of each array."""
    leading = {name: array.shape[: array.ndim - ranks[name]] for name, array in arrays.items()}
    try:
        return np.broadcast_shapes(*leading.values())
    except ValueError:
        raise ValueError(f"The leading axes do not broadcast: {leading}.") from None


def map_items(function: Callable[..., PyTree], arrays: dict[str, Array], ranks: dict[str, int]) -> PyTree:
    """`function(**items)` over the broadcast leading axes. Work on an array is not repeated where it broadcasts."""
    batch = batch_shape(arrays, ranks)

    def varying(axis: int) -> list[str]:
        back = len(batch) - axis
        sizes = {name: array.shape[: array.ndim - ranks[name]] for name, array in arrays.items()}
        return [name for name, own in sizes.items() if len(own) >= back and own[-back] == batch[axis]]

    # Neighbouring axes along which the same arrays vary share one map.
    runs = itertools.groupby(range(len(batch)), varying)
    maps = [(names, math.prod(batch[axis] for axis in axes)) for names, axes in runs]
    items = {
        name: array.reshape(
            tuple(size for names, size in maps if name in names) + array.shape[array.ndim - ranks[name] :]
        )
        for name, array in arrays.items()
    }

    def mapped(level: int, items: dict[str, Array]) -> PyTree:
        if level == len(maps):
            return function(**items)
        return jax.vmap(lambda own: mapped(level + 1, items | own))({name: items[name] for name in maps[level][0]})

    if not batch:
        return function(**arrays)
    return jax.tree.map(lambda result: result.reshape(batch + result.shape[len(maps) :]), mapped(0, items))


def map_points(function: Callable[..., PyTree], *points: Array) -> PyTree:
    """`map_items` for arguments that are all vectors."""
    arrays = {str(index): array for index, array in enumerate(points)}
    return map_items(lambda **items: function(*(items[name] for name in arrays)), arrays, dict.fromkeys(arrays, 1))


def poison(tree: PyTree, valid: Array) -> PyTree:
    """NaN where `valid`, which spans the leading axes, is false: in the values and in their derivatives."""

    def mask(leaf: Array) -> Array:
        factor = jnp.where(valid, 1, jnp.nan).astype(leaf.dtype)
        return leaf * factor.reshape(factor.shape + (1,) * (leaf.ndim - factor.ndim))

    return jax.tree.map(lambda leaf: mask(leaf) if eqx.is_inexact_array(leaf) else leaf, tree)


def has_nan(tree: PyTree) -> bool:
    """Whether an eager result holds a NaN. Always false while tracing."""
    leaves = [] if is_tracing() else jax.tree.leaves(tree)
    return any(np.isnan(np.asarray(leaf)).any() for leaf in leaves if eqx.is_inexact_array(leaf))


def report_failure(manifold: Any, result: PyTree, arrays: dict[str, Any], failure: str) -> None:
    """Account for the NaN in an eager result: raise if the input is at fault, and otherwise warn."""
    for name, array in arrays.items():
        if not np.isfinite(array).all():
            raise ValueError(f"{name} must be finite.")
    manifold._require_regular()
    first = np.argwhere(np.isnan(np.atleast_1d(jax.tree.leaves(result)[0])))[:1].tolist()
    warnings.warn(f"The result is NaN, first at index {sum(first, [])}: {failure}.", FitWarning, stacklevel=4)


def pointwise(
    *, batched: bool = False, failure: str | None = None, **kinds: Kind
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Make a public method of a manifold out of one written for single points.

    The arguments named in `kinds` are converted and broadcast; the others pass as they are. The result is NaN
    wherever a `POINT` is outside the domain, and an eager call raises the manifold's own account of why.
    With `batched`, the method gets whole arrays and broadcasts them itself. `failure` says what a NaN at
    valid points means, and an eager call warns of it.
    """
    ranks = {name: int(kind is not SCALAR) for name, kind in kinds.items() if kind is not DELTA}
    points = [name for name, kind in kinds.items() if kind in (POINT, BASE)]
    bases = [name for name, kind in kinds.items() if kind is BASE]

    def decorate(method: Callable[..., Any]) -> Callable[..., Any]:
        signature = inspect.signature(method)

        def compute(owner: tuple[Any, dict[str, Any]], arrays: dict[str, Array]) -> PyTree:
            manifold, options = owner
            apply = functools.partial(method, manifold, **options)
            result = apply(**arrays) if batched else map_items(apply, arrays, ranks)
            valid = jnp.ones(batch_shape(arrays, ranks), bool)
            for name in points:
                valid &= manifold._contains_each(arrays[name])
            for name in bases if manifold._has_given_psi else ():
                valid &= manifold._keeps_digits(arrays[name])
            return poison(result, valid) if points else result

        @functools.wraps(method)
        def public(*args: Any, **kwargs: Any) -> Any:
            bound = signature.bind(*args, **kwargs)
            bound.apply_defaults()
            options = dict(bound.arguments)
            manifold = options.pop("self")
            options |= {name: as_delta(options[name]) for name, kind in kinds.items() if kind is DELTA}
            arrays = {
                name: as_vectors(options.pop(name), manifold.dim, name)
                if rank
                else as_array(options.pop(name), name)
                for name, rank in ranks.items()
            }
            result = evaluate(compute, (manifold, options), arrays)
            if (points or failure) and has_nan(result):
                for name in points:
                    manifold._require_inside(arrays[name], name)
                lost = manifold._has_given_psi and not all(
                    evaluate(type(manifold)._keeps_digits, manifold, arrays[name]).all() for name in bases
                )
                if cause := LOST if lost else failure:
                    report_failure(manifold, result, arrays, cause)
            return result

        return public

    return decorate
