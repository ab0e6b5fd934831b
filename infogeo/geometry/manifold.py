"""A manifold with a metric and a pair of dual connections."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from infogeo.geometry.pointwise import DELTA, POINT, VECTOR, pointwise
from infogeo.numerics.linalg import invert, solve
from infogeo.numerics.module import Module


class Manifold(Module):
    """A manifold in one chart, with a metric g and the δ-connections.

    δ = 0 is the e-connection, δ = 1 the m-connection and δ = ½ Levi-Civita; Amari's α is 1 − 2δ. Points have
    shape `(..., dim)`. Every method broadcasts, and works under `jit`, `vmap` and `grad`.

    A subclass defines the underscored methods, for one point.
    """

    @property
    def dim(self) -> int:
        raise NotImplementedError

    def _metric(self, p: Array) -> Array:
        raise NotImplementedError

    def _cubic(self, p: Array) -> Array:
        return jnp.zeros((self.dim,) * 3, p.dtype)

    def _contains(self, p: Array) -> Array:
        return jnp.isfinite(self._log_volume(p))

    def _metric_product(self, p: Array, v: Array) -> Array:
        return self._metric(p) @ v

    def _log_volume(self, p: Array) -> Array:
        return invert(self._metric(p)).log_det / 2

    def _first_kind(self, p: Array, delta: Any) -> Array:
        """Γ_{ij,l}, indexed `[l, i, j]`."""
        slope = jax.jacfwd(self._metric)(p)
        levi_civita = (slope + slope.transpose(0, 2, 1) - slope.transpose(2, 0, 1)) / 2
        return levi_civita + (delta - 0.5) * self._cubic(p)

    def _christoffel(self, p: Array, delta: Any) -> Array:
        first_kind = self._first_kind(p, delta)
        return solve(self._metric(p), first_kind.reshape(self.dim, -1)).reshape(first_kind.shape)

    def _why_outside(self, p: np.ndarray) -> str:
        return "the metric is not finite and positive definite there"

    def _require_inside(self, points: Any, name: str) -> None:
        """Raise a ValueError that names the first of these concrete points outside the domain."""
        outside = np.argwhere(~np.asarray(self.contains(points)))
        if len(outside):
            index = tuple(outside[0].tolist())
            point = np.asarray(points)[index]
            place = f"{name}{list(index) or ''} = {np.array2string(point, threshold=8, separator=', ')}"
            cause = self._why_outside(point) if np.isfinite(point).all() else "it is not finite"
            raise ValueError(f"{place} is outside the domain: {cause}.")

    @pointwise(p=VECTOR)
    def contains(self, p: Array) -> Array:
        """Whether p is in the domain. Where no domain is declared, this can only be checked locally."""
        return self._contains(p)

    @pointwise(p=POINT)
    def metric(self, p: Array) -> Array:
        """The metric g_ij; for a family of distributions, the Fisher information."""
        return self._metric(p)

    @pointwise(p=POINT)
    def log_volume(self, p: Array) -> Array:
        """½ log det g, the log-density of the Riemannian volume in this chart."""
        return self._log_volume(p)

    @pointwise(p=POINT)
    def cubic(self, p: Array) -> Array:
        """The Amari–Chentsov tensor C_ijk: the m-connection minus the e-connection."""
        return self._cubic(p)

    @pointwise(p=POINT, delta=DELTA)
    def christoffel(self, p: Array, delta: Any = 0.5) -> Array:
        """Γᵏᵢⱼ of the δ-connection, indexed `[k, i, j]`."""
        return self._christoffel(p, delta)
