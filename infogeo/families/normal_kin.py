"""Relatives of the normal families, by a change of variable or a fixed parameter."""

import math
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from infogeo.families.counts import known_numbers, positive_count
from infogeo.families.normal import DiagonalNormal, FullNormal, Gaussian, Normal
from infogeo.families.subfamily import Restriction
from infogeo.families.transformed import ChangeOfVariable
from infogeo.numerics.newton import Root
from infogeo.numerics.packed import triangle
from infogeo.numerics.precision import is_traced
from infogeo.numerics.special import softplus
from infogeo.numerics.status import Status


class NormalKnownVariance(Restriction):
    """Normal with a known variance Σ: a number, a vector of variances or a covariance matrix.

    ψ = θᵀΣθ/2 + constant; T = x.
    """

    family: Gaussian
    variance: Any

    support: ClassVar[str] = "finite values"
    parameter_domain: ClassVar[str] = "a finite mean"

    def __init__(self, variance: Any = 1.0):
        full = np.ndim(variance) == 2
        matrix = self.variance = known_numbers(variance, "variance", positive=not full, ranks=(0, 1, 2))
        if full and not is_traced(matrix):
            symmetric = matrix.shape[0] == matrix.shape[1] and np.allclose(matrix, matrix.T, 1e-6, 0)
            if not (symmetric and np.linalg.eigvalsh(matrix)[0] > 0):
                raise ValueError("A matrix given as variance must be symmetric and positive definite.")
        self.family = (FullNormal if full else DiagonalNormal)(len(matrix)) if matrix.ndim else Normal()

    @property
    def example(self) -> np.ndarray:
        return np.zeros(self.family.size)

    def _embed(self, theta: Array) -> Array:
        return jnp.concatenate([theta, self.family._pack(self.family._invert(self.variance)[0])])

    def _legendre(self, eta: Array, start: Array) -> Root:
        theta = self._natural(mean=eta)
        return Root(theta, jnp.where(jnp.isfinite(theta).all(), Status.CONVERGED, Status.INFEASIBLE))

    def _params(self, theta: Array) -> dict[str, Array]:
        return {"mean": self.family._times(self.variance, theta).reshape(self.event_shape)}

    def _natural(self, **params: Array) -> Array:
        return self.family._from_moments(params["mean"], self.variance)[: self.dim]


class CentredNormal(Restriction):
    """The members of a normal family whose mean is 0."""

    family: Gaussian

    def __init__(self, family: Gaussian):
        self.family = family

    @property
    def example(self) -> np.ndarray:
        return self.family.example[self.family.size :]

    def _embed(self, theta: Array) -> Array:
        return jnp.concatenate([jnp.zeros(self.family.size, theta.dtype), theta])

    def _constrain(self, free: Array) -> Array:
        return self._project(self.family._constrain(self._embed(free)))

    def _unconstrain(self, theta: Array) -> Array:
        return self._project(self.family._unconstrain(self._embed(theta)))

    def _legendre(self, eta: Array, start: Array) -> Root:
        theta, status = self.family._legendre(self._embed(eta), self._embed(start))
        return Root(self._project(theta), status)

    def _params(self, theta: Array) -> dict[str, Array]:
        return {name: value for name, value in self.family._params(self._embed(theta)).items() if name != "mean"}

    def _natural(self, **params: Array) -> Array:
        mean = jnp.zeros(self.event_shape, params[self.family.spread_name].dtype)
        return self._project(self.family._natural(mean=mean, **params))

    def _landmarks(self, z: Array, gaps: bool = False) -> Array:
        return self._each_row(self._statistic, z, jnp.nan if gaps else None)


class NormalKnownMean(ChangeOfVariable):
    """Normal with a known mean m: a number, or a vector, for which the parameter is `covariance`.

    ψ = ½ log(−π/θ); T = (x − m)².
    """

    mean: Any

    support: ClassVar[str] = "finite values"
    parameter_domain: ClassVar[str] = "a positive variance"

    def __init__(self, mean: Any = 0.0):
        self.mean = known_numbers(mean, "mean", positive=False, ranks=(0, 1))
        self.family = CentredNormal(FullNormal(len(self.mean)) if self.mean.ndim else Normal())

    def _forward(self, x: Array) -> Array:
        return x + self.mean

    def _inverse(self, y: Array) -> Array:
        return y - self.mean

    def _log_jacobian(self, y: Array) -> Array:
        return jnp.zeros((), y.dtype)

    def _mean_log_jacobian(self, theta: Array) -> Array:
        return self._log_jacobian(theta)


class HalfNormal(ChangeOfVariable):
    """The size of a centred normal variable, whose standard deviation is `scale`.

    ψ = ½ log(−π/θ); T = x².
    """

    support: ClassVar[str] = "x ≥ 0"
    parameter_domain: ClassVar[str] = "scale > 0"

    def __init__(self):
        self.family = CentredNormal(Normal())

    def _forward(self, x: Array) -> Array:
        return jnp.abs(x)

    def _inverse(self, y: Array) -> Array:
        return y

    def _in_image(self, y: Array) -> Array:
        return y >= 0

    def _log_jacobian(self, y: Array) -> Array:
        return jnp.full_like(y, math.log(2))  # the two sides fold onto one

    def _mean_log_jacobian(self, theta: Array) -> Array:
        return self._log_jacobian(theta[0])

    def _params(self, theta: Array) -> dict[str, Array]:
        return {"scale": 1 / jnp.sqrt(-2 * theta[0])}

    def _natural(self, **params: Array) -> Array:
        return self.family._natural(variance=params["scale"] * jnp.abs(params["scale"]))


class LogNormal(ChangeOfVariable):
    """log x is normal, with this `mean` and `variance`. A variance given here is known, and T is log x alone.

    ψ = −θ₁²/(4θ₂) + ½ log(−π/θ₂); T = (log x, log² x).
    """

    support: ClassVar[str] = "x > 0"
    parameter_domain: ClassVar[str] = Normal.parameter_domain

    def __init__(self, variance: float | None = None):
        self.family = Normal() if variance is None else NormalKnownVariance(known_numbers(variance, "variance"))

    def _forward(self, x: Array) -> Array:
        limits = jnp.finfo(x.dtype)
        return jnp.clip(jnp.exp(x), limits.tiny, limits.max)

    def _inverse(self, y: Array) -> Array:
        return jnp.log(y)

    def _log_jacobian(self, y: Array) -> Array:
        return -jnp.log(y)

    def _mean_log_jacobian(self, theta: Array) -> Array:
        return -self._to_expectation(theta)[0]

    def _landmarks(self, z: Array, gaps: bool = False) -> Array:
        return self._inverse(z)


class SoftplusNormal(LogNormal):
    """u = log(eˣ − 1) is normal, with this `mean` and `variance`. A variance given here is known.

    ψ = −θ₁²/(4θ₂) + ½ log(−π/θ₂); T = (u, u²).
    """

    def _forward(self, x: Array) -> Array:
        return jnp.maximum(softplus(x), jnp.finfo(x.dtype).tiny)

    def _inverse(self, y: Array) -> Array:
        return y - self._log_jacobian(y)

    def _log_jacobian(self, y: Array) -> Array:
        return -jnp.log(-jnp.expm1(-y))

    def _mean_log_jacobian(self, theta: Array) -> Array:
        # E[softplus(−u)], by a trapezoidal rule that is finest at the bend, or the nearest end to it.
        mean = self._to_expectation(theta)[0]
        deviation = jnp.sqrt(self._metric(theta)[0, 0])
        bend, fineness = jnp.clip(-mean / deviation, -9, 9), jnp.minimum(1, 1 / deviation)
        reach = jnp.arcsinh(18 / fineness)
        grid = reach * jnp.linspace(-1, 1, 1025, dtype=theta.dtype)
        scores = bend + fineness * jnp.sinh(grid)
        weights = jnp.cosh(grid) * jnp.exp(-(scores**2) / 2)
        return weights @ softplus(-mean - deviation * scores) / weights.sum()


class ComplexNormal(Restriction):
    """The circular complex normal in d dimensions. A row, like `mean`, holds d real and then d imaginary parts.

    ψ = μᴴΓ⁻¹μ + log det(πΓ) for mean μ and covariance Γ; T = (x, −Re xxᴴ − Im xxᴴ).
    """

    family: FullNormal

    support: ClassVar[str] = "finite values"
    parameter_domain: ClassVar[str] = "a finite mean and a Hermitian positive definite covariance"

    def __init__(self, d: int = 1):
        self.family = FullNormal(2 * positive_count(d, "The number of complex columns"))

    @property
    def example(self) -> np.ndarray:
        return np.append(np.zeros(self.family.size), np.eye(self.family.size // 2))

    # A Hermitian A + iB is stored as A + B, and acts on real vectors as [[A, −B], [B, A]].

    def _hermitian(self, vector: Array) -> tuple[Array, Array]:
        stored = vector[self.family.size :].reshape(self.family.size // 2, -1)
        return (stored + stored.T) / 2, (stored - stored.T) / 2

    @staticmethod
    def _as_real(real: Array, imaginary: Array) -> Array:
        return jnp.block([[real, -imaginary], [imaginary, real]])

    def _read(self, whole: Array) -> Array:
        """The inverse of `_embed`."""
        size = self.family.size
        blocks = self.family._precision(whole)[:, : size // 2].reshape(2, -1)
        return jnp.concatenate([whole[:size], blocks.sum(0) / 2])

    def _embed(self, theta: Array) -> Array:
        precision = 2 * self._as_real(*self._hermitian(theta))
        return jnp.concatenate([theta[: self.family.size], self.family._pack(precision)])

    def _constrain(self, free: Array) -> Array:
        entries = free[self.family.size :].reshape(self.family.size // 2, -1)
        root = jnp.tril(entries, -1) + 1j * jnp.triu(entries, 1).T + jnp.diag(jnp.exp(jnp.diagonal(entries)))
        precision = root @ root.conj().T
        return jnp.append(free[: self.family.size], precision.real + precision.imag)

    def _unconstrain(self, theta: Array) -> Array:
        real, imaginary = self._hermitian(theta)
        root = jnp.linalg.cholesky(real + 1j * imaginary)
        entries = jnp.tril(root.real, -1) + root.imag.T + jnp.diag(jnp.log(jnp.diagonal(root.real)))
        return jnp.append(theta[: self.family.size], entries)

    def _legendre(self, eta: Array, start: Array) -> Root:
        mean = eta[: self.family.size]
        turned = jnp.concatenate([-mean[len(mean) // 2 :], mean[: len(mean) // 2]])
        # The second moments of the circular normal with these statistics.
        circular = self._as_real(*self._hermitian(-eta)) + jnp.outer(mean, mean) - jnp.outer(turned, turned)
        whole = jnp.concatenate([mean, triangle(circular) / 2])
        theta, status = self.family._legendre(whole, self._embed(start))
        return Root(self._read(theta), status)

    def _params(self, theta: Array) -> dict[str, Array]:
        mean, covariance = self.family._moments(self._embed(theta))
        real, imaginary = jnp.split(2 * covariance[:, : len(mean) // 2], 2)
        return {"mean": mean, "covariance_real": real, "covariance_imaginary": imaginary}

    def _natural(self, **params: Array) -> Array:
        covariance = self._as_real(params["covariance_real"], params["covariance_imaginary"]) / 2
        return self._read(self.family._natural(mean=params["mean"], covariance=covariance))
