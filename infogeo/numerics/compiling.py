"""`jit` with less overhead per call, and with no more effort spent on compiling than the work repays."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.extend.core import find_top_trace

_ARRAYS = (jax.Array, np.ndarray, np.generic)


def is_tracing() -> bool:
    """Whether a caller's `jit`, `vmap` or `grad` is in progress, so that nothing may raise on values."""
    return type(find_top_trace(())).__name__ != "EvalTrace"  # JAX does not export the class


@functools.cache
def _cpu_options(quick: bool) -> dict[str, Any]:
    """A fit is hundreds of tiny kernels, and XLA's CPU compiler spends about 10 ms on each by default."""
    if jax.default_backend() != "cpu":
        return {}
    # The older code generator takes half as long, but only jax 0.10 has it.
    options: dict[str, Any] = {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else {}
    return options | (
        {"xla_backend_optimization_level": 0, "xla_cpu_parallel_codegen_split_count": 1} if quick else {}
    )


@jax.tree_util.register_static
class _Skeleton(tuple):
    """A PyTree without its arrays: its structure, and its other leaves with their types."""

    def fill(self, arrays: list[Any]) -> Any:
        structure, others = self
        supply = iter(arrays)
        return structure.unflatten([next(supply) if other is None else other[1] for other in others])


def _split(tree: Any) -> tuple[_Skeleton, list[Any]]:
    leaves, structure = jax.tree.flatten(tree)
    others = tuple(None if isinstance(leaf, _ARRAYS) else (type(leaf), leaf) for leaf in leaves)
    return _Skeleton((structure, others)), [
        leaf for leaf, other in zip(leaves, others, strict=True) if other is None
    ]


def compiled(function: Callable[..., Any], quick_below: int = 0) -> Callable[..., Any]:
    """`function`, compiled for its array arguments; all other leaves are static.

    Arguments with fewer than `quick_below` numbers in all get unoptimised code, which compiles several times
    faster. That suits a function whose work is proportional to its input.
    """

    def on_arrays(skeleton: _Skeleton, arrays: list[Any]) -> tuple[_Skeleton, list[Any]]:
        return _split(function(*skeleton.fill(arrays)))

    on_arrays.__name__ = function.__name__
    nested = jax.jit(on_arrays)  # only an outermost `jit` may have options
    outermost = functools.cache(lambda quick: jax.jit(on_arrays, compiler_options=_cpu_options(quick)))

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        skeleton, arrays = _split(arguments)
        quick = quick_below > 0 and sum(array.size for array in arrays) < quick_below
        skeleton, arrays = (nested if is_tracing() else outermost(quick))(skeleton, arrays)
        return skeleton.fill(arrays)

    return call


def lightly_compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """`compiled`, for a function that repeats a pass over its arguments."""
    return compiled(function, quick_below=2**13)


def briefly_compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """`compiled`, for a function that runs once in a fit."""
    return compiled(function, quick_below=2**17)
