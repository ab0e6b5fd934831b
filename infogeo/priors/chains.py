"""Draws and a normaliser for a prior with no closed form, from many independent Metropolis chains."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from infogeo.numerics.fixed_point import select
from infogeo.numerics.linalg import invert
from infogeo.priors.conjugate import cholesky
from infogeo.priors.coordinates import FreeChart

MOST_DIMENSIONS = 64
CHAINS = 2048
_PROPOSALS = 16 * CHAINS
_ACCEPTANCE = 0.3


class _State(NamedTuple):
    points: Array
    metrics: Array
    roots: Array
    """Of the inverse metrics."""
    scores: Array
    """The log-density, plus the log-volume that normalises a proposal from here."""


def _state(prior: Any, points: Array) -> _State:
    metrics = jax.vmap(prior.family._metric)(points)
    inverses = jax.vmap(invert)(metrics)
    return _State(
        points, metrics, jax.vmap(cholesky)(inverses.matrix), prior._integrand(points) + inverses.log_det / 2
    )


def walk(
    prior: Any, key: Array, points: Array, scale: Array, steps: Any, adapts: Any = False
) -> tuple[Array, Array]:
    """The points after a random walk whose steps have length `scale` in the metric, and the scale as adapted."""

    def step(index: Array, carry: tuple[_State, Array]) -> tuple[_State, Array]:
        here, scale = carry
        keys = jax.random.split(jax.random.fold_in(key, index), 2)
        noise, uniform = (
            jax.random.normal(keys[0], points.shape, scale.dtype),
            jax.random.uniform(keys[1], (2, len(points)), scale.dtype),
        )
        # Lengths vary, for the tails. The first round only scores the start, so that the density compiles once.
        lengths = scale * jnp.exp(2 * uniform[0] - 1)
        way = jnp.where(index == 0, 0, jnp.einsum("nij,nj->ni", here.roots, noise))
        there = _state(prior, here.points + lengths[:, None] * way)
        back = jnp.einsum("ni,nij,nj->n", way, there.metrics, way)
        accepted = jnp.log(uniform[1]) < there.scores - here.scores + ((noise**2).sum(1) - back) / 2
        change = jnp.where(adapts & (index > 0), accepted.mean(dtype=scale.dtype) - _ACCEPTANCE, 0)
        return jax.vmap(select)(accepted | (index == 0), there, here), scale * jnp.exp(change)

    square = jnp.zeros((*points.shape, points.shape[1]), points.dtype)
    ended, scale = jax.lax.fori_loop(0, steps + 1, step, (_State(points, square, square, points[:, 0]), scale))
    return ended.points, scale


def first_scale(prior: Any) -> Array:
    return 2 / jnp.sqrt(prior.dim * jnp.maximum(prior.strength, 1))


def settle(prior: Any, key: Array, start: Array, steps: Any) -> tuple[Array, Array, Array]:
    """Independent draws, the walk's scale, and whether the chains stopped spreading, as improper ones never do."""

    def stage(carry: tuple[Array, Array], index: Array) -> tuple[tuple[Array, Array], Array]:
        points, scale = walk(prior, jax.random.fold_in(key, index), *carry, steps, adapts=index == 0)
        product = jax.vmap(prior.family._metric_product)
        squares = (points - start) * (product(points, points - start) + product(0 * points + start, points - start))
        return (points, scale), jnp.log1p(squares.sum(1))

    begun = jnp.broadcast_to(start, (CHAINS, len(start))), first_scale(prior)
    (points, scale), distances = jax.lax.scan(stage, begun, jnp.arange(2))
    growth = distances[1] - distances[0]
    settled = (growth.mean() < 3.5 * growth.std() / CHAINS**0.5) & (jnp.mean(distances[1] > 40) < 0.02)
    return points, scale, settled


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
