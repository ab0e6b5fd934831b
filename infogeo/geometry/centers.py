"""The centres of weighted points: centroids, Fréchet means and enclosing balls."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import PyTree

from infogeo.geometry.divergence import jensen_gap
from infogeo.geometry.pointwise import as_vectors, has_nan, map_items, poison, report_failure
from infogeo.geometry.trust_region import as_minimum, descend, minimize
from infogeo.numerics.detached import detached
from infogeo.numerics.precision import as_array, evaluate, is_traced

_MOST_STARTS = 32
_COOLING = 3.0


class Ball(NamedTuple):
    center: Any
    radius: Any
    """The largest divergence between the centre and a point."""


def as_weights(weights: Any, count: int, dtype: Any, name: str = "weights") -> Any:
    """`count` weights along the last axis, equal by default. Concrete ones are checked."""
    weights = np.ones(count, dtype) if weights is None else as_array(weights, name)
    if weights.shape[-1:] != (count,):
        raise ValueError(f"{name} must have shape (..., {count}), but has shape {weights.shape}.")
    if not is_traced(weights):
        known = np.asarray(weights)
        if not (np.isfinite(known).all() and (known >= 0).all() and (known.sum(-1) > 0).all()):
            raise ValueError(f"{name} must be finite, not negative and not all 0.")
    return weights


def _over_sets(owner: tuple[Any, ...], points: Array, weights: Array) -> PyTree:
    function, manifold, *options = owner

    def one(points: Array, weights: Array) -> PyTree:
        valid = jax.vmap(manifold._contains)(jax.lax.stop_gradient(points)).all() & jnp.all(weights >= 0)
        return poison(function(manifold, points, weights / weights.sum(), *options), valid)

    return map_items(one, {"points": points, "weights": weights}, {"points": 2, "weights": 1})


def summarize(function: Callable[..., PyTree], manifold: Any, points: Any, weights: Any, *options: Any) -> Any:
    """`function(manifold, points, weights, *options)` of each set of points, compiled and checked."""
    points = as_vectors(points, manifold.dim, "points")
    if points.ndim < 2 or points.shape[-2] == 0:
        raise ValueError(f"points must have shape (..., n, {manifold.dim}) with n ≥ 1, not {points.shape}.")
    weights = as_weights(weights, points.shape[-2], points.dtype)
    result = evaluate(_over_sets, (function, manifold, *options), points, weights)
    if has_nan(result):
        manifold._require_inside(points, "points")
        report_failure(manifold, result, {}, "no strict minimum was found inside the domain")
    return result


def centroid(manifold: Any, points: Array, weights: Array, delta: Any) -> Array:
    """The q that minimises Σ weight · D_δ(point, q)."""
    return manifold._centroid(points, weights, delta)


def searched_centroid(manifold: Any, points: Array, weights: Array, delta: Any) -> Array:
    def objective(q: Array) -> Array:
        return weights @ jax.vmap(lambda p: manifold._divergence(p, q, delta))(points)

    # A bounded divergence has a local minimum at each cluster, so points from all over the set compete to start.
    picks = jnp.searchsorted(
        jnp.cumsum(weights), (jnp.arange(_MOST_STARTS, dtype=weights.dtype) + 0.5) / _MOST_STARTS
    )
    others = points if len(points) <= _MOST_STARTS else points[picks]
    return minimize(manifold, objective, jnp.vstack([weights @ points, others]))


def frechet_mean(manifold: Any, points: Array, weights: Array) -> Array:
    def objective(q: Array) -> Array:
        return weights @ jax.vmap(lambda p: manifold._squared_distance(p, q))(points) / 2

    start = jnp.where(manifold._contains(weights @ points), weights @ points, points[jnp.argmax(weights)])
    return minimize(manifold, objective, start[None])


def jensen_centroid(flat: Any, points: Array, weights: Array, delta: Any) -> Array:
    return minimize(flat, lambda q: weights @ jensen_gap(flat, points, q, delta), (weights @ points)[None])


def jeffreys_centroid(flat: Any, points: Array, weights: Array) -> Array:
    theta, eta = weights @ points, weights @ jax.vmap(flat._to_expectation)(points)

    def objective(q: Array) -> Array:
        return (q - theta) @ (flat._to_expectation(q) - eta)  # the mean divergence, less a constant

    def search(theta: Array) -> tuple[Array, Array]:
        spread = weights @ jensen_gap(flat, points, theta, 0.0)
        end = descend(flat, lambda q: objective(q) + spread, theta)
        return end.point, end.converged

    return as_minimum(objective, *detached(search, theta))


def enclosing_ball(flat: Any, points: Array, weights: Array, side: float) -> Ball:
    """The least maximum of B(point, centre) at side 0, or of B(centre, point) at side 1.

    The maximum is smoothed at a temperature, which falls until it no longer moves the centre.
    """
    anchor = jax.lax.stop_gradient(weights @ points)
    eps, anchor_eta = jnp.finfo(points.dtype).eps, flat._to_expectation(anchor)
    offsets = jensen_gap(flat, points, anchor, side)
    arms = jax.vmap(flat._to_expectation)(points) - anchor_eta if side else points - anchor

    def divergences(center: Array) -> tuple[Array, Array]:
        """By the three-point identity: a part that is linear in one chart, and a part that all points share."""
        moved = center - anchor if side else flat._to_expectation(center) - anchor_eta
        return offsets - arms @ moved, jensen_gap(flat, anchor, center, side)

    def smoothed(temperature: Array) -> Callable[[Array], Array]:
        def objective(center: Array) -> Array:
            own, shared = divergences(center)
            return shared + temperature * jax.nn.logsumexp(own / temperature)

        return objective

    def radius(center: Array) -> Array:
        own, shared = divergences(center)
        return own.max() + shared

    def search(start: Array) -> tuple[Array, Array, Array]:
        def cool(state: tuple[Array, ...]) -> tuple[Array, ...]:
            center, temperature, _ = state
            end = descend(flat, smoothed(temperature / _COOLING), center, temperature)
            kept = jnp.where(end.converged, end.point, center)
            return kept, temperature / jnp.where(end.converged, _COOLING, 1), end.converged

        def warm(state: tuple[Array, ...]) -> Array:
            return state[2] & (state[1] > jnp.sqrt(eps) * radius(state[0]))

        center, temperature, _ = jax.lax.while_loop(warm, cool, (start, offsets.max(), jnp.asarray(True)))
        return center, temperature, temperature <= eps**0.3 * radius(center)

    center, temperature, found = detached(search, anchor)
    single = jnp.all(points == points[0])
    objective = smoothed(jnp.where(single, 1, temperature))
    center = as_minimum(objective, jnp.where(single, jax.lax.stop_gradient(points[0]), center), found | single)
    # The smoothed maximum carries the derivatives, which at a tie the plain one would not.
    smooth = objective(center)
    return Ball(center, jnp.where(single, 0, smooth + jax.lax.stop_gradient(radius(center) - smooth)))
