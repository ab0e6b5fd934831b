"""Families on positive definite matrices, alone or beside a normal mean.

Densities are against Lebesgue measure on the entries of the lower triangle.
"""

import math
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from infogeo.families.counts import positive_count
from infogeo.families.exponential import NamedFamily
from infogeo.families.normal import FullNormal
from infogeo.families.normal_kin import CentredNormal
from infogeo.families.transformed import ChangeOfVariable
from infogeo.numerics.linalg import cholesky, invert
from infogeo.numerics.newton import Root
from infogeo.numerics.packed import triangle
from infogeo.numerics.scalar import polish_root
from infogeo.numerics.special import log_gamma, log_minus_digamma
from infogeo.numerics.status import Status


def _inverted_scale(params: dict[str, Array]) -> dict[str, Array]:
    return params | {"scale": invert(params["scale"]).matrix}


class Wishart(NamedFamily):
    """d × d scatter matrices. A row of data is one matrix, or its d² entries.

    ψ = log Γ_d(n/2) + (n/2) log det(2V) for n degrees of freedom and scale V; T = (log det x, lower triangle of x).
    """

    size: int = eqx.field(static=True)

    support: ClassVar[str] = "symmetric positive definite matrices"
    parameter_domain: ClassVar[str] = "degrees_of_freedom > d − 1 and a symmetric positive definite scale"

    def __init__(self, d: int):
        self.size = positive_count(d, "The size of the matrices")

    @property
    def _normal(self) -> FullNormal:
        return FullNormal(self.size)

    @property
    def _centred(self) -> CentredNormal:
        """The family whose θ is this one's after its first entry, with the scale as its covariance."""
        return CentredNormal(self._normal)

    @property
    def example(self) -> np.ndarray:
        return np.append(1.0, self._centred.example)

    @property
    def event_shape(self) -> tuple[int, ...]:
        return self.size, self.size

    @property
    def _placeholder(self) -> Any:
        return np.eye(self.size)

    def _shapes(self, least: Array) -> Array:
        """The gamma shapes of Bartlett's decomposition, down to the least, which is θ₁ + 1."""
        return least + jnp.arange(self.size, dtype=least.dtype)[::-1] / 2

    def _psi(self, theta: Array) -> Array:
        shapes = self._shapes(theta[0] + 1)
        log_det = invert(self._normal._precision(self._centred._embed(theta[1:])) / 2).log_det
        return log_gamma(shapes).sum() - shapes[0] * log_det + self.size * (self.size - 1) / 4 * math.log(math.pi)

    def _contains(self, p: Array) -> Array:
        return (p[0] > -1) & jnp.isfinite(p[0]) & self._centred._contains(p[1:])

    def _constrain(self, free: Array) -> Array:
        return jnp.append(jnp.expm1(free[0]), self._centred._constrain(free[1:]))

    def _unconstrain(self, theta: Array) -> Array:
        return jnp.append(jnp.log1p(theta[0]), self._centred._unconstrain(theta[1:]))

    def _legendre(self, eta: Array, start: Array) -> Root:
        mean = self._normal._spread(eta[1:])
        inverse = invert(mean)
        gap = inverse.log_det - eta[0]
        rounding = jnp.abs(eta[0]) + jnp.sum(jnp.abs(inverse.matrix * mean))
        resolved = gap > 16 * jnp.finfo(eta.dtype).eps * rounding
        target = jnp.log(jnp.where(resolved, gap, 1))

        def residual(log_least: Array) -> Array:
            shapes = self._shapes(jnp.exp(log_least))
            lags = jnp.arange(self.size, dtype=eta.dtype) / 2
            return jnp.log(jnp.sum(log_minus_digamma(shapes) + jnp.log1p(lags / shapes))) - target

        least = jnp.exp(polish_root(residual, math.log(self.size) - target, steps=8))
        theta = jnp.append(least - 1, self._normal._pack(2 * self._shapes(least)[0] * inverse.matrix))
        return Root(theta, jnp.where(resolved & self._contains(theta), Status.CONVERGED, Status.INFEASIBLE))

    def _params(self, theta: Array) -> dict[str, Array]:
        scale = self._centred._params(theta[1:])["covariance"]
        return {"degrees_of_freedom": 2 * theta[0] + self.size + 1, "scale": scale}

    def _natural(self, **params: Array) -> Array:
        first = (params["degrees_of_freedom"] - self.size - 1) / 2
        return jnp.append(first, self._centred._natural(covariance=params["scale"]))

    def _statistic(self, x: Array) -> Array:
        return jnp.append(invert(x).log_det, triangle(x))

    def _supports(self, x: Array) -> Array:
        widths = jnp.sqrt(jnp.diagonal(x))
        return jnp.isfinite(invert(x).log_det) & jnp.all(jnp.abs(x - x.T) <= 1e-4 * jnp.outer(widths, widths))

    def _sample(self, key: Array, theta: Array) -> Array:
        diagonal, below = jax.random.split(key)
        limits = jnp.finfo(theta.dtype)
        squares = 2 * jax.random.gamma(diagonal, self._shapes(theta[0] + 1), dtype=theta.dtype)
        root = jnp.tril(jax.random.normal(below, self.event_shape, theta.dtype), -1) + jnp.diag(jnp.sqrt(squares))
        root = cholesky(self._params(theta)["scale"]) @ root
        draw = root @ root.T
        # Few degrees of freedom give draws that rounding would make singular, off the support.
        return draw + jnp.diag(4 * self.size * limits.eps * jnp.diagonal(draw) + limits.tiny)


class InverseWishart(ChangeOfVariable):
    """The inverse of a Wishart matrix, whose scale is the inverse of this `scale`.

    ψ = log Γ_d(n/2) − (n/2) log det(S/2) for scale S; T = (−log det x, lower triangle of x⁻¹).
    """

    support: ClassVar[str] = Wishart.support
    parameter_domain: ClassVar[str] = Wishart.parameter_domain

    def __init__(self, d: int):
        self.family = Wishart(d)

    def _forward(self, x: Array) -> Array:
        return invert(x).matrix

    def _inverse(self, y: Array) -> Array:
        return self._forward(y)

    def _in_image(self, y: Array) -> Array:
        return self.family._supports(y)

    def _log_jacobian(self, y: Array) -> Array:
        size = y.shape[1]
        return -(size + 1) * invert(y[-size:]).log_det

    def _mean_log_jacobian(self, theta: Array) -> Array:
        return (self.event_shape[1] + 1) * self._to_expectation(theta)[0]

    def _params(self, theta: Array) -> dict[str, Array]:
        return _inverted_scale(self.family._params(theta))

    def _natural(self, **params: Array) -> Array:
        return self.family._natural(**_inverted_scale(params))


class NormalWishart(NamedFamily):
    """A Wishart precision Λ and a mean μ ~ N(`mean`, (`count` · Λ)⁻¹). An observation is Λ with μ on top.

    ψ = the Wishart's + (d/2) log(2π/count); T = (the Wishart's, Λμ, μᵀΛμ).
    """

    wishart: Wishart

    support: ClassVar[str] = "a finite mean above a symmetric positive definite matrix"
    parameter_domain: ClassVar[str] = f"count > 0, {Wishart.parameter_domain}"

    def __init__(self, d: int):
        self.wishart = Wishart(d)

    @property
    def example(self) -> np.ndarray:
        return np.concatenate([self.wishart.example, np.zeros(self.wishart.size), [-0.5]])

    @property
    def event_shape(self) -> tuple[int, ...]:
        return self.wishart.size + 1, self.wishart.size

    @property
    def _placeholder(self) -> Any:
        return np.eye(self.wishart.size + 1, self.wishart.size, -1).reshape(self.event_shape)

    def _coupling(self, mean: Array, count: Array) -> Array:
        """What the normal factor adds to the Wishart's θ."""
        return jnp.append(0.5, self.wishart._normal._pack(count * jnp.outer(mean, mean)))

    def _split(self, theta: Array) -> tuple[Array, Array, Array]:
        """The Wishart's θ, the mean and the count."""
        count = -2 * theta[-1]
        mean = theta[self.wishart.dim : -1] / count
        return theta[: self.wishart.dim] - self._coupling(mean, count), mean, count

    def _join(self, marginal: Array, mean: Array, count: Array) -> Array:
        return jnp.concatenate([marginal + self._coupling(mean, count), count * mean, -count[None] / 2])

    def _psi(self, theta: Array) -> Array:
        marginal, _, count = self._split(theta)
        return self.wishart._psi(marginal) + self.wishart.size / 2 * jnp.log(2 * math.pi / count)

    def _contains(self, p: Array) -> Array:
        return (p[-1] < 0) & self.wishart._contains(self._split(p)[0])

    def _constrain(self, free: Array) -> Array:
        cut = self.wishart.dim
        return self._join(self.wishart._constrain(free[:cut]), free[cut:-1], jnp.exp(free[-1]))

    def _unconstrain(self, theta: Array) -> Array:
        marginal, mean, count = self._split(theta)
        return jnp.concatenate([self.wishart._unconstrain(marginal), mean, jnp.log(count)[None]])

    def _legendre(self, eta: Array, start: Array) -> Root:
        cut = self.wishart.dim
        marginal, status = self.wishart._legendre(eta[:cut], start[:cut])
        mean = invert(self.wishart._normal._spread(eta[1:cut])).matrix @ eta[cut:-1]
        spread = eta[-1] - mean @ eta[cut:-1]
        theta = self._join(marginal, mean, self.wishart.size / spread)
        resolved = (spread > 64 * jnp.finfo(eta.dtype).eps * eta[-1]) & self._contains(theta)
        return Root(theta, jnp.where(resolved, status, Status.INFEASIBLE))

    def _params(self, theta: Array) -> dict[str, Array]:
        marginal, mean, count = self._split(theta)
        return {"mean": mean, "count": count} | self.wishart._params(marginal)

    def _natural(self, **params: Array) -> Array:
        return self._join(self.wishart._natural(**params), params["mean"], params["count"])

    def _parts(self, x: Array) -> tuple[Array, Array]:
        rows = x.reshape(-1, self.wishart.size)
        return rows[0], rows[1:]

    def _statistic(self, x: Array) -> Array:
        location, precision = self._parts(x)
        pulled = precision @ location
        return jnp.concatenate([self.wishart._statistic(precision), pulled, (location @ pulled)[None]])

    def _supports(self, x: Array) -> Array:
        return jnp.isfinite(x).all() & self.wishart._supports(self._parts(x)[1])

    def _sample(self, key: Array, theta: Array) -> Array:
        (marginal, mean, count), (scattering, locating) = self._split(theta), jax.random.split(key)
        precision = self.wishart._sample(scattering, marginal)
        noise = cholesky(precision) @ jax.random.normal(locating, mean.shape, mean.dtype)
        location = mean + invert(precision).matrix @ noise / jnp.sqrt(count)
        return jnp.append(location, precision).reshape(self.event_shape)


class NormalGamma(NormalWishart):
    """Pairs (μ, τ) of a gamma precision τ and a mean μ ~ N(`mean`, 1/(`count` · τ)).

    ψ = log Γ(shape) − shape · log rate + ½ log(2π/count); T = (log τ, τ, τμ, τμ²).
    """

    support: ClassVar[str] = "a finite mean and a positive precision"
    parameter_domain: ClassVar[str] = "count > 0, shape > 0 and rate > 0"

    def __init__(self):
        super().__init__(1)

    @property
    def event_shape(self) -> tuple[int, ...]:
        return (2,)

    def _params(self, theta: Array) -> dict[str, Array]:
        marginal, mean, count = self._split(theta)
        return {"mean": mean[0], "count": count, "shape": marginal[0] + 1, "rate": -marginal[1]}

    def _natural(self, **params: Array) -> Array:
        return self._join(jnp.stack([params["shape"] - 1, -params["rate"]]), params["mean"][None], params["count"])


class NormalInverseWishart(InverseWishart):
    """An inverse Wishart covariance Σ and a mean μ ~ N(`mean`, Σ/`count`). An observation is Σ with μ on top.

    ψ = the inverse Wishart's + (d/2) log(2π/count); T = (the inverse Wishart's, Σ⁻¹μ, μᵀΣ⁻¹μ).
    """

    support: ClassVar[str] = NormalWishart.support
    parameter_domain: ClassVar[str] = NormalWishart.parameter_domain

    def __init__(self, d: int):
        self.family = NormalWishart(d)

    def _forward(self, x: Array) -> Array:
        return jnp.concatenate([x[:1], invert(x[1:]).matrix])
