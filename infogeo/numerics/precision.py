"""The edge between a caller's numbers and compiled code: one conversion in, one out.

NumPy arrays and Python numbers are computed in float64 (float32 arrays in float32) inside a scope, and
come back as NumPy. JAX arrays and traced calls keep JAX's dtype. No global setting is ever changed.
"""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.core import Tracer
from jaxtyping import PyTree

from infogeo.numerics.compiling import compiled, is_tracing


def is_traced(value: Any) -> bool:
    return isinstance(value, Tracer)


def as_array(value: Any, name: str = "the input") -> Any:
    """An array of real numbers: a JAX array as it is, and anything else as NumPy float64 or float32."""
    if isinstance(value, jax.Array):
        return value
    if any(is_traced(leaf) for leaf in jax.tree.leaves(value)):
        return jnp.asarray(value)
    try:
        array = np.asarray(value)
        if array.dtype.kind in "cmM":
            raise TypeError(f"its dtype is {array.dtype}")
        return array if array.dtype == np.float32 else array.astype(np.float64, copy=False)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{name} must be a rectangular array of real numbers: {error}") from error


def require_resolved(low: int, high: int, name: str) -> None:
    """Refuse integers in this range if float64 would round them by a good part of it."""
    size = max(-low, high)
    if size > 2**53 and 0 < high - low < 2**12 * np.spacing(float(size)):
        raise ValueError(
            f"{name} holds integers from {low} to {high}, whose differences float64 would lose. Subtract an offset."
        )


def as_leaf(value: Any) -> Any:
    """A module's number as an array leaf, so that a new value does not recompile."""
    array = as_array(value)
    return array if is_traced(array) else np.array(array, np.float64)


def as_callable(function: Callable[..., Any]) -> Callable[..., Any]:
    """A function as a PyTree, so that a module that holds it can cross a plain `jax.jit`."""
    is_pytree = jax.tree.structure(function) != jax.tree.structure(0)
    return function if is_pytree else jax.tree_util.Partial(function)


def _is_key(array: Any) -> bool:
    is_legacy = array.dtype == np.uint32 and array.shape == (2,)
    return is_legacy or jnp.issubdtype(array.dtype, jax.dtypes.prng_key)


@dataclasses.dataclass(frozen=True)
class Precision:
    """The dtype of one call, and whether its results go back as NumPy."""

    dtype: np.dtype
    to_numpy: bool
    traced: bool

    @classmethod
    def of(cls, inputs: PyTree) -> "Precision":
        arrays = [leaf for leaf in jax.tree.leaves(inputs) if eqx.is_array(leaf) and not _is_key(leaf)]
        on_device = [leaf for leaf in arrays if isinstance(leaf, jax.Array)]
        floats = [leaf for leaf in on_device if jnp.issubdtype(leaf.dtype, jnp.floating)]
        # Scalars follow the arrays beside them, as in NumPy.
        deciding = [leaf for leaf in floats if not leaf.weak_type] or [a for a in arrays if a.ndim] or arrays
        single = bool(deciding) and all(leaf.dtype in (np.float32, jnp.bfloat16, np.float16) for leaf in deciding)
        traced = is_tracing()
        to_numpy = not (traced or on_device)
        widest = np.float64 if to_numpy else jax.dtypes.canonicalize_dtype(np.float64)
        return cls(np.dtype(np.float32 if single else widest), to_numpy, traced)

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        """JAX's settings for this call. They hold per thread, so a worker thread enters the scope too."""
        # Under a caller's transform the flag must stay as it is, or float64 leaks out.
        width = contextlib.nullcontext() if self.traced else jax.enable_x64(self.dtype == np.float64)
        with width, jax.default_matmul_precision("highest"):
            yield

    def cast(self, tree: PyTree) -> PyTree:
        """Every floating-point leaf in this dtype."""

        def convert(leaf: Any) -> Any:
            if not eqx.is_inexact_array(leaf):
                return leaf
            if self.traced or isinstance(leaf, jax.Array):
                return jnp.asarray(leaf, self.dtype)
            # A view is a new object: JAX remembers by identity the arrays that it once cut to float32.
            return np.asarray(leaf, self.dtype).view()

        return jax.tree.map(convert, tree)

    def release(self, tree: PyTree) -> PyTree:
        """Results as the caller gets them. A float64 JAX array must not outlive the scope."""
        if not self.to_numpy:
            return tree
        return jax.tree.map(lambda leaf: np.array(leaf)[()] if eqx.is_array(leaf) else leaf, tree)


@compiled
def _compiled(function: Callable[..., Any], *arguments: Any) -> Any:
    return function(*arguments)


def evaluate(function: Callable[..., Any], owner: PyTree, *inputs: PyTree) -> Any:
    """`function(owner, *inputs)`, compiled, in the precision that `inputs` call for.

    `function` keys the cache of compiled programs, so it must not be made anew for each call. Floating-point
    arrays in `owner` follow the dtype of `inputs`. Leaves that are not arrays are static.
    """
    precision = Precision.of(inputs)

    def floating(leaf: Any) -> Any:
        return leaf.astype(precision.dtype) if isinstance(leaf, jax.Array) and not _is_key(leaf) else leaf

    with precision.scope():
        arguments = precision.cast((owner, *jax.tree.map(floating, inputs)))
        return precision.release(_compiled(function, *arguments))
