"""The arrays that a user's function closes over, which JAX may hold in float32 during a float64 call."""

import types
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.core import Tracer

from infogeo.numerics.precision import Precision


def _renewed(value: Any) -> Any:
    return value.view() if type(value) is np.ndarray else value


def call_afresh(function: Callable[..., Any], *arguments: Any) -> Any:
    """`function(*arguments)`, with a new view of each NumPy array that it names.

    JAX remembers by identity the dtype in which it first met an array, whatever a later call asks for.
    """
    wrapped = isinstance(function, jax.tree_util.Partial) and not (function.args or function.keywords)
    inner = function.func if wrapped else function  # pyright: ignore[reportFunctionMemberAccess]
    if not isinstance(inner, types.FunctionType):
        return function(*arguments)
    try:
        cells = [cell.cell_contents for cell in inner.__closure__ or ()]
    except ValueError:  # a variable that is not assigned yet
        return function(*arguments)
    named = {name: inner.__globals__[name] for name in inner.__code__.co_names if name in inner.__globals__}
    defaults = inner.__defaults__ or ()
    if not any(type(value) is np.ndarray for value in (*cells, *named.values(), *defaults)):
        return function(*arguments)
    closure = tuple(
        types.CellType(value.view()) if type(value) is np.ndarray else cell
        for cell, value in zip(inner.__closure__ or (), cells, strict=True)
    )
    scope = inner.__globals__ | {name: _renewed(value) for name, value in named.items()}
    copy = types.FunctionType(inner.__code__, scope, inner.__name__, tuple(map(_renewed, defaults)), closure)
    copy.__kwdefaults__ = inner.__kwdefaults__
    return copy(*arguments)


def _constants(closed: Any) -> Iterator[Any]:
    yield from getattr(closed, "consts", ())
    for equation in getattr(closed, "jaxpr", closed).eqns:
        yield from (variable.val for variable in equation.invars if hasattr(variable, "val"))
        for inner in jax.tree.leaves(list(equation.params.values())):
            if hasattr(inner, "eqns"):
                yield from _constants(inner)


def _looks_rounded(constant: Any) -> bool:
    """Whether a float32 constant uses nearly all its digits, as 0.1 does and 0.5 or a count does not."""
    if isinstance(constant, Tracer) or getattr(constant, "dtype", None) != np.float32:
        return False
    values = np.asarray(constant)
    values = values[np.isfinite(values)]
    return bool(np.any((np.frexp(values)[0] * 2**16 % 1 != 0) & (values % 1 != 0)))


def trace_checked(function: Callable[[Array], Any], shape: tuple[int, ...], name: str) -> tuple[int, ...]:
    """The shape of a user's `function` on an array of this shape. Warns if it holds rounded constants in float64.

    It is traced in the widest dtype, since a float32 trace would itself round those constants.
    """
    precision = Precision.of(np.zeros(1))
    with precision.scope():
        traced = jax.make_jaxpr(lambda value: function(value))(jax.ShapeDtypeStruct(shape, precision.dtype))
    if precision.dtype == np.float64 and any(map(_looks_rounded, _constants(traced))):
        warnings.warn(
            f"{name} holds a float32 constant, so its float64 results have only about 7 correct digits. Keep the "
            "constant as a NumPy float64 array, and use it as jnp.asarray(constant, argument.dtype).",
            stacklevel=2,
        )
    return traced.out_avals[0].shape
