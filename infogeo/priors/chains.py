"""Draws and a normaliser for a prior with no closed form, from many independent Metropolis chains."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from infogeo.numerics.fixed_point import select
from infogeo.numerics.linalg import cholesky, invert
from infogeo.priors.coordinates import FreeChart

MOST_DIMENSIONS = 64
CHAINS = 2048
_PROPOSALS = 16 * CHAINS
_ACCEPTANCE = 0.3
_SCOUTS, _ROUNDS, _COUNTED_ROUNDS = 512, 20, 4
_LEAST_DECAY = 0.06  # of the log-mass, per unit of remoteness


class _State(NamedTuple):
    points: Array
    metrics: Array
    roots: Array
    """Of the inverse metrics."""
    log_densities: Array
    log_volumes: Array


def _state(prior: Any, points: Array, allows: Callable[[Array], Array] | None) -> _State:
    metrics = jax.vmap(prior.family._metric)(points)
    inverses, logs = jax.vmap(invert)(metrics), prior._integrand(points)
    logs = logs if allows is None else jnp.where(allows(points), logs, jnp.nan)
    return _State(points, metrics, jax.vmap(cholesky)(inverses.matrix), logs, inverses.log_det / 2)


def walk(
    prior: Any,
    key: Array,
    points: Array,
    scale: Array,
    steps: Any,
    adapts: Any = False,
    allows: Callable[[Array], Array] | None = None,
) -> tuple[Array, Array]:
    """The points after a random walk whose steps have length `scale` in the metric, and the scale as adapted.

    `allows` confines it to a far region. Such steps are too short there, so they take turns with dilations
    about the anchor, of all coordinates and of one.
    """

    def step(index: Array, carry: tuple[_State, Array]) -> tuple[_State, Array]:
        here, scale = carry
        keys = jax.random.split(jax.random.fold_in(key, index), 2)
        noise, uniform = (
            jax.random.normal(keys[0], points.shape, scale.dtype),
            jax.random.uniform(keys[1], (2, len(points)), scale.dtype),
        )
        way = jnp.einsum("nij,nj->ni", here.roots, noise)
        # Lengths vary, for the tails.
        move = scale * jnp.exp(2 * uniform[0, :, None] - 1) * way
        dilates, axes = allows is not None and index % 3 > 0, jnp.arange(prior.dim)
        growth = noise[:, :1] * jnp.exp(0.5 - 4 * uniform[0, :, None])
        growth = growth * ((index % 3 == 1) | (axes == (index // 3 + jnp.arange(len(points))[:, None]) % prior.dim))
        move = jnp.where(dilates, jnp.expm1(growth) * (here.points - prior._anchor()), move)
        # The first round only scores the start, so that the density compiles once.
        there = _state(prior, here.points + jnp.where(index == 0, 0, move), allows)
        back = jnp.einsum("ni,nij,nj->n", way, there.metrics, way)
        reversal = there.log_volumes - here.log_volumes + ((noise**2).sum(1) - back) / 2
        gain = there.log_densities - here.log_densities + jnp.where(dilates, growth.sum(1), reversal)
        accepted = (jnp.log(uniform[1]) < gain) & jnp.isfinite(there.log_volumes)
        change = jnp.where(adapts & (index > 0), accepted.mean(dtype=scale.dtype) - _ACCEPTANCE, 0)
        return jax.vmap(select)(accepted | (index == 0), there, here), scale * jnp.exp(change)

    square = jnp.zeros((*points.shape, points.shape[1]), points.dtype)
    blank = _State(points, square, square, points[:, 0], points[:, 0])
    ended, scale = jax.lax.fori_loop(0, steps + 1, step, (blank, scale))
    return ended.points, scale


def _squared_gaps(prior: Any, points: Array) -> Array:
    """From the anchor, in the metrics of both ends, so that it grows towards every edge of the domain."""
    start = prior._anchor()
    product = jax.vmap(lambda p: sum(prior.family._metric_product(end, p - start) for end in (p, start)))
    return jnp.sum((points - start) * product(points), 1)


def first_scale(prior: Any) -> Array:
    return 2 / jnp.sqrt(prior.dim * jnp.maximum(prior.strength, 1))


def settle(prior: Any, key: Array, start: Array, steps: Any) -> tuple[Array, Array, Array]:
    """Independent draws, the walk's scale, and whether the chains stopped spreading, as improper ones never do."""

    def stage(carry: tuple[Array, Array], index: Array) -> tuple[tuple[Array, Array], Array]:
        points, scale = walk(prior, jax.random.fold_in(key, index), *carry, steps, adapts=index == 0)
        return (points, scale), jnp.log1p(_squared_gaps(prior, points))

    begun = jnp.broadcast_to(start, (CHAINS, len(start))), first_scale(prior)
    (points, scale), distances = jax.lax.scan(stage, begun, jnp.arange(2))
    growth = distances[1] - distances[0]
    settled = (growth.mean() < 3.5 * growth.std() / CHAINS**0.5) & (jnp.mean(distances[1] > 40) < 0.02)
    return points, scale, settled


def falls_off(prior: Any, key: Array, draws: Array, steps: Any) -> Array:
    """Whether the mass still decays near the end of floating point, which free chains would take ages to reach.

    Each round drops the nearer half of the chains and walls the rest out, until they fill a last shell. How they
    lie in it gives the rate of decay. Chains that never get there have met a fast decay on the way.
    """
    outer = -0.85 * math.log(jnp.finfo(draws.dtype).eps)
    width, unit = outer / 4, jnp.where(prior.strength > 0, jnp.minimum(prior.strength, 1), 1)

    def remoteness(points: Array) -> Array:
        return jnp.log1p(unit * _squared_gaps(prior, points))

    def push(points: Array, key: Array) -> tuple[Array, tuple[Array, Array]]:
        keys, found = jax.random.split(key), remoteness(points)
        wall = jnp.minimum(jnp.median(found), outer - width)

        def within(found: Array) -> Array:
            return (found >= wall) & (found <= outer)

        heirs = jax.random.choice(keys[0], points, (len(points),), p=within(found).astype(found.dtype))
        points = jnp.where(within(found)[:, None], points, heirs)
        points = walk(prior, keys[1], points, first_scale(prior), steps, allows=lambda p: within(remoteness(p)))[0]
        return points, (wall, found.mean())

    walls, means = jax.lax.scan(push, draws[:_SCOUTS], jax.random.split(key, _ROUNDS))[1]
    slope = (means[-_COUNTED_ROUNDS:].mean() - (outer - width / 2)) * 12 / width**2
    return (walls[-1] < outer - width) | (slope < -_LEAST_DECAY)


def bridge(prior: Any, key: Array, chart: FreeChart, draws: Array) -> tuple[Array, Array]:
    """The log-normaliser and its standard error, by bridge sampling between the draws and a normal fit to half."""
    fitted, held = jnp.split(jax.vmap(chart.from_point)(draws), 2)
    mean, covariance = fitted.mean(0), jnp.atleast_2d(jnp.cov(fitted.T))
    inverse, noise = invert(covariance), jax.random.normal(key, (_PROPOSALS, len(mean)), mean.dtype)
    free = jnp.concatenate([held, mean + noise @ cholesky(covariance).T])

    def log_ratios(free: Array) -> Array:
        squares = jnp.sum((free - mean) @ inverse.matrix * (free - mean), 1)
        target = prior._integrand(jax.vmap(chart.to_point)(free)) + jax.vmap(chart.log_jacobian)(free)
        normal = -(squares + inverse.log_det + len(mean) * jnp.log(2 * jnp.pi)) / 2
        return jnp.where(jnp.isnan(target), -jnp.inf, target - normal)

    ratios = jax.lax.map(log_ratios, free.reshape(-1, *held.shape)).ravel()
    odds = jnp.log(len(held) / _PROPOSALS).astype(mean.dtype)

    def strays(value: Array) -> tuple[Array, Array]:
        """For each point, the probability that it came from the sample that it did not come from."""
        logits = ratios - value + odds
        return jax.nn.sigmoid(-logits[: len(held)]), jax.nn.sigmoid(logits[len(held) :])

    def improve(_: Array, value: Array) -> Array:
        own, other = strays(value)
        return value + jnp.log(other.sum() / own.sum())

    value = jax.lax.fori_loop(0, 50, improve, jnp.median(ratios[: len(held)]))
    return value, jnp.sqrt(sum(part.var() / part.mean() ** 2 / len(part) for part in strays(value)))
