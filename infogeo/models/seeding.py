"""First groupings of the rows, by greedy k-means++ on a model's landmarks. No choice of units changes them."""

import math

import jax
import jax.numpy as jnp
from jax import Array

from infogeo.models.rows import sorted_draws, weighted_spread

_LLOYD_STEPS = 12
_QUANTILES = 16


def standardise(landmarks: Array, weights: Array) -> Array:
    """Landmarks with mean 0 and variance 1, which is the diagonal of the one-component fit's Fisher metric."""
    mean, spread = weighted_spread(landmarks, weights)
    return jnp.nan_to_num((landmarks - mean[:, None]) / spread[:, None], posinf=0, neginf=0)


def clumpiness(standard: Array, weights: Array) -> Array:
    """A factor for each standardised landmark that is larger the less of its range holds its mass.

    Far-apart clusters inflate a landmark's variance, so standardising alone drowns it in columns of noise. This
    measures it instead by the width that its Rényi entropy of order ½ implies.
    """
    draws = sorted_draws(standard, weights)
    quantiles = draws[:, jnp.linspace(2, draws.shape[1] - 3, _QUANTILES + 1).astype(jnp.int32)]
    width = jnp.sqrt(jnp.diff(quantiles)).sum(-1) ** 2 / _QUANTILES
    # A landmark with few distinct values looks clumped whatever the clusters are.
    continuous = jnp.sum(jnp.diff(quantiles) > 0, -1) > _QUANTILES // 2
    return jnp.where(continuous, 4 / jnp.maximum(width, 0.04), 1)


def nearest(points: Array, centres: Array, labels: Array | None) -> Array:
    """The index of each point's nearest centre, or its label where that is known."""
    found = jnp.argmin(jnp.sum(centres**2, 1)[:, None] - 2 * centres @ points, 0)
    return found if labels is None else jnp.where(labels >= 0, labels.astype(found.dtype), found)


def _means(points: Array, weights: Array, groups: Array, count: int) -> tuple[Array, Array]:
    members = (groups == jnp.arange(count)[:, None]) * weights
    sizes = members.sum(1, keepdims=True)
    return members @ points.T / jnp.where(sizes > 0, sizes, 1), sizes > 0


def find_centres(
    points: Array, weights: Array, labels: Array | None, count: int, key: Array, settle: Array
) -> Array:
    """`count` centres for points of shape (landmarks, rows); with `settle`, refined by Lloyd's algorithm."""
    candidates = 2 + int(math.log(count))
    known, has_rows = _means(points, weights, -jnp.ones_like(weights) if labels is None else labels, count)

    def add_centre(squares: Array, item: tuple[Array, ...]) -> tuple[Array, Array]:
        uniforms, index = item
        first = jnp.isinf(squares[0])
        cumulative = jnp.cumsum(weights * jnp.where(first, 1, squares + jnp.finfo(squares.dtype).eps ** 2))
        # Unsettled starts take the first candidate, which makes them differ more.
        uniforms = jnp.where(settle & ~first, uniforms, uniforms[0])
        options = points[:, jnp.searchsorted(cumulative, uniforms * cumulative[-1])].T
        options = jnp.where(has_rows[index], known[index], options)
        after = jnp.minimum(squares, jnp.sum((points - options[:, :, None]) ** 2, 1))
        best = jnp.argmin(after @ weights)
        return after[best], options[best]

    order = jnp.arange(count) if labels is None else jnp.argsort(~has_rows[:, 0])
    uniforms = jax.random.uniform(key, (count, candidates), jnp.float32).astype(points.dtype)
    centres = jax.lax.scan(add_centre, jnp.full_like(weights, jnp.inf), (uniforms, order))[1]
    centres = centres if labels is None else centres[jnp.argsort(order)]

    return _settled(points, weights, labels, centres, settle * (_LLOYD_STEPS + count // 2))


def _settled(points: Array, weights: Array, labels: Array | None, centres: Array, steps: Array) -> Array:
    """Lloyd's algorithm, which also merges two groups and splits a third whenever that lowers the sum of squares.

    Without that, many clusters nearly always leave two in one group and one in two, which EM cannot mend.
    """
    count, tiny = len(centres), jnp.finfo(points.dtype).tiny
    indices = jnp.arange(count)

    def improve(carry: tuple[Array, ...]) -> tuple[Array, ...]:
        centres, axes, left, still = carry
        groups = nearest(points, centres, labels)
        members = (groups == indices[:, None]) * weights
        sizes = members.sum(1)
        means = jnp.where(sizes[:, None] > 0, members @ points.T / (sizes[:, None] + tiny), centres)

        # Cutting each group across its axis gives two halves, and the line between them is the next axis.
        signed = members * jnp.sign(axes @ points - jnp.sum(axes * means, 1, keepdims=True))
        halves = (signed @ points.T - signed.sum(1, keepdims=True) * means) / (sizes[:, None] + tiny)
        gains = sizes * jnp.sum(halves**2, 1)
        split = jnp.argmax(gains)
        gaps = jnp.sum(means**2, 1) + jnp.sum(means**2, 1)[:, None] - 2 * means @ means.T
        costs = sizes * sizes[:, None] / (sizes + sizes[:, None] + tiny) * gaps
        barred = (indices >= indices[:, None]) | (indices == split) | (indices[:, None] == split)
        costs = jnp.where(barred, jnp.inf, costs)
        kept, freed = jnp.divmod(jnp.argmin(costs), count)
        merged = (sizes[kept] * means[kept] + sizes[freed] * means[freed]) / (sizes[kept] + sizes[freed] + tiny)
        places = jnp.stack([kept, freed, split])
        swapped = means.at[places].set(
            jnp.stack([merged, means[split] + halves[split], means[split] - halves[split]])
        )
        swaps = (gains[split] > 1.1 * costs.min()) & (labels is None)

        moved = sizes @ jnp.sum((means - centres) ** 2, 1) > 1e-3 * gains.sum()
        axes = jnp.where(gains[:, None] > 0, halves, axes)
        return jnp.where(swaps, swapped, means), axes, left - 1, jnp.where(swaps | moved, 0, still + 1)

    axes = jnp.cos(jnp.arange(1, centres.size + 1, dtype=centres.dtype) ** 2).reshape(centres.shape)
    return jax.lax.while_loop(lambda c: (c[2] > 0) & (c[3] < 2), improve, (centres, axes, steps, jnp.int32(0)))[0]
