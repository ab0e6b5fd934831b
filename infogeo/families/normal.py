"""Normal families: scalar, diagonal, spherical and full.

The statistic is x and then a quadratic part, so θ = (precision · mean, −½ precision), packed alike.
"""

import math
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from infogeo.families.conditional import Conditional
from infogeo.families.counts import positive_count
from infogeo.families.exponential import NamedFamily
from infogeo.families.frame import Frame
from infogeo.families.round_geodesics import hyperbolic_length, hyperbolic_point
from infogeo.geometry.manifold import Path, is_exactly
from infogeo.numerics.box_muller import standard_normal
from infogeo.numerics.detached import detached
from infogeo.numerics.linalg import invert
from infogeo.numerics.newton import Root
from infogeo.numerics.packed import pick, places_in_triangle, triangle
from infogeo.numerics.special import safe_sqrt
from infogeo.numerics.status import Status

_LOG_2PI = math.log(2 * math.pi)


class Gaussian(NamedFamily):
    """What the normal families share. The "spread" is the variance or the covariance."""

    size: int = eqx.field(static=True)

    support: ClassVar[str] = "finite values"
    parameter_domain: ClassVar[str] = "a finite mean and a positive variance"
    spread_name: ClassVar[str] = "variance"

    def __init__(self, size: int):
        self.size = positive_count(size, "The number of columns")

    @property
    def event_shape(self) -> tuple[int, ...]:
        return (self.size,)

    def _cross(self, a: Array, b: Array) -> Array:
        """The bilinear form, over the leading axis, that gives the quadratic statistic at a = b = x."""
        raise NotImplementedError

    def _spread(self, central: Array) -> Array:
        """The spread whose centred quadratic statistic has this mean."""
        return central

    def _precision(self, theta: Array) -> Array:
        return -2 * theta[self.size :]

    def _pack(self, precision: Array) -> Array:
        return -precision.reshape(-1) / 2

    def _invert(self, spread: Array) -> tuple[Array, Array]:
        """The inverse of a spread or a precision, and its log-determinant; NaN unless it is positive."""
        spread = jnp.where(spread > 0, spread, jnp.nan)
        return 1 / spread, jnp.log(spread).mean() * self.size

    def _times(self, spread: Array, vector: Array) -> Array:
        return spread * vector

    def _diagonal(self, spread: Array) -> Array:
        return spread

    def _rescale(self, spread: Array, scale: Array) -> Array:
        return spread * (scale**2).reshape(spread.shape)

    def _moments(self, theta: Array) -> tuple[Array, Array]:
        spread = self._invert(self._precision(theta))[0]
        return self._times(spread, theta[: self.size]), spread

    def _from_moments(self, mean: Array, spread: Array) -> Array:
        precision = self._invert(spread)[0]
        return jnp.concatenate([self._times(precision, mean.reshape(-1)), self._pack(precision)])

    def _central(self, eta: Array) -> Array:
        return eta[self.size :] - self._cross(eta[: self.size], eta[: self.size])

    def _psi(self, theta: Array) -> Array:
        spread, log_det = self._invert(self._precision(theta))
        linear = theta[: self.size]
        return (linear @ self._times(spread, linear) - log_det + self.size * _LOG_2PI) / 2

    def _metric_solve(self, p: Array, v: Array) -> Array:
        # The derivative of θ(η), through the mean and the spread, so that no second moment cancels.
        (mean, spread), shift = self._moments(p), v[: self.size]
        stretch = self._spread(v[self.size :] - self._cross(shift, mean) - self._cross(mean, shift))
        return jax.jvp(self._from_moments, (mean, spread), (shift, stretch))[1]

    @property
    def _bounds(self) -> tuple[Any, Any]:
        return -np.inf, np.where(np.arange(self.dim) < self.size, np.inf, 0)

    def _legendre(self, eta: Array, start: Array) -> Root:
        theta = self._from_moments(eta[: self.size], self._spread(self._central(eta)))
        # A variance, given the other columns, that is within rounding of 0 is 0.
        cancellation = self._diagonal(self._precision(theta)) * self._diagonal(self._spread(eta[self.size :]))
        resolved = jnp.all(cancellation * jnp.finfo(eta.dtype).eps < 0.01) & jnp.isfinite(theta).all()
        return Root(theta, jnp.where(resolved, Status.CONVERGED, Status.INFEASIBLE))

    def _params(self, theta: Array) -> dict[str, Array]:
        mean, spread = self._moments(theta)
        return {"mean": mean.reshape(self.event_shape), self.spread_name: spread}

    def _natural(self, **params: Array) -> Array:
        return self._from_moments(params["mean"], params[self.spread_name])

    def _statistic(self, x: Array) -> Array:
        return self._statistics(x.reshape(-1, 1))[:, 0]

    def _statistics(self, z: Array, gaps: bool = False) -> Array:
        z = jnp.where(jnp.isnan(z), 0, z) if gaps else z
        return jnp.concatenate([z, self._cross(z, z)])

    def _supports(self, x: Array) -> Array:
        return jnp.isfinite(x).all()

    def _supported(self, z: Array) -> Array:
        return ~jnp.isinf(z)

    def _log_density(self, theta: Array, x: Array) -> Array:
        precision, gap = self._precision(theta), x.reshape(-1) - self._moments(theta)[0]
        return (self._invert(precision)[1] - gap @ self._times(precision, gap) - self.size * _LOG_2PI) / 2

    def _block(self, spread: Array, kept: Array) -> Array:
        """The part of a spread or a precision for these columns, padded with the identity."""
        return jnp.where(kept, spread, 1)

    def _log_marginal(self, theta: Array, x: Array) -> Array:
        (mean, spread), seen = self._moments(theta), ~jnp.isnan(x.reshape(-1))
        precision, log_det = self._invert(self._block(spread, seen))
        gap = jnp.where(seen, x.reshape(-1) - mean, 0)
        return -(log_det + gap @ self._times(precision, gap) + seen.sum(dtype=x.dtype) * _LOG_2PI) / 2

    def _log_missing(self, theta: Array, z: Array) -> Array:
        precision = self._precision(theta)
        each = (theta[: self.size] ** 2 / precision - jnp.log(precision) + _LOG_2PI) / 2
        return each @ jnp.isnan(z).astype(z.dtype)

    def _entropy(self, theta: Array) -> Array:
        return (self.size * (_LOG_2PI + 1) - self._invert(self._precision(theta))[1]) / 2

    def _sample(self, key: Array, theta: Array) -> Array:
        return self._sample_each(key, theta[None], jnp.zeros(1, jnp.int32)).reshape(self.event_shape)

    def _sample_each(self, key: Array, thetas: Array, labels: Array) -> Array:
        """A draw from each labelled point, shape (labels, columns)."""
        means, spreads = jax.vmap(self._moments)(thetas)
        noise = standard_normal(key, (len(labels), self.size), means.dtype)
        return means[labels] + self._coloured(noise, spreads, labels)

    def _coloured(self, noise: Array, spreads: Array, labels: Array) -> Array:
        return noise * jnp.sqrt(spreads).reshape(len(spreads), -1)[labels]

    def _landmarks(self, z: Array, gaps: bool = False) -> Array:
        return z

    @property
    def _movable(self) -> np.ndarray:
        return np.ones(self.size, bool)

    def _location(self, eta: Array) -> Array:
        return eta[: self.size]

    def _move_expectation(self, eta: Array, frame: Frame) -> Array:
        shift, first = frame.shift, frame.scale * eta[: self.size]
        stretch = self._cross(frame.scale, frame.scale) / self._cross(*jnp.ones((2, self.size), eta.dtype))
        second = stretch * eta[self.size :] + self._cross(shift, first + shift) + self._cross(first, shift)
        return jnp.concatenate([shift + first, second])

    def _move_params(self, params: dict[str, Array], frame: Frame) -> dict[str, Array]:
        mean = (frame.shift + frame.scale * params["mean"]).reshape(self.event_shape)
        return {"mean": mean, self.spread_name: self._rescale(params[self.spread_name], frame.scale)}


class _Hyperbolic(Gaussian):
    """Normal families that are products of hyperbolic spaces, one for each variance."""

    def _factors(self, p: Array, q: Array) -> tuple[Array, Array]:
        """The means, shape (variances, 2, columns of each), and the precisions, shape (variances, 2)."""
        precisions = jnp.stack([self._precision(p), self._precision(q)], -1).reshape(-1, 2)
        linear = jnp.stack([end[: self.size].reshape(len(precisions), -1) for end in (p, q)], 1)
        return linear / precisions[:, :, None], precisions

    def _distance(self, p: Array, q: Array) -> Array:
        lengths = jax.vmap(hyperbolic_length)(*self._factors(p, q))
        return safe_sqrt(2 * self.size * jnp.mean(lengths**2))

    def _path(self, p: Array, q: Array, delta: Any) -> Path:
        def at(t: Array) -> Array:
            means, precisions = jax.vmap(hyperbolic_point, (0, 0, None))(*self._factors(p, q), t)
            return jnp.append(means * precisions[:, None], self._pack(precisions))

        return at if is_exactly(delta, 0.5) else super()._path(p, q, delta)


class DiagonalNormal(_Hyperbolic):
    """Independent normal columns. T = (x, x²); the parameters are `mean` and `variance`."""

    @property
    def example(self) -> np.ndarray:
        return np.repeat([0.0, -0.5], self.size)

    def _cross(self, a: Array, b: Array) -> Array:
        return a * b

    def _log_volume(self, p: Array) -> Array:
        return (self.size * math.log(2) - 3 * self._invert(self._precision(p))[1]) / 2


class Normal(DiagonalNormal):
    """The normal family. T = (x, x²); the parameters are `mean` and `variance`."""

    def __init__(self):
        self.size = 1

    @property
    def event_shape(self) -> tuple[int, ...]:
        return ()

    def _params(self, theta: Array) -> dict[str, Array]:
        return {name: value.reshape(()) for name, value in super()._params(theta).items()}


class SphericalNormal(_Hyperbolic):
    """Normal columns with one variance. T = (x, ‖x‖²); the parameters are `mean` and a scalar `variance`."""

    @property
    def example(self) -> np.ndarray:
        return np.append(np.zeros(self.size), -0.5)

    def _cross(self, a: Array, b: Array) -> Array:
        return jnp.sum(a * b, 0, keepdims=True)

    def _spread(self, central: Array) -> Array:
        return central[0] / self.size

    def _precision(self, theta: Array) -> Array:
        return -2 * theta[-1]

    def _rescale(self, spread: Array, scale: Array) -> Array:
        return spread * scale[0] ** 2

    def _scale(self, spread: Array) -> Array:
        return jnp.full_like(spread, spread.max())

    def _log_volume(self, p: Array) -> Array:
        return (math.log(2 * self.size) - (self.size + 2) * jnp.log(self._precision(p))) / 2


class FullNormal(Gaussian):
    """T = x, then xᵢxⱼ in `tril_indices` order; the parameters are `mean` and `covariance`."""

    parameter_domain: ClassVar[str] = "a finite mean and a symmetric positive definite covariance"
    spread_name: ClassVar[str] = "covariance"

    @property
    def example(self) -> np.ndarray:
        return np.append(np.zeros(self.size), -np.eye(self.size)[self._pairs] / 2 + 0.0)

    @property
    def dim(self) -> int:
        return self.size * (self.size + 3) // 2

    @property
    def _pairs(self) -> tuple[np.ndarray, ...]:
        return np.tril_indices(self.size)

    def _cross(self, a: Array, b: Array) -> Array:
        rows, columns = self._pairs
        return pick(a, rows) * pick(b, columns)

    def _spread(self, central: Array) -> Array:
        return pick(central, places_in_triangle(self.size))

    def _precision(self, theta: Array) -> Array:
        return self._spread(theta[self.size :] * -(1 + np.equal(*self._pairs)).astype(theta.dtype))

    def _pack(self, precision: Array) -> Array:
        return triangle(precision) * (np.equal(*self._pairs) / 2 - 1).astype(precision.dtype)

    def _invert(self, spread: Array) -> tuple[Array, Array]:
        return invert(spread)

    def _times(self, spread: Array, vector: Array) -> Array:
        return spread @ vector

    def _diagonal(self, spread: Array) -> Array:
        return jnp.diagonal(spread)

    def _rescale(self, spread: Array, scale: Array) -> Array:
        return spread * jnp.outer(scale, scale)

    def _contains(self, p: Array) -> Array:
        return jnp.isfinite(p).all() & jnp.isfinite(self._invert(self._precision(p))[1])

    def _constrain(self, free: Array) -> Array:
        entries = self._spread(free[self.size :])
        root = jnp.tril(entries, -1) + jnp.diag(jnp.exp(jnp.diagonal(entries)))
        return jnp.concatenate([free[: self.size], self._pack(root @ root.T)])

    def _unconstrain(self, theta: Array) -> Array:
        root = jnp.linalg.cholesky(self._precision(theta))
        entries = jnp.tril(root, -1) + jnp.diag(jnp.log(jnp.diagonal(root)))
        return jnp.concatenate([theta[: self.size], triangle(entries)])

    def _natural(self, **params: Array) -> Array:
        covariance = params["covariance"]
        widths = jnp.sqrt(jnp.diagonal(covariance))
        symmetric = jnp.all(jnp.abs(covariance - covariance.T) <= 1e-4 * jnp.outer(widths, widths))
        return self._from_moments(params["mean"], jnp.where(symmetric, covariance + covariance.T, jnp.nan) / 2)

    def _to_expectation(self, theta: Array) -> Array:
        return self._psi_and_expectation(theta)[1]

    def _psi_and_expectation(self, theta: Array) -> tuple[Array, Array]:
        covariance, log_det = invert(self._precision(theta))
        mean = covariance @ theta[: self.size]
        psi = (theta[: self.size] @ mean - log_det + self.size * _LOG_2PI) / 2
        return psi, jnp.concatenate([mean, triangle(covariance) + self._cross(mean, mean)])

    def _covariance_times(self, theta: Array, eta: Array, v: Array) -> Array:
        mean, covariance, change = eta[: self.size], self._spread(self._central(eta)), self._precision(v)
        shift = covariance @ (v[: self.size] - change @ mean)
        stretch = -triangle(covariance @ change @ covariance)
        return jnp.concatenate([shift, stretch + self._cross(shift, mean) + self._cross(mean, shift)])

    def _distance(self, p: Array, q: Array) -> Array:
        # Affine maps preserve it, and θ keeps most digits where the narrower end is the standard normal.
        (means, covariances), volumes = jax.vmap(self._moments)(jnp.stack([p, q])), jax.vmap(self._log_volume)
        narrower = jnp.argmin(volumes(jnp.stack([p, q])))
        origin = jax.lax.stop_gradient(means[narrower])
        root = detached(lambda theta: jnp.linalg.cholesky(self._precision(theta)), jnp.stack([p, q])[narrower])
        return super()._distance(
            *jax.vmap(self._from_moments)((means - origin) @ root, root.T @ covariances @ root)
        )

    def _log_volume(self, p: Array) -> Array:
        return (self.size * math.log(2) - (self.size + 2) * invert(self._precision(p)).log_det) / 2

    def _statistics(self, z: Array, gaps: bool = False) -> Array:
        # One product of two gathers of (1, x) fuses into one loop, which a concatenation would not.
        z = jnp.concatenate([jnp.ones_like(z[:1]), jnp.where(jnp.isnan(z), 0, z) if gaps else z])
        rows, columns = self._pairs
        left, right = np.append(np.arange(self.size), rows) + 1, np.append(np.zeros(self.size, int), columns + 1)
        return pick(z, left) * pick(z, right)

    def _dot_statistics(self, theta: Array, z: Array, gaps: bool = False) -> Array:
        z = jnp.where(jnp.isnan(z), 0, z) if gaps else z
        return jnp.sum(z * (theta[: self.size, None] - self._precision(theta) / 2 @ z), 0)

    def _sum_statistics(self, weights: Array, z: Array, gaps: bool = False) -> Array:
        z = jnp.where(jnp.isnan(z), 0, z) if gaps else z
        return jnp.concatenate([z @ weights, triangle((z * weights) @ z.T)])

    def _block(self, spread: Array, kept: Array) -> Array:
        return jnp.where(kept & kept[:, None], spread, jnp.eye(self.size, dtype=spread.dtype))

    def _conditional(self, thetas: Array, z: Array, most: int) -> Conditional:
        return Conditional.of(thetas[:, : self.size], jax.vmap(self._precision)(thetas), z, min(most, self.size))

    def _log_missing(self, theta: Array, z: Array) -> Array:
        return self._conditional(theta[None], z, self.size).log_integral[0]

    def _coloured(self, noise: Array, spreads: Array, labels: Array) -> Array:
        roots = jax.lax.map(jnp.linalg.cholesky, spreads)
        if len(roots) > min(16, self.size):
            return jnp.sum(roots[labels] * noise[:, None], 2)
        # One matrix product with every root is faster than a small one for each row.
        every = (noise @ roots.reshape(-1, self.size).T).reshape(len(noise), len(roots), -1)
        return every[jnp.arange(len(noise)), labels]


_BY_COVARIANCE = {"full": FullNormal, "diag": DiagonalNormal, "spherical": SphericalNormal}


def MultivariateNormal(d: int, covariance: str = "full") -> Any:
    """The normal family on d columns, with a "full", "diag" or "spherical" covariance."""
    if covariance not in _BY_COVARIANCE:
        raise ValueError(
            f"covariance must be one of {list(_BY_COVARIANCE)}, not {covariance!r}. For a tied covariance, "
            'give the mixture shared=("covariance",).'
        )
    return _BY_COVARIANCE[covariance](d)
