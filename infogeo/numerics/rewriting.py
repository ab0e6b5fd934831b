"""A user's JAX function, run with some of its operations replaced."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from infogeo.numerics.logarithm import log, log1p
from infogeo.numerics.special import log_abs_gamma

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


_FASTER = {"lgamma": log_abs_gamma, "log": log, "log1p": log1p}


def with_fast_functions(function: Callable[[Array], Array], x: Array) -> Array:
    """`function(x)`, with its `gammaln` and logarithms replaced by ones that vectorise, as their derivatives do."""

    def rule(equation: Any, inputs: list[Any]) -> Any:
        faster = _FASTER.get(equation.primitive.name)
        return faster(*inputs) if faster and jnp.isrealobj(inputs[0]) else bind(equation, inputs)

    return run_with(rule, jax.make_jaxpr(lambda x: function(x))(x), [x])[0]
