"""Damped Newton for ∇f(x) = target with f convex, when the domain of f is unknown.

A finite value does not prove that a point is in the domain (`gammaln` is finite between its poles). So a step
is trusted only if the Hessian changes by a bounded factor along it, and the changes in f and ∇f are those of
a convex function with such a Hessian.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from infogeo.numerics.linalg import invert, solve
from infogeo.numerics.status import Status

_MAX_TRIALS = 600
_WARM_TRIALS = 60  # after so many, a start is no better than its fallback
_TRUSTED_CHANGE = 2.8  # the log of the factor, about 16, by which the Hessian may change in one step
_AIMED_CHANGE = 1.4
_SETTLED_CHANGE = 0.1  # below it Newton's method converges quadratically
_SHORT = 0.05  # steps shorter than this, in the Hessian's norm, are too short to test against rounding


class Root(NamedTuple):
    """A solver's answer. `value` is the solution if `status` is CONVERGED, and a point next to the limit if
    it is BOUNDARY; otherwise it means nothing."""

    value: Array
    status: Array

    @property
    def converged(self) -> Array:
        return self.status == Status.CONVERGED

    def usable(self) -> Array:
        """The solution or the point next to the limit, and NaN where there is neither."""
        return jnp.where(self.status <= Status.BOUNDARY, self.value, jnp.nan)


class Expansion(NamedTuple):
    """A convex function to second order around a point."""

    point: Array
    value: Array
    gradient: Array
    hessian: Array
    inverse: Array

    @classmethod
    def at(cls, function: Callable[[Array], Array], point: Array) -> "Expansion":
        def gradient(x: Array) -> tuple[Array, tuple[Array, Array]]:
            value, slope = jax.value_and_grad(function)(x)
            return slope, (value, slope)

        hessian, (value, slope) = jax.jacfwd(gradient, has_aux=True)(point)
        return cls(point, value, slope, hessian, invert(hessian).matrix)

    def change_to(self, end: "Expansion") -> Array:
        """A bound on the log of the factor by which the Hessian changes in any direction."""
        excess = jnp.sum((end.hessian - self.hessian) * (self.inverse - end.inverse))
        return 2 * jnp.arcsinh(jnp.sqrt(jnp.abs(excess)) / 2)

    def trusts(self, end: "Expansion") -> Array:
        """Whether `end` lies in the same convex piece of the function."""
        step = end.point - self.point
        curvatures = jnp.stack([step @ self.hessian @ step, step @ end.hessian @ step])
        gap = end.value - self.value - self.gradient @ step
        averages = jnp.stack([2 * gap, (end.gradient - self.gradient) @ step])
        sizes = jnp.abs(self.value) + jnp.abs(self.gradient) @ (jnp.abs(self.point) + jnp.abs(step))
        slack = 32 * jnp.finfo(step.dtype).eps * sizes + _SHORT**2
        between = (averages > curvatures.min() / 2 - slack) & (averages < 2 * curvatures.max() + slack)
        return between.all() & (self.change_to(end) < _TRUSTED_CHANGE)


class _Search(NamedTuple):
    here: Expansion
    direction: Array
    decrement: Array
    radius: Array
    trials: Array
    status: Array


def _search(
    function: Callable[[Array], Array], target: Array, starts: Array, contains: Callable[[Array], Array] | None
) -> _Search:
    start, fallback = starts
    eps = jnp.finfo(start.dtype).eps

    def trial(old: _Search) -> _Search:
        first = old.trials == 0
        size = jnp.minimum(1, old.radius / old.decrement)
        length = size * old.decrement
        end = Expansion.at(function, old.here.point + size * old.direction)
        residual = target - end.gradient
        direction = end.inverse @ residual
        decrement = jnp.sqrt(jnp.abs(residual @ direction))
        change = jnp.where(first, 0, old.here.change_to(end))

        # The slope may overshoot to half its first value, which keeps the step downhill.
        downhill = (residual @ old.direction > -(old.decrement**2) / 2) | (length < _SHORT)
        accepted = jnp.isfinite(end.value + decrement) & (first | (old.here.trusts(end) & downhill))
        if contains is not None:
            accepted &= contains(end.point)

        spread = target**2 @ jnp.diagonal(end.inverse) + end.point**2 @ jnp.diagonal(end.hessian)
        noise = 2 * eps * jnp.sqrt(spread) + eps**2
        settled = (change < _SETTLED_CHANGE) & ((size == 1) | first)
        at_rounding = settled & (length < _SHORT) & (decrement > old.decrement / 2)
        # The estimate of the noise may be a little low, which shows when the residual stops falling.
        at_rounding |= (decrement < 100 * noise) & (noise < _SHORT**2) & (decrement > 0.9 * old.decrement)
        ended = accepted & ((decrement <= noise) | (at_rounding & ~first))
        # On the way to a limit the residual vanishes while the Hessian goes on changing.
        limit = jnp.where(noise < _SHORT, Status.BOUNDARY, Status.INFEASIBLE)
        ending = jnp.where(settled, Status.CONVERGED, limit)
        stuck = ~accepted & (first | ~(length > eps**2) | jnp.all(end.point == old.here.point))
        status = jnp.where(ended, ending, jnp.where(stuck, Status.INFEASIBLE, Status.MAX_STEPS))

        growth = jnp.clip(_AIMED_CHANGE / change, 0.5, 8)
        radius = jnp.where(first, 0.5, length * growth)
        moved = _Search(end, direction, decrement, radius, old.trials + 1, status)
        kept = old._replace(radius=length / 3, trials=old.trials + 1, status=status)
        return jax.tree.map(lambda new, previous: jnp.where(accepted, new, previous).astype(new.dtype), moved, kept)

    # The first trial has length 0 and fills in the expansion, so that the Hessian is compiled once.
    zero, square = jnp.zeros((), start.dtype), jnp.zeros((len(start), len(start)), start.dtype)
    blank = Expansion(start, zero, jnp.zeros_like(start), square, square)
    begun = _Search(blank, jnp.zeros_like(start), zero + 1, zero, jnp.int32(0), jnp.asarray(int(Status.MAX_STEPS)))

    def advance(carry: tuple[_Search, Array]) -> tuple[_Search, Array]:
        search, may_retry = trial(carry[0]), carry[1]
        crawls = (search.status == Status.MAX_STEPS) & (search.trials == _WARM_TRIALS)
        retries = may_retry & ((search.status == Status.INFEASIBLE) | crawls)
        anew = begun._replace(here=blank._replace(point=fallback))
        return jax.tree.map(lambda a, b: jnp.where(retries, a, b), anew, search), may_retry & ~retries

    def goes_on(carry: tuple[_Search, Array]) -> Array:
        return (carry[0].status == Status.MAX_STEPS) & (carry[0].trials < _MAX_TRIALS)

    return jax.lax.while_loop(goes_on, advance, (begun, jnp.any(start != fallback)))[0]


def match_gradient(
    function: Callable[[Array], Array],
    target: Array,
    start: Array,
    contains: Callable[[Array], Array] | None = None,
    fallback: Array | None = None,
) -> Root:
    """The x at which the convex `function` has gradient `target`: the minimum of function(x) − target·x.

    `start` must be in the domain. A search that fails from there, as one from beside the boundary can, begins again
    from `fallback`. Derivatives of any order, in `target` and in whatever `function` closes over, are implicit.
    """

    def find(_: Callable[[Array], Array], guess: Array) -> tuple[Array, Array]:
        search = _search(function, target, jnp.stack([guess, guess if fallback is None else fallback]), contains)
        # The last Newton step is free, and doubles the digits.
        point = search.here.point + jnp.where(search.status == Status.CONVERGED, search.direction, 0)
        return point, search.status.astype(guess.dtype)  # an integer here breaks `grad` on jax 0.10

    def tangent_solve(hessian_product: Callable[[Array], Array], right: Array) -> Array:
        return solve(jax.jacfwd(hessian_product)(jax.lax.stop_gradient(start)), right)

    point, status = jax.lax.custom_root(
        lambda x: jax.grad(function)(x) - target, start, find, tangent_solve, has_aux=True
    )
    return Root(point, jax.lax.stop_gradient(status).astype(jnp.int32))
