"""Minimising a divergence over a curved submanifold of a dually flat space.

This file supplies the step, Newton's where that is sound and Fisher scoring's elsewhere. The search around it is
`fixed_point`'s.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from infogeo.geometry.embedded import Embedded
from infogeo.numerics import fixed_point
from infogeo.numerics.detached import detached
from infogeo.numerics.fixed_point import Evaluation, Search
from infogeo.numerics.linalg import invert
from infogeo.numerics.module import Module
from infogeo.numerics.newton import Expansion, Root
from infogeo.numerics.status import Status

Loss = Callable[[Array], Array]
"""A function of the coordinates, on the scale of one observation's divergence."""

_SAFE_LENGTH = 0.5  # a step this short in the Fisher metric is always tried
_RUNGS = 16
_FLAT = 1e5  # a loss whose curvature is this many times below the metric does not pin its minimum down
_START_LENGTHS = (0, 1, -1, 2.5, -2.5, 6, -6)
_MAX_STEPS = 500


class Coordinates(Module):
    """A submanifold's own coordinates, as the chart of a search."""

    manifold: Embedded
    noise: Any = 0.0
    """Rounding in the objective beyond that of the submanifold's point."""

    def difference(self, base: Array, params: Array) -> Array:
        return params - base

    def displace(self, base: Array, tangent: Array) -> Array:
        return base + tangent

    def lower(self, base: Array, tangent: Array) -> Array:
        return self.manifold._metric_product(base, tangent)

    def rounding(self, params: Array) -> Array:
        return self.manifold.ambient._rounding_at(self.manifold._embed(params)) + self.noise


def reach(manifold: Embedded, u: Array, step: Array, length: Array) -> Array:
    """The share of a step, of this Fisher length, that crosses no gap in the domain and no pole of θ."""
    family = manifold.ambient

    def connected(near: Array, far: Array) -> Array:
        def along(t: Array) -> Expansion:
            return Expansion.at(lambda t: family._psi(near + t[0] * (far - near)), t)

        both = jax.vmap(along)(jnp.array([[0], [1]], u.dtype))
        start, end = (jax.tree.map(lambda leaf, side=side: leaf[side], both) for side in (0, 1))
        return start.trusts(end) & family._admits(far)

    def climb() -> Array:
        shares = (_SAFE_LENGTH / length) ** jnp.linspace(1, 0, _RUNGS + 1, dtype=u.dtype)
        points = jax.vmap(lambda share: manifold._embed(u + share * step))(shares)
        return shares[jnp.cumprod(jax.vmap(connected)(points[:-1], points[1:])).sum()]

    return jax.lax.cond(length > _SAFE_LENGTH, climb, lambda: jnp.ones_like(length))


def step_from(manifold: Embedded, loss: Loss, u: Array, noise: Any = 0.0) -> Evaluation:
    """One step downhill. Its derivative is right where it is zero, which is all that implicit gradients need."""

    def plan(u: Array) -> tuple[Array, Array, Array]:
        here, metric = Expansion.at(loss, u), manifold._metric(u)
        inverse = invert(metric)
        inside = manifold.ambient._contains(manifold._embed(u)) & jnp.isfinite(inverse.log_det + here.value)
        matrices = jnp.stack([here.inverse, inverse.matrix])
        steps = -matrices @ here.gradient
        lengths = jnp.sqrt(jnp.abs(jnp.sum(steps @ metric * steps, 1)))
        losses, volumes = jax.vmap(lambda end: (loss(end), manifold._log_volume(end)))(u + steps)

        pinned = jnp.sum(here.inverse * metric) < _FLAT
        improves = losses[0] <= here.value + 16 * Coordinates(manifold, noise).rounding(u)
        choice = jnp.where(pinned & (improves | (lengths[0] < lengths[1])), 0, 1)
        # On the way to a limit the steps vanish while the metric goes on changing.
        settled = jnp.abs(volumes[choice] - inverse.log_det / 2) < 0.02
        verdict = jnp.where(settled, jnp.where(pinned, Status.CONVERGED, Status.UNIDENTIFIED), Status.BOUNDARY)
        return (
            reach(manifold, u, steps[choice], lengths[choice]) * matrices[choice],
            jnp.where(inside, here.value, jnp.nan),
            jnp.where(inside, verdict, Status.INFEASIBLE).astype(jnp.int32),
        )

    matrix, value, verdict = detached(plan, u)
    return Evaluation(-value, u - matrix @ jax.grad(loss)(u), verdict, value)


def search_from(
    chart: Any, start: Any, evaluate: Callable[[Any], Evaluation], tol: Any, max_steps: Any, accelerate: Any
) -> Search:
    """The finished search for a fixed point of a map that needs no pass over data."""
    return jax.lax.while_loop(
        lambda search: search.running(tol, max_steps),
        lambda search: fixed_point.advance(chart, search, evaluate(search.trial), accelerate),
        fixed_point.begin(chart, start),
    )


def scattered(manifold: Embedded, directions: Array, lengths: Array) -> Array:
    """Points about these Fisher lengths from the example, in its connected piece."""
    example = jnp.asarray(manifold.example, directions.dtype)
    metric = manifold._metric(example)

    def towards(direction: Array, length: Array) -> Array:
        direction /= jnp.sqrt(jnp.diagonal(metric))
        step = length * direction / jnp.sqrt(direction @ metric @ direction)
        return example + reach(manifold, example, step, jnp.abs(length)) * step

    return jax.lax.map(lambda pair: towards(*pair), (directions, lengths))


def lowest(manifold: Embedded, loss: Loss, start: Array | None, noise: Array) -> Root:
    """The minimum downhill of `start`, or else the best found around the example. It has no derivatives."""
    chart, eps = Coordinates(manifold, noise), jnp.finfo(noise.dtype).eps
    tol = float(eps) ** 0.6

    def run(start: Array) -> tuple[Array, Array, Array]:
        search = search_from(chart, start, lambda u: step_from(manifold, loss, u, noise), tol, _MAX_STEPS, True)
        status = search.status(tol)
        return jnp.where(status == Status.CONVERGED, search.found.image, search.point), status, search.found.score

    def best_of_several() -> tuple[Array, Array]:
        pairs = (np.arange(len(_START_LENGTHS)) + 1) // 2
        directions = jnp.asarray(np.cos(2.4 * np.outer(pairs, np.arange(manifold.dim))), noise.dtype)
        starts = scattered(manifold, directions, jnp.asarray(_START_LENGTHS, noise.dtype))
        points, statuses, losses = jax.lax.map(run, starts)
        # Of equally good answers the earliest regular one wins, so symmetric coordinates stay near the example.
        least = jnp.nanmin(losses)
        tied = losses <= least + tol * (1 + jnp.abs(least)) + 16 * noise
        best = jnp.argmax(tied * (jnp.where(statuses <= Status.BOUNDARY, 2, 1) + (statuses == Status.BOUNDARY)))
        return points[best], statuses[best]

    return Root(*(detached(best_of_several) if start is None else detached(lambda u: run(u)[:2], start)))


def descend(manifold: Embedded, loss: Loss, start: Array | None, noise: Array) -> Root:
    """`lowest`, with implicit derivatives in whatever `loss` closes over."""
    point, status = lowest(manifold, loss, start, noise)
    inverse = jax.lax.stop_gradient(invert(manifold._metric(point)).matrix)
    moving = fixed_point.attach_gradient(Coordinates(manifold), point, lambda u: u - inverse @ jax.grad(loss)(u))
    return Root(moving, status)
