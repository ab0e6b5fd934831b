"""Integrals of a positive function over a manifold of one to three dimensions.

The rule is the trapezoid on nested sinh-stretched axes, each recentred on the mass that it finds given the
axes before it. That follows ridges and funnels, and reaches polynomial tails. Mass beside a node that could not
be evaluated is reported, since it is how a divergent integral shows.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import logsumexp

from infogeo.numerics.linalg import cholesky, invert
from infogeo.priors.coordinates import FreeChart

MOST_DIMENSIONS = 3
_RULES = {1: (2049, 5.0), 2: (193, 5.0), 3: (65, 4.4)}  # nodes per axis, and where the axis ends
_OUTER_ROUNDS, _ROUNDS = 3, 8


class Nodes(NamedTuple):
    """A rule placed on an integrand. The arrays are flat."""

    points: Array
    log_weights: Array
    log_masses: Array
    """The weight times the integrand."""
    error: Array
    """The change in the log of the integral when every other node is dropped: a generous bound."""
    frontier: Array
    """The share of the mass, per unit of the stretched axis, where the nodes end."""

    @property
    def log_total(self) -> Array:
        return logsumexp(self.log_masses)

    @property
    def ends_in_time(self) -> Array:
        return self.frontier < (1e-4 if self.frontier.dtype == jnp.float64 else 3e-3)

    @property
    def resolved(self) -> Array:
        return self.error < 2e-3

    def formula(self, log_integrand: Callable[[Array], Array]) -> Array:
        """`log_total` again, for its derivatives. Nodes without mass are left out, as their slopes may be NaN."""
        counts = self.log_masses > self.log_total - 60
        points = jnp.where(counts[:, None], self.points, self.points[jnp.argmax(self.log_masses)])
        return logsumexp(jnp.where(counts, self.log_weights, -jnp.inf) + log_integrand(points))


def _axis(dim: int, dtype: jnp.dtype) -> tuple[Array, Array, float]:
    count, end = _RULES[dim]
    t, spacing = np.linspace(-end, end, count, retstep=True)
    stretched = t + 0.008 * t**5
    weights = spacing * np.cosh(stretched) * (1 + 0.04 * t**4)
    return jnp.asarray(np.sinh(stretched), dtype), jnp.asarray(np.log(weights), dtype), float(spacing)


def _zoom(offsets: Array, log_weights: Array, logs: Array) -> tuple[Array, Array]:
    """The peak and the width of a log-density along its last axis, in the units of `offsets`."""
    middle = jnp.clip(jnp.argmax(logs, -1), 1, len(offsets) - 2)
    a, b, c = (offsets[middle + step] for step in (-1, 0, 1))
    at_a, at_b, at_c = (jnp.take_along_axis(logs, middle[..., None] + step, -1)[..., 0] for step in (-1, 0, 1))
    rise, fall = (at_b - at_a) / (b - a), (at_c - at_b) / (c - b)
    curvature = 2 * (rise - fall) / (c - a)
    peaked = jnp.isfinite(curvature) & (curvature > 0)
    peak = jnp.where(peaked, jnp.clip((a + b) / 2 + rise / curvature, a, c), b)
    spread = jnp.sum(jax.nn.softmax(logs + log_weights) * jnp.abs(offsets - peak[..., None]), -1)
    width = jnp.fmin(jnp.where(peaked, curvature**-0.5, jnp.inf), 1.25 * spread + (c - a) / 4)
    found = jnp.isfinite(logs.max(-1))
    return jnp.where(found, peak, 0), jnp.where(found, width, 1)


def _beside(unknown: Array) -> Array:
    """Which nodes have an unknown neighbour, or none on one side."""
    padded = jnp.pad(unknown, 1, constant_values=True)
    inner = (slice(1, -1),) * unknown.ndim
    return jnp.stack([jnp.roll(padded, step, axis)[inner] for axis in range(unknown.ndim) for step in (1, -1)]).any(
        0
    )


def place_nodes(log_integrand: Callable[[Array], Array], chart: FreeChart, start: Array, precision: Array) -> Nodes:
    """Nodes for ∫ exp(log_integrand), which takes many points and is NaN where it is unknown.

    The mass is first sought around `start`, with that `precision` matrix.
    """
    dim, origin = len(start), chart.from_point(start)
    offsets, log_steps, spacing = _axis(dim, start.dtype)
    slopes = jax.jacfwd(chart.to_point)(origin)
    # The innermost axis moves the first coordinate alone.
    root = cholesky(invert(slopes.T @ precision @ slopes).matrix[::-1, ::-1])
    grid = (len(offsets),) * dim

    def spread(array: Array) -> Array:
        return jnp.broadcast_to(array.reshape(array.shape + (1,) * (dim - array.ndim)), grid)

    def survey(index: Array, carry: tuple) -> tuple:
        axes = carry[0]
        places = jnp.stack([spread(peak[..., None] + width[..., None] * offsets) for peak, width in axes], -1)
        free = origin + (places.reshape(-1, dim) @ root.T)[:, ::-1]
        points = jax.vmap(chart.to_point)(free)
        log_weights = jax.vmap(chart.log_jacobian)(free) + jnp.log(jnp.diagonal(root)).sum()
        found = (log_integrand(points) + log_weights).reshape(grid)
        unknown = ~(found < jnp.inf)
        logs = marginal = jnp.where(unknown, -jnp.inf, found)
        moved, steps = [], jnp.zeros_like(logs)
        for peak, width in reversed(axes):
            shift, stretch = _zoom(offsets, log_steps, marginal)
            # Moving an outer axis unsettles those within it, so the last rounds leave it still.
            moves = (index < _OUTER_ROUNDS) | (not moved)
            moved.insert(
                0, (jnp.where(moves, peak + width * shift, peak), jnp.where(moves, width * stretch, width))
            )
            own = jnp.log(width)[..., None] + log_steps
            marginal, steps = logsumexp(marginal + own, -1), steps + spread(own)
        return moved, points, log_weights + steps.ravel(), logs + steps, unknown

    axes = [(jnp.zeros(grid[:level], start.dtype), jnp.ones(grid[:level], start.dtype)) for level in range(dim)]
    blank = jnp.zeros(grid, start.dtype)
    carry = axes, jnp.zeros((blank.size, dim), start.dtype), blank.ravel(), blank, blank > 0
    _, points, log_weights, log_masses, unknown = jax.lax.fori_loop(0, _ROUNDS, survey, carry)
    total = logsumexp(log_masses)
    coarse = logsumexp(log_masses[(slice(None, None, 2),) * dim]) + dim * jnp.log(2.0)
    frontier = jnp.sum(jnp.where(_beside(unknown), jnp.exp(log_masses - total), 0)) / spacing
    error = jnp.abs(coarse - total).astype(start.dtype) + spacing * frontier
    return jax.lax.stop_gradient(Nodes(points, log_weights, log_masses.ravel(), error, frontier))
