"""The inverse Gaussian family and its generalisation."""

import math
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from infogeo.families.exponential import NamedFamily
from infogeo.families.positive import Gamma
from infogeo.numerics.bessel import bessel_k_nodes
from infogeo.numerics.newton import Root, match_gradient
from infogeo.numerics.rejection import sample_log_concave
from infogeo.numerics.special import safe_sqrt
from infogeo.numerics.status import Status


class InverseGaussian(NamedFamily):
    """The time that Brownian motion with drift takes to reach a level.

    ψ = −2√(θ₁θ₂) − ½ log(−2θ₂); T = (x, 1/x).
    """

    support: ClassVar[str] = "x > 0"
    parameter_domain: ClassVar[str] = "mean > 0 and shape > 0"

    @property
    def example(self) -> np.ndarray:
        return np.array([-0.5, -0.5])

    @property
    def _bounds(self) -> tuple[Any, Any]:
        return -np.inf, 0

    def _psi(self, theta: Array) -> Array:
        return -2 * jnp.sqrt(-theta[0]) * jnp.sqrt(-theta[1]) - jnp.log(-2 * theta[1]) / 2

    def _moments(self, theta: Array) -> tuple[Array, Array]:
        return jnp.sqrt(-theta[1]) / jnp.sqrt(-theta[0]), -2 * theta[1]

    def _log_volume(self, p: Array) -> Array:
        mean, shape = self._moments(p)
        return (math.log(2) + 3 * (jnp.log(mean) - jnp.log(shape))) / 2

    def _distance(self, p: Array, q: Array) -> Array:
        # The hyperbolic plane of the normal family, with 2/√mean for the mean and 1/√shape for the deviation.
        ratios = jnp.where(q < p, 1, -1) * jnp.log1p(jnp.where(q < p, (q - p) / p, (p - q) / q))
        mean, shape = self._moments(p)
        along = jnp.sqrt(shape / mean / 2) * jnp.expm1((ratios[0] - ratios[1]) / 4) * jnp.exp(ratios[1] / 4)
        return math.sqrt(8) * jnp.arcsinh(safe_sqrt(along**2 + jnp.sinh(ratios[1] / 4) ** 2))

    def _legendre(self, eta: Array, start: Array) -> Root:
        gap = eta[1] - 1 / eta[0]
        theta = self._natural(mean=eta[0], shape=1 / gap)
        resolved = (gap > 16 * jnp.finfo(eta.dtype).eps * eta[1]) & self._contains(theta)
        return Root(theta, jnp.where(resolved, Status.CONVERGED, Status.INFEASIBLE))

    def _params(self, theta: Array) -> dict[str, Array]:
        return dict(zip(("mean", "shape"), self._moments(theta), strict=True))

    def _natural(self, **params: Array) -> Array:
        return -params["shape"] / 2 / jnp.append(params["mean"] * jnp.abs(params["mean"]), 1)

    def _statistic(self, x: Array) -> Array:
        return jnp.stack([x, 1 / x])

    def _log_base(self, x: Array) -> Array:
        return -(math.log(2 * math.pi) + 3 * jnp.log(x)) / 2

    def _supports(self, x: Array) -> Array:
        return x > 0

    def _log_density(self, theta: Array, x: Array) -> Array:
        mean, shape = self._moments(theta)
        return self._log_base(x) + (jnp.log(shape) - shape / x * ((x - mean) / mean) ** 2) / 2

    def _entropy(self, theta: Array) -> Array:
        mean, shape = self._moments(theta)
        # log(x / mean) has the density of K's integrand at order −½.
        peak, offsets, _ = bessel_k_nodes(jnp.full_like(mean, -0.5), shape / mean)
        logs = peak + offsets
        mean_log = jax.nn.softmax(-logs / 2 - 2 * shape / mean * jnp.sinh(logs / 2) ** 2) @ logs + jnp.log(mean)
        return (math.log(2 * math.pi) + 1 - jnp.log(shape) + 3 * mean_log) / 2

    def _sample(self, key: Array, theta: Array) -> Array:
        # Michael, Schucany and Haas (1976), with the larger root first, since the smaller one cancels.
        (mean, shape), (drawing, choosing) = self._moments(theta), jax.random.split(key)
        half = jax.random.normal(drawing, (), theta.dtype) ** 2 * mean / shape / 2
        ratio = 1 + half + jnp.sqrt(half) * jnp.sqrt(half + 2)
        return mean * jnp.where(jax.random.uniform(choosing, (), theta.dtype) * (1 + ratio) < 1, ratio, 1 / ratio)


class GeneralizedInverseGaussian(NamedFamily):
    """The density x^(p − 1) · exp(−(a·x + b/x) / 2). Its limits b = 0 and a = 0 are gamma and inverse gamma.

    ψ = log(2Kₚ(√(ab))) + (p/2) log(b/a) at θ = (p − 1, −a/2, −b/2); T = (log x, x, 1/x).
    """

    support: ClassVar[str] = "x > 0"
    parameter_domain: ClassVar[str] = "a > 0 and b > 0"

    @property
    def example(self) -> np.ndarray:
        return np.array([0.0, -1.0, -1.0])

    @property
    def _bounds(self) -> tuple[Any, Any]:
        return -np.inf, [np.inf, 0, 0]

    def _around_peak(self, theta: Array) -> tuple[Array, Array, Array]:
        """The mode of log x, and K's rule around it."""
        roots = jnp.sqrt(-jax.lax.stop_gradient(theta[1:]))
        peak, offsets, step = bessel_k_nodes(theta[0] + 1, 2 * roots[0] * roots[1])
        return peak + jnp.log(roots[1] / roots[0]), offsets, step

    @staticmethod
    def _rise(theta: Array, peak: Array, offset: Array) -> Array:
        """The log-density of log x at peak + offset, less that at the peak."""
        # Not as expm1(±offset): in a large sum, jax 0.10 on a CPU takes the two for one and the same.
        tails = theta[1] * jnp.exp(peak + offset / 2) - theta[2] * jnp.exp(-peak - offset / 2)
        return (theta[0] + 1) * offset + 2 * jnp.sinh(offset / 2) * tails

    def _log_width(self, theta: Array) -> Array:
        """Minus the log-density of log x at its mode."""
        peak, offsets, step = self._around_peak(theta)
        return jnp.log(step * jnp.sum(jnp.exp(self._rise(theta, peak, offsets))))

    def _psi(self, theta: Array) -> Array:
        # Integrating in θ itself makes every derivative a cumulant, which a chain through √(ab) would cancel.
        peak = self._around_peak(theta)[0]
        return (theta[0] + 1) * peak + theta[1] * jnp.exp(peak) + theta[2] * jnp.exp(-peak) + self._log_width(theta)

    def _legendre(self, eta: Array, start: Array) -> Root:
        # ψ is not steep: the best point is on an edge if its mean of the remaining statistic is already too low.
        limits = jnp.finfo(eta.dtype)
        sides = jnp.stack([eta[:2], jnp.stack([-eta[0], eta[2]])])
        gammas = jax.vmap(Gamma()._legendre)(sides, sides)
        shapes, rates = gammas.value[:, 0] + 1, -gammas.value[:, 1]
        on_edge = (shapes > 1) & (rates <= (shapes - 1) * eta[:0:-1])
        vanishing = limits.eps**1.5 / eta[:0:-1]
        edges = jnp.where(
            on_edge[0],
            jnp.stack([shapes[0] - 1, -rates[0], -vanishing[0]]),
            jnp.stack([-shapes[1] - 1, -vanishing[1], -rates[1]]),
        )
        feasible = gammas.converged.all()
        inside = feasible & ~on_edge.any()

        # In units of the geometric mean, from the member with p = 0 and about the right spread.
        unit = jnp.exp(jax.lax.stop_gradient(eta[0]))
        units = jnp.stack([1, unit, 1 / unit])
        typical = jnp.array([0, 1.5, 1.5], eta.dtype)
        target = jnp.where(inside, eta.at[0].add(-jnp.log(unit)) / units, typical)
        guess = jnp.append(-1, -target[:0:-1] / (target[1] * target[2] - 1) / 2)
        root = match_gradient(self._psi, target, jax.lax.stop_gradient(guess), self._admits)
        status = jnp.where(inside, root.status, jnp.where(feasible, Status.BOUNDARY, Status.INFEASIBLE))
        return Root(jnp.where(inside, root.value / units, edges), status)

    def _params(self, theta: Array) -> dict[str, Array]:
        return {"p": theta[0] + 1, "a": -2 * theta[1], "b": -2 * theta[2]}

    def _natural(self, **params: Array) -> Array:
        return jnp.stack([params["p"] - 1, -params["a"] / 2, -params["b"] / 2])

    def _statistic(self, x: Array) -> Array:
        return jnp.stack([jnp.log(x), x, 1 / x])

    def _supports(self, x: Array) -> Array:
        return x > 0

    def _log_density(self, theta: Array, x: Array) -> Array:
        peak = self._around_peak(theta)[0]
        return self._rise(theta, peak, jnp.log(x) - peak) - self._log_width(theta) - jnp.log(x)

    def _sample(self, key: Array, theta: Array) -> Array:
        peak, log_width = self._around_peak(theta)[0], self._log_width(theta)
        offset = sample_log_concave(key, lambda u: self._rise(theta, peak, u) - log_width, 0 * peak, whole=False)
        return jnp.exp(peak + offset)
