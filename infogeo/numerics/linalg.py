"""Inverses of symmetric positive definite matrices, safe and fast under `vmap`."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

_UNROLLED = 4  # up to this size the elimination fuses into its neighbours
_PANEL = 16  # up to this size one loop over the columns is quickest
_BLOCKED = 320  # up to this size LAPACK gains less than its threads, which spin after each call, then cost


class Inverse(NamedTuple):
    """All NaN unless the matrix is positive definite."""

    matrix: Array
    log_det: Array
    """Of the matrix that was inverted."""


def _by_elimination(matrix: Array) -> Inverse:
    size = len(matrix)

    def sweep(index: Array | int, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        swept, log_det = carry
        here = jnp.arange(size) == index
        pivot = swept[index, index]
        row = jnp.where(here, -1, swept[index])
        rest = jnp.where(here | here[:, None], 0, swept)
        return rest - row[:, None] * (row / pivot), log_det + jnp.log(pivot)

    carry = matrix, jnp.zeros_like(matrix[0, 0])
    if size <= _UNROLLED:
        for index in range(size):
            carry = sweep(index, carry)
    else:
        carry = jax.lax.fori_loop(0, size, sweep, carry)
    return Inverse(-carry[0], carry[1])


def _by_panels(matrix: Array) -> Inverse:
    """Cholesky's elimination on [matrix | I], a panel of rows at a time, which leaves the root's inverse.

    The columns of I take the place of the matrix's own as those are cleared.
    """
    size = -(-len(matrix) // _PANEL) * _PANEL
    identity, within = jnp.eye(size, dtype=matrix.dtype), jnp.arange(_PANEL)[:, None]

    def clear_column(index: Array, rows: Array) -> Array:
        row = rows[index] * jax.lax.rsqrt(rows[index, index])
        return jnp.where(within == index, row, rows - jnp.where(within > index, row[:_PANEL, None], 0) * row)

    def clear_panel(index: Array, rows: Array) -> Array:
        start = index * _PANEL
        corner = jax.lax.dynamic_slice(rows, (start, start), (_PANEL, _PANEL))
        cleared = jax.lax.fori_loop(0, _PANEL, clear_column, jnp.hstack([corner, identity[:_PANEL, :_PANEL]]))
        fresh = jax.lax.dynamic_slice_in_dim(identity, start, _PANEL, 1)
        rows = jax.lax.dynamic_update_slice_in_dim(rows, fresh, start, 1)
        panel = cleared[:, _PANEL:] @ jax.lax.dynamic_slice_in_dim(rows, start, _PANEL)
        below = jnp.where(jnp.arange(size) >= start + _PANEL, panel, 0)
        return jax.lax.dynamic_update_slice_in_dim(rows - below.T @ panel, panel, start, 0)

    padded = jax.lax.dynamic_update_slice(identity, matrix, (0, 0))
    whitening = jnp.tril(jax.lax.fori_loop(0, size // _PANEL, clear_panel, padded))[: len(matrix), : len(matrix)]
    return Inverse(whitening.T @ whitening, -2 * jnp.log(jnp.diagonal(whitening)).sum())


# One matrix at a time: concurrent batched LAPACK calls can deadlock XLA's CPU thread pool.
@jax.custom_batching.sequential_vmap
def _by_cholesky(matrix: Array) -> Inverse:
    root = jnp.linalg.cholesky(matrix)
    whitening = jax.scipy.linalg.solve_triangular(root, jnp.eye(len(root), dtype=root.dtype), lower=True)
    return Inverse(whitening.T @ whitening, 2 * jnp.log(jnp.diagonal(root)).sum())


@jax.custom_jvp
def invert(matrix: Array) -> Inverse:
    """The inverse and the log-determinant of one symmetric positive definite matrix."""
    method = _by_elimination if len(matrix) <= _PANEL else _by_panels if len(matrix) <= _BLOCKED else _by_cholesky
    inverse = method(matrix)
    definite = jnp.isfinite(inverse.log_det)
    return Inverse(jnp.where(definite, inverse.matrix, jnp.nan), jnp.where(definite, inverse.log_det, jnp.nan))


@invert.defjvp
def _invert_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Inverse, Inverse]:
    inverse, change = invert(*primals), tangents[0]
    return inverse, Inverse(-inverse.matrix @ change @ inverse.matrix, jnp.sum(inverse.matrix * change))


def cholesky(matrix: Array) -> Array:
    """The lower factor, without LAPACK, which is not safe under `vmap`."""

    def peel(rest: Array, index: Array) -> tuple[Array, Array]:
        column = jnp.where(jnp.arange(len(rest)) >= index, rest[index], 0) / jnp.sqrt(rest[index, index])
        return rest - jnp.outer(column, column), column

    return jax.lax.scan(peel, matrix, jnp.arange(len(matrix)))[1].T


def total(terms: Array) -> Array:
    """The sum over the first axis. A few terms added one by one fuse with their neighbours, unlike a reduction."""
    return sum(terms[1:], terms[0]) if len(terms) <= _UNROLLED else terms.sum(0)


def solve(matrix: Array, right: Array) -> Array:
    """matrix⁻¹ · right for a symmetric positive definite matrix, and NaN for any other."""
    return invert(matrix).matrix @ right


def is_semidefinite(matrix: Array) -> Array:
    """Whether a symmetric matrix has no negative eigenvalue beyond rounding, in any units."""
    limits = jnp.finfo(matrix.dtype)
    slack = jnp.sqrt(limits.eps) * jnp.abs(jnp.diagonal(matrix)) + limits.tiny
    return jnp.isfinite(invert(matrix + jnp.diag(slack)).log_det)


def regular_inverse(matrix: Array) -> Array:
    """The inverse of a symmetric positive definite matrix, and NaN if it is singular to within rounding."""
    inverse = invert(matrix).matrix
    cancellation = jax.lax.stop_gradient(jnp.diagonal(matrix) * jnp.diagonal(inverse)).max()
    return inverse * jnp.where(cancellation * jnp.finfo(matrix.dtype).eps < 0.01, 1, jnp.nan)
