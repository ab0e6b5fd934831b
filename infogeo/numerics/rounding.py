"""An estimate of the rounding error in a JAX function, from how its result responds to each operation's."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

_CALLS = {"jit", "pjit", "closed_call", "custom_jvp_call", "custom_vjp_call"}
_EXACT_ON_INTEGERS = {"add", "add_any", "sub", "mul", "reduce_sum", "dot_general"}
_ROUNDED = _EXACT_ON_INTEGERS | {"div", "exp", "expm1", "log", "log1p", "logistic", "tanh", "sqrt", "pow"}


def least_accuracy(dtype: Any) -> float:
    """The relative error beyond which a result is withheld: 2·10⁻⁵ in float64, and 10⁻² in float32."""
    return float(jnp.finfo(dtype).eps) ** 0.3


def _run(closed: Any, arguments: list[Any], jitter: Array, counter: Iterator[int]) -> list[Any]:
    """Evaluate a traced program, scaling each rounded result by 1 + jitter · (a scrambled number near ±1)."""
    program = getattr(closed, "jaxpr", closed)
    known = dict(
        zip((*program.constvars, *program.invars), (*getattr(closed, "consts", ()), *arguments), strict=True)
    )

    def read(variable: Any) -> Any:
        return variable.val if hasattr(variable, "val") else known[variable]

    for equation in program.eqns:
        name, inputs, params = equation.primitive.name, list(map(read, equation.invars)), equation.params
        if name in _CALLS:
            results = _run(params.get("jaxpr") or params["call_jaxpr"], inputs, jitter, counter)
        elif equation.primitive.multiple_results:
            results = equation.primitive.bind(*inputs, **params)
        else:
            result = equation.primitive.bind(*inputs, **params)
            if name in _ROUNDED and jnp.issubdtype(result.dtype, jnp.floating):
                places = jnp.arange(result.size, dtype=result.dtype).reshape(result.shape)
                pattern = jnp.cos(1.7 * places + next(counter) ** 2 * 0.618)
                exact = (name in _EXACT_ON_INTEGERS) & (result == jnp.round(result))
                result = result + jnp.where(exact, 0, jax.lax.stop_gradient(result) * pattern) * jitter.astype(
                    result.dtype
                )
            results = [result]
        known.update(zip(equation.outvars, results, strict=True))
    return list(map(read, program.outvars))


def rounding_error(function: Callable[[Array], Array], x: Array) -> Array:
    """The rough size of the rounding error in each entry of function(x). Loops and branches count as exact."""
    closed = jax.make_jaxpr(lambda x: function(x))(x)
    zero = jnp.zeros((), x.dtype)

    def jittered(jitter: Array) -> Array:
        return _run(closed, [x], jitter, itertools.count())[0]

    try:
        return jnp.abs(jax.jvp(jittered, (zero,), (zero + jnp.finfo(x.dtype).eps,))[1])
    except (NotImplementedError, ValueError):  # an operation with no derivative of its own, such as a callback
        return jnp.zeros_like(function(x))
