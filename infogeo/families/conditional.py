"""A normal's missing cells given the others, for a block of rows that each have their own pattern.

Each row's missing cells fill its first slots. The slots lead, so that the work on them vectorises over
the rows, and symmetric matrices are held as their lower triangles.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.linalg import block_diag

from infogeo.numerics.logarithm import log
from infogeo.numerics.packed import pick, places_in_triangle, triangle


def _swept(matrix: Array, size: int) -> tuple[Array, Array]:
    """The sweep operator on all but the last line of a matrix whose diagonal is at most 1, and the log of the
    pivots' product. Swept entries of the diagonal come out 2 too high."""
    (rows, columns), places = np.tril_indices(size), jnp.asarray(places_in_triangle(size))

    def line_of(matrix: Array, slot: Array | int) -> tuple[Array, Array, Array]:
        line = pick(matrix, places[slot])
        pivot, line = line[slot], line - (jnp.arange(size) == slot)[:, None]
        return line, line * (1 / pivot), pivot

    # The factors are carried, or XLA would compute them anew for each entry, and not vectorise that.
    def sweep(slot: Array, carry: tuple[Array, ...]) -> tuple[Array, ...]:
        matrix, log_det, left, right, pivot = carry
        matrix -= pick(left, rows) * pick(right, columns)
        return matrix, log_det + log(pivot), *line_of(matrix, jnp.minimum(slot + 1, size - 2))

    return jax.lax.fori_loop(0, size - 1, sweep, (matrix, jnp.zeros_like(matrix[0]), *line_of(matrix, 0)))[:2]


class Conditional(NamedTuple):
    """For a stack of normals. Points come last, so that one look-up of a row's cell serves them all."""

    observed: Array
    """The block, shape (columns, rows), with 0 for its missing cells."""
    means: Array
    """Of the missing cells, and 0 for the others: shape (columns, rows, points)."""
    log_integral: Array
    """What integrating out its missing cells adds to θ·T, shape (points, rows)."""
    products: Array
    """The mean product of each pair of slots, in units of `widths`: shape (pairs, rows, points)."""
    places: Array
    """Where each pair is in the triangle of the columns, shape (pairs, rows); beyond it, for a spare slot."""
    widths: Array
    """Shape (points, columns)."""

    @classmethod
    def of(cls, linear: Array, precision: Array, z: Array, most: int) -> "Conditional":
        """For densities exp(linear·x − xᵀ·precision·x/2), and rows with at most `most` missing cells."""
        (count, size), (rows, columns) = linear.shape, np.tril_indices(most)
        gaps, observed = jnp.isnan(z).astype(z.dtype), jnp.where(jnp.isnan(z), 0, z)
        rank, slots = (jnp.tri(size, dtype=z.dtype) @ gaps).astype(jnp.int32), np.arange(most, dtype=np.int32)
        # Spare slots stand for further columns, which are independent and standard.
        cells = jnp.sum(rank[:, None] <= slots[:, None], 0, dtype=jnp.int32)
        cells += (cells == size) * slots[:, None]
        places = pick(cells * (cells + 1) // 2, rows) + pick(cells, columns)
        widths = jax.lax.rsqrt(jnp.diagonal(precision, axis1=1, axis2=2))
        scaled, spare = widths[..., None] * precision, jnp.eye(most, dtype=z.dtype)
        table = jax.vmap(lambda own: triangle(block_diag(own, spare)), 0, 1)(scaled * widths[:, None])
        pulls = (widths * linear).T.ravel() - observed.T @ scaled.swapaxes(0, 1).reshape(-1, size).T
        each, used = jnp.arange(z.shape[1], dtype=jnp.int32), (cells < size)[..., None]
        pulls = pick(pulls.reshape(-1, count), each * size + jnp.minimum(cells, size - 1)) * used
        bordered = jnp.concatenate([pick(table, places), pulls, jnp.zeros_like(pulls[:1])])
        swept, log_det = _swept(bordered.reshape(len(bordered), -1), most + 1)
        pairs, means, square = jnp.split(swept, [len(rows), len(rows) + most])
        products = pick(means, rows) * pick(means, columns) - pairs + 2 * (rows == columns)[:, None]
        volumes = (jnp.log(widths) + math.log(2 * math.pi) / 2) @ gaps
        integral = volumes - (square[0] + log_det).reshape(-1, count).T / 2
        means = pick(means.reshape(-1, count), jnp.maximum(rank - 1, 0) * len(each) + each)
        means *= widths.T[:, None] * gaps[..., None]
        return cls(observed, means, integral, products.reshape(len(rows), -1, count), places, widths)

    def added(self, weights: Array) -> Array:
        """What the missing cells add to Σ weight · T, shape (points, dim), given a weight per point and row."""
        count, size = self.widths.shape
        own = (self.products.reshape(len(self.places), -1) * weights.T.ravel()).reshape(-1, count)
        own = jax.ops.segment_sum(own, self.places.ravel(), size * (size + 1) // 2)
        weighted = (self.means.swapaxes(1, 2) * weights).reshape(size * count, -1)
        crossed = weighted @ jnp.vstack([self.observed, jnp.ones_like(weights[:1])]).T

        def packed(crossed: Array, own: Array, widths: Array) -> Array:
            square = crossed[:, :-1] + crossed[:, :-1].T
            return jnp.concatenate([crossed[:, -1], triangle(square) + own * triangle(jnp.outer(widths, widths))])

        return jax.vmap(packed, (1, 1, 0))(crossed.reshape(size, count, -1), own, self.widths)
