"""Inverses of symmetric positive definite matrices, safe and fast under `vmap`."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

_UNROLLED = 4  # up to this size the elimination fuses into its neighbours
_ELIMINATED = 16  # up to this size a batched loop beats one LAPACK call per matrix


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


# One matrix at a time: concurrent batched LAPACK calls can deadlock XLA's CPU thread pool.
@jax.custom_batching.sequential_vmap
def _by_cholesky(matrix: Array) -> Inverse:
    root = jnp.linalg.cholesky(matrix)
    whitening = jax.scipy.linalg.solve_triangular(root, jnp.eye(len(root), dtype=root.dtype), lower=True)
    return Inverse(whitening.T @ whitening, 2 * jnp.log(jnp.diagonal(root)).sum())


@jax.custom_jvp
def invert(matrix: Array) -> Inverse:
    """The inverse and the log-determinant of one symmetric positive definite matrix."""
    inverse = _by_elimination(matrix) if len(matrix) <= _ELIMINATED else _by_cholesky(matrix)
    definite = jnp.isfinite(inverse.log_det)
    return Inverse(jnp.where(definite, inverse.matrix, jnp.nan), jnp.where(definite, inverse.log_det, jnp.nan))


@invert.defjvp
def _invert_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Inverse, Inverse]:
    inverse, change = invert(*primals), tangents[0]
    return inverse, Inverse(-inverse.matrix @ change @ inverse.matrix, jnp.sum(inverse.matrix * change))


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
