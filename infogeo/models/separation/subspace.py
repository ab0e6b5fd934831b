"""Rows reduced to the subspace that the sources span, where both e-steps work."""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from infogeo.models.separation.noise import apply
from infogeo.models.separation.point import Point, Structure


class Subspace(NamedTuple):
    """Coordinates y = mixing · s + sphering · ε, of mean 0 and covariance I, with ε standard normal.

    There are min(sensors, sources) of them, and all that they leave out of a row is noise.
    """

    mean: Array
    whitening: Array
    """Makes the noise standard."""
    basis: Array | None
    """Orthonormal columns that span the whitened mixing, if it has more sensors than sources."""
    sphering: Array
    """From coordinates in that basis to y."""
    unsphering: Array
    mixing: Array
    log_volume: Array
    """The constant by which the log-density of a row exceeds that of y and the remainder's −½|ε|²."""

    @classmethod
    def of(cls, point: Point, structure: Structure) -> "Subspace":
        """For a point with standard sources."""
        noise, (sensors, sources) = structure.noise, point.mixing.shape
        whitening = noise.whitening(point.noise)
        basis, mixing = None, apply(whitening, point.mixing)
        if sensors > sources:
            basis, mixing = jnp.linalg.qr(mixing)
        # The root of the covariance M Mᵀ + I, without forming it, which would square its condition number.
        parts, root = jnp.linalg.qr(jnp.concatenate([mixing.T, jnp.eye(len(mixing), dtype=mixing.dtype)]))
        log_det = noise.log_variances(point.noise).sum() + 2 * jnp.log(jnp.abs(jnp.diagonal(root))).sum()
        log_volume = -(log_det + sensors * math.log(2 * math.pi)) / 2
        return cls(point.mean, whitening, basis, parts[sources:].T, root.T, parts[:sources].T, log_volume)

    @property
    def noise(self) -> Array:
        """The covariance of the noise in y."""
        return self.sphering @ self.sphering.T

    @property
    def shares(self) -> Array:
        """The share of each source's variance that its best linear estimate, mixingᵀ · y, explains."""
        return jnp.sum(self.mixing**2, 0)

    @property
    def errors(self) -> Array:
        """1 − shares, without the cancellation when the noise is low."""
        others = self.mixing.T @ self.mixing * (1 - jnp.eye(len(self.shares), dtype=self.mixing.dtype))
        return jnp.sum(jnp.concatenate([others, self.mixing.T @ self.sphering], 1) ** 2, 1) / self.shares

    def split(self, whitened: Array) -> tuple[Array, Array]:
        """Coordinates of columns in the basis, and what is left of them."""
        if self.basis is None:
            return whitened, jnp.zeros_like(whitened)
        inside = self.basis.T @ whitened
        return inside, whitened - self.basis @ inside

    def join(self, inside: Array, outside: Array) -> Array:
        return inside if self.basis is None else self.basis @ inside + outside

    def reduce(self, x: Array) -> tuple[Array, Array]:
        """Each row's y, and what its log-density adds to that of y, which is taken without its 2π."""
        inside, outside = self.split(apply(self.whitening, x - self.mean[:, None]))
        return self.sphering @ inside, self.log_volume - jnp.sum(outside**2, 0) / 2
