"""`jit` with less overhead per call, and with no more effort spent on compiling than the work repays."""

import bisect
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
def _options(effort: int, one_core: bool = False) -> dict[str, Any]:
    """XLA's settings for an effort of 0, 1 or 2. At 2, its default, each tiny kernel takes 10 ms on a CPU."""
    if jax.default_backend() != "cpu":
        return {}
    options: dict[str, Any] = {"xla_cpu_prefer_vector_width": 512}
    if jax.__version_info__ < (0, 11):
        # Its fused reductions compute a large sum of log(x) + log(2x) wrongly, so only products are fused.
        options["xla_cpu_experimental_ynn_fusion_type"] = "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT"
        # Its older code generator takes half as long to compile, and up to thrice as long to run.
        options["xla_cpu_use_fusion_emitters"] = effort == 2
    if one_core:
        options["xla_disable_hlo_passes"] = "cpu-parallel-task-assigner"
    if effort < 2:
        options["xla_backend_optimization_level"] = effort
    if effort == 0:
        options["xla_cpu_parallel_codegen_split_count"] = 1
    return options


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


def compiled(
    function: Callable[..., Any], thresholds: tuple[int, int] = (0, 2**12), one_core: bool = False
) -> Callable[..., Any]:
    """`function`, compiled for its array arguments; all other leaves are static.

    The compiler's effort rises as the count of numbers in the arguments passes each of `thresholds`. With
    `one_core`, XLA does not split loops among the cores, which the caller's own threads already keep busy. A call
    marked `minor` is so small a part of its job that it gets the least effort.
    """

    def on_arrays(skeleton: _Skeleton, arrays: list[Any]) -> tuple[_Skeleton, list[Any]]:
        return _split(function(*skeleton.fill(arrays)))

    on_arrays.__name__ = function.__name__
    nested = jax.jit(on_arrays)  # only an outermost `jit` may have options
    outermost = functools.cache(lambda effort: jax.jit(on_arrays, compiler_options=_options(effort, one_core)))

    @functools.wraps(function)
    def call(*arguments: Any, minor: bool = False) -> Any:
        skeleton, arrays = _split(arguments)
        effort = 0 if minor else bisect.bisect(thresholds, sum(array.size for array in arrays))
        skeleton, arrays = (nested if is_tracing() else outermost(effort))(skeleton, arrays)
        return skeleton.fill(arrays)

    return call


def lightly_compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """`compiled`, for a function that repeats a pass over its arguments."""
    return compiled(function, (2**13, 2**18), one_core=True)


def briefly_compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """`compiled`, for a function that passes over its arguments once."""
    return compiled(function, (2**14, 2**18))


def barely_compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """`compiled`, for a small part of a larger job."""
    return compiled(function, (2**18, 2**22))
