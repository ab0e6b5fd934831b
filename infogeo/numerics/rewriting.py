"""A user's JAX function, run with some of its operations replaced."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from infogeo.numerics.special import digamma

Rule = Callable[[Any, list[Any]], Any]


def bind(equation: Any, inputs: list[Any]) -> Any:
    """What an equation of a traced program gives as it stands."""
    return equation.primitive.bind(*inputs, **equation.primitive.get_bind_params(equation.params))


def run_with(rule: Rule, closed: Any, arguments: list[Any], inside: tuple[str, ...] = ("jit",)) -> list[Any]:
    """Evaluate a traced program by `rule(equation, inputs)`, also within the kinds of call that are `inside`."""
    program = getattr(closed, "jaxpr", closed)
    known = dict(
        zip((*program.constvars, *program.invars), (*getattr(closed, "consts", ()), *arguments), strict=True)
    )

    def read(variable: Any) -> Any:
        return variable.val if hasattr(variable, "val") else known[variable]

    for equation in program.eqns:
        inputs, params = list(map(read, equation.invars)), equation.params
        if equation.primitive.name in inside:
            results = run_with(rule, params.get("jaxpr") or params["call_jaxpr"], inputs, inside)
        else:
            results = rule(equation, inputs) if equation.primitive.multiple_results else [rule(equation, inputs)]
        known.update(zip(equation.outvars, results, strict=True))
    return list(map(read, program.outvars))


@jax.custom_jvp
def _gammaln(x: Array) -> Array:
    return jax.lax.lgamma(x)


@_gammaln.defjvp
def _gammaln_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    (x,), positive = primals, primals[0] > 0
    angle = math.pi * jnp.where(positive, 0.25, x - jnp.round(x))
    reflection = jnp.where(positive, 0, math.pi * jnp.cos(angle) / jnp.sin(angle))
    return _gammaln(x), (digamma(jnp.where(positive, x, 1 - x)) - reflection) * tangents[0]


def with_fast_gammaln(function: Callable[[Array], Array], x: Array) -> Array:
    """`function(x)`, with `special.polygamma` for the derivatives of its `gammaln`, since JAX's are slow."""

    def rule(equation: Any, inputs: list[Any]) -> Any:
        return _gammaln(*inputs) if equation.primitive.name == "lgamma" else bind(equation, inputs)

    return run_with(rule, jax.make_jaxpr(lambda x: function(x))(x), [x])[0]
