"""The two products of a pass, Θ·T and R·Tᵀ, in the order of operations that suits their shape."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import PyTree

from infogeo.families.exponential import ExponentialFamily
from infogeo.families.normal import DiagonalNormal, FullNormal
from infogeo.numerics.packed import triangle

WIDE = 96  # columns beyond which a block of a full normal's T is too large to form
_BY_ROWS = 48  # columns from which transposing a block costs more than it gains
_PANEL = 32
_FEW = 4  # points below which they would fill too little of a vector register

Measure = Callable[[Array], Array]


class Contraction(NamedTuple):
    """For a stack of points θ, and blocks x of shape (columns, rows)."""

    dot: Callable[[Array], Array]
    """θ·T of each point and row."""
    sums: Callable[[Array, Array], PyTree]
    """Given a weight per point and row, something that adds over blocks."""
    packed: Callable[[PyTree], Array] = lambda sums: sums
    """Those sums as Σ weight · T, shape (points, dim)."""


def by_features(family: ExponentialFamily, thetas: Array, measure: Measure, gaps: bool) -> Contraction:
    """T with the rows last, so that a few columns still vectorise."""

    def statistics(x: Array) -> Array:
        return family._statistics(measure(x), gaps)

    def dot(x: Array) -> Array:
        return thetas @ statistics(x)

    # A product first copies its right side, which should be the smaller one, unless that would be mostly padding.
    if _FEW <= len(thetas) < family.dim:
        return Contraction(dot, lambda x, weights: statistics(x) @ weights.T, jnp.transpose)
    return Contraction(dot, lambda x, weights: weights @ statistics(x).T)


def _by_rows(family: ExponentialFamily, thetas: Array, measure: Measure) -> Contraction:
    """T with the rows first, as the data lie in memory."""

    def statistics(x: Array) -> Array:
        return jax.vmap(lambda row: family._statistics(measure(row[:, None]))[:, 0])(x.T)

    return Contraction(lambda x: (statistics(x) @ thetas.T).T, lambda x, weights: weights @ statistics(x))


def _by_powers(family: DiagonalNormal, thetas: Array, measure: Measure) -> Contraction:
    """x and x² apart, since joining them costs as much as their products with a few points."""
    linear, quadratic = thetas[:, : family.size], thetas[:, family.size :]
    return Contraction(
        lambda x: linear @ measure(x) + quadratic @ measure(x) ** 2,
        lambda x, weights: (weights @ measure(x).T, weights @ measure(x).T ** 2),
        jnp.hstack,
    )


def _by_panels(family: FullNormal, thetas: Array, measure: Measure) -> Contraction:
    """Quadratic forms without T: the points' lower triangles are stacked, a panel of their rows at a time."""
    count, size = len(thetas), family.size
    number = min(4, -(-size // _PANEL))
    panels = list(itertools.pairwise(size * index // number for index in range(number + 1)))
    triangles = jnp.tril(jax.vmap(family._spread)(thetas[:, size:]))
    stacked = [triangles[:, first:last, :last].reshape(-1, last) for first, last in panels]

    def measured(x: Array) -> Array:
        # Behind a branch, or XLA transposes the block anew for each use. A NaN θ makes a mixture's rows NaN anyway.
        return jax.lax.cond(jnp.isnan(thetas[0, 0]), lambda: jnp.full_like(x, jnp.nan), lambda: measure(x))

    def dot(x: Array) -> Array:
        z = measured(x)
        terms = (
            (matrix @ z[:last]).reshape(count, last - first, -1) * z[first:last]
            for matrix, (first, last) in zip(stacked, panels, strict=True)
        )
        return sum((term.sum(1) for term in terms), thetas[:, :size] @ z)

    def sums(x: Array, weights: Array) -> PyTree:
        z = measured(x)
        weighted = ((weights[:, None] * z[first:last]).reshape(-1, z.shape[1]) for first, last in panels)
        return weights @ z.T, [left @ z[:last].T for left, (_, last) in zip(weighted, panels, strict=True)]

    def packed(sums: PyTree) -> Array:
        lines = [jnp.pad(panel, ((0, 0), (0, size - panel.shape[1]))).reshape(count, -1, size) for panel in sums[1]]
        return jnp.concatenate([sums[0], jax.vmap(triangle)(jnp.concatenate(lines, 1))], 1)

    return Contraction(dot, sums, packed)


def fastest(family: ExponentialFamily, thetas: Array, measure: Measure) -> Contraction:
    """The best contraction for complete rows."""
    columns = family.columns
    if isinstance(family, FullNormal):
        # Forming T costs about as much as its products with a fifth as many points as there are columns.
        if columns > min(WIDE, max(15, 5 * len(thetas))):
            return _by_panels(family, thetas, measure)
    elif isinstance(family, DiagonalNormal) and len(thetas) < 4 * columns:
        return _by_powers(family, thetas, measure)
    elif columns >= _BY_ROWS:
        return _by_rows(family, thetas, measure)
    return by_features(family, thetas, measure, False)
