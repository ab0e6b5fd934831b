"""An estimate of the rounding error in a JAX function, from how its result responds to each operation's."""

import itertools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from infogeo.numerics import logarithm, special
from infogeo.numerics.rewriting import bind, run_with

_CALLS = ("jit", "closed_call", "custom_vjp_call")
_EXACT_ON_INTEGERS = {"add", "add_any", "sub", "mul", "reduce_sum", "dot_general"}
_ROUNDED = _EXACT_ON_INTEGERS | {"div", "exp", "expm1", "log", "log1p", "logistic", "tanh", "sqrt", "pow"}
_ROUNDED |= {"custom_jvp_call"}  # one of infogeo's special functions, which counts as one operation


def least_accuracy(dtype: Any) -> float:
    """The relative error beyond which a result is withheld: 2·10⁻⁵ in float64, and 10⁻² in float32."""
    return float(jnp.finfo(dtype).eps) ** 0.3


def _is_special(call: Any) -> bool:
    return getattr(call, "jaxpr", call).debug_info.func_filename in (special.__file__, logarithm.__file__)


def rounding_error(function: Callable[[Array], Array], x: Array) -> Array:
    """The rough size of the rounding error in each entry of function(x). Loops and branches count as exact."""
    closed = jax.make_jaxpr(lambda x: function(x))(x)
    zero = jnp.zeros((), x.dtype)

    def jittered(jitter: Array) -> Array:
        counter = itertools.count()

        def scaled(name: str, result: Array) -> Array:
            """A rounded result times 1 + jitter · (a scrambled number near ±1)."""
            if name not in _ROUNDED or not jnp.issubdtype(result.dtype, jnp.floating):
                return result
            places = jnp.arange(result.size, dtype=result.dtype).reshape(result.shape)
            error = jax.lax.stop_gradient(result) * jnp.cos(1.7 * places + next(counter) ** 2 * 0.618)
            exact = (name in _EXACT_ON_INTEGERS) & (result == jnp.round(result))
            return result + jnp.where(exact, 0, error) * jitter.astype(result.dtype)

        def rule(equation: Any, inputs: list[Any]) -> Any:
            if equation.primitive.name == "custom_jvp_call" and not _is_special(equation.params["call_jaxpr"]):
                return run_with(rule, equation.params["call_jaxpr"], inputs, _CALLS)
            return jax.tree.map(lambda result: scaled(equation.primitive.name, result), bind(equation, inputs))

        return run_with(rule, closed, [x], _CALLS)[0]

    try:
        return jnp.abs(jax.jvp(jittered, (zero,), (zero + jnp.finfo(x.dtype).eps,))[1])
    except (NotImplementedError, ValueError):  # an operation with no derivative of its own, such as a callback
        return jnp.zeros_like(function(x))
