"""Damped Newton on a manifold, whose steps may change the metric only by a bounded factor.

That bound keeps a search inside a domain whose edge is known only from the metric.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from infogeo.geometry.pointwise import poison
from infogeo.numerics.detached import detached
from infogeo.numerics.fixed_point import select
from infogeo.numerics.linalg import regular_inverse, solve

_TRUSTED_CHANGE = 1.4  # a logarithmic barrier lies at a change of 2
_MAX_TRIALS = 300

Objective = Callable[[Array], Array]


def metric_change(manifold: Any, p: Array, step: Array) -> tuple[Array, Array]:
    """The metric at p, and a bound on its relative change along `step`, to first order, in any direction."""
    metric, slope = jax.jvp(manifold._metric, (p,), (step,))
    change = regular_inverse(metric) @ slope
    square = change @ change
    return metric, jnp.abs(jnp.sum(square * square.T)) ** 0.25


class Proposal(NamedTuple):
    """A Newton step from a point. `value` is NaN outside the domain, and the rest if more damping is needed."""

    value: Array
    step: Array
    error: Array
    """The size of the step, relative to the scale of the problem."""
    change: Array
    """Its largest `metric_change`."""


class Descent(NamedTuple):
    point: Array
    last: Proposal
    share: Array
    """How much of the step to try next."""
    damping: Array
    trials: Array
    converged: Array


def damped_newton(
    propose: Callable[[Array, Array], Proposal],
    start: Array,
    trials: int,
    rough: Any = False,
    minimising: Any = True,
) -> Descent:
    """Follow `propose(point, damping)` until an undamped step is negligible, or with `rough` merely short."""
    zero, eps = jnp.zeros((), start.dtype), jnp.finfo(start.dtype).eps
    nothing = Proposal(zero + jnp.inf, jnp.zeros_like(start), zero + jnp.inf, zero + jnp.inf)

    def trial(old: Descent) -> Descent:
        point, last = old.point + old.share * old.last.step, old.last
        new = propose(point, old.damping)
        # A short step's gain is lost in the rounding of the value.
        untested = (last.error < eps**0.2) | (old.share == 0) | ~jnp.asarray(minimising)
        accepted = jnp.isfinite(new.value) & ((new.value <= last.value) | untested)
        solved, size = jnp.isfinite(new.error + new.change), jnp.maximum(new.error, new.change)
        at_rounding = (
            (new.error < eps**0.27) & (new.change < 0.1) & (size > jnp.maximum(last.error, last.change) / 2)
        )
        onward = Descent(
            point,
            select(solved, new, nothing._replace(value=new.value)),
            jnp.where(solved, jnp.minimum(1, _TRUSTED_CHANGE / new.change), 0),
            jnp.where(solved, jnp.where(old.damping > 0.004, old.damping / 3, 0), 5 * old.damping + 0.01),
            old.trials + 1,
            solved & (old.damping == 0) & ((size < jnp.where(rough, 0.1, eps**0.4)) | at_rounding),
        )
        # With no step left to shorten, the start itself is outside the domain.
        back = old._replace(share=old.share / 3, trials=jnp.where(old.share > 0, old.trials + 1, trials))
        return select(accepted, onward, back)

    begun = Descent(start, nothing, zero, zero, jnp.int32(0), jnp.asarray(False))
    end = jax.lax.while_loop(lambda state: ~state.converged & (state.trials < trials), trial, begun)
    return end._replace(point=end.point + jnp.where(end.converged, end.last.step, 0))


def descend(manifold: Any, objective: Objective, start: Array, scale: Array | None = None) -> Descent:
    """Search for a strict local minimum. Gains count against `scale`, by default the objective's own size."""
    eps = jnp.finfo(start.dtype).eps

    def propose(point: Array, damping: Array) -> Proposal:
        def slopes(x: Array) -> tuple[Array, tuple[Array, Array]]:
            value, gradient = jax.value_and_grad(objective)(x)
            return gradient, (value, gradient)

        hessian, (value, gradient) = jax.jacfwd(slopes, has_aux=True)(point)
        metric = manifold._metric(point)
        inverse = regular_inverse(metric)
        relative = inverse @ hessian
        stiffness = jnp.sqrt(jnp.abs(jnp.sum(relative * relative.T) + gradient @ inverse @ gradient))
        step = -solve(hessian + damping * stiffness * metric, gradient)
        size = jnp.abs(value) + eps * (1 + point**2 @ jnp.diagonal(metric)) if scale is None else scale
        value = jnp.where(manifold._contains(point), value, jnp.nan)
        return Proposal(
            value, step, jnp.sqrt(jnp.abs(gradient @ step) / size), metric_change(manifold, point, step)[1]
        )

    return damped_newton(propose, start, _MAX_TRIALS)


def as_minimum(objective: Objective, point: Array, found: Array) -> Array:
    """A minimum that was found without derivatives, with the implicit ones; NaN unless `found`."""

    def tangent_solve(product: Objective, right: Array) -> Array:
        return solve(jax.jacfwd(product)(point), right)

    return poison(jax.lax.custom_root(jax.grad(objective), point, lambda _, x: x, tangent_solve), found)


def minimize(manifold: Any, objective: Objective, starts: Array) -> Array:
    """The local minimum below the best of `starts`, with implicit derivatives, or NaN."""

    def search(starts: Array) -> tuple[Array, Array]:
        values = jax.lax.map(objective, starts) if len(starts) > 1 else jnp.zeros(1)
        usable = jax.vmap(manifold._contains)(starts) & ~jnp.isnan(values)
        end = descend(manifold, objective, starts[jnp.argmin(jnp.where(usable, values, jnp.inf))])
        return end.point, end.converged

    return as_minimum(objective, *detached(search, starts))
