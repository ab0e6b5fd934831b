"""Numbers by which starts group the rows of a mixture of regressions.

They are built from the residuals of a single fit, shape (dim, rows), and the whitened covariates z. A residual
tells parallel lines apart, and its product with the direction of z tells crossing ones apart.
"""

import jax
import jax.numpy as jnp
from jax import Array

from infogeo.models.rows import sorted_draws
from infogeo.numerics.linalg import solve

_REWEIGHTINGS = 40
_FAR = 8  # typical residuals, beyond which a row belongs to another line than the main ones


def _with_directions(values: Array, z: Array) -> Array:
    directions = jnp.nan_to_num(z / jnp.linalg.norm(z, axis=0))
    return jnp.concatenate([values, (values * directions[:, None]).reshape(-1, z.shape[1])])


def pulls(residuals: Array, z: Array, weights: Array) -> Array:
    """Each row's pull on the coefficients, compressed."""
    sizes = jnp.sqrt(residuals**2 @ weights / weights.sum())
    return _with_directions(jnp.arcsinh(residuals / sizes[:, None]), z)


def _about_the_main_lines(residuals: Array, z: Array, shares: Array) -> Array:
    """The residuals of a fit that leaves out distant rows, in units of their median size.

    Least absolute deviations finds the main lines, though only by a constant factor each step. Then least squares
    on the rows near them runs midway between them.
    """
    least = jnp.finfo(z.dtype).eps ** 0.75 * jnp.abs(residuals) @ shares

    def typical(left: Array) -> Array:
        sizes = sorted_draws(jnp.abs(left)[None], shares)[0]
        return sizes[len(sizes) // 2] + least

    def refit(left: Array, weights: Array) -> Array:
        weighted = z * shares * weights
        gram = weighted @ z.T
        ridge = jnp.finfo(z.dtype).eps ** 0.5 * jnp.trace(gram) * jnp.eye(len(z), dtype=z.dtype)
        return left - solve(gram + ridge, weighted @ left) @ z

    def towards_the_median(_: Array, left: Array) -> Array:
        return refit(left, 1 / (1 + 10 * jnp.abs(left) / typical(left)))

    left = jax.lax.fori_loop(0, _REWEIGHTINGS, towards_the_median, residuals)
    left = refit(left, (jnp.abs(left) < _FAR * typical(left)).astype(z.dtype))
    return left / typical(left)


def near_and_far(residuals: Array, z: Array, weights: Array) -> Array:
    """For a normal response: `pulls` on two scales, so that a distant line does not hide two that are close."""
    own = _about_the_main_lines(residuals[0], z, weights / weights.sum())[None]
    near, far = jnp.tanh(own) / (1 + (own / _FAR) ** 2), jnp.tanh(2 * own / _FAR)
    return jnp.concatenate([_with_directions(near, z), jnp.arcsinh(jnp.abs(own)), _with_directions(far, z)[1:]])
