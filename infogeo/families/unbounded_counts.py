"""Families on the whole numbers that are wider or narrower than the Poisson."""

import math
from collections.abc import Callable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from infogeo.families.counts import is_count, known_numbers
from infogeo.families.discrete import Poisson, log_masses
from infogeo.families.exponential import NamedFamily
from infogeo.numerics.newton import Root
from infogeo.numerics.scalar import polish_root
from infogeo.numerics.special import log1p_ratio, log_gamma, softplus, stirling_error


def log_complement(x: Array) -> Array:
    """log(1 − eˣ) for x < 0, with derivatives that keep their digits at both ends."""
    near = x > -1
    return jnp.where(near, jnp.log(-jnp.expm1(jnp.maximum(x, -2))), jnp.log1p(-jnp.exp(jnp.minimum(x, -0.5))))


def log_rising(start: Array, steps: Array) -> Array:
    """log Γ(start + steps) − log Γ(start), without the cancellation at a large start."""
    end = start + steps
    ratio = jnp.where(2 * steps > -start, jnp.log1p(steps / start), jnp.log(end / start))
    return (start - 0.5) * ratio + steps * (jnp.log(end) - 1) + stirling_error(end) - stirling_error(start)


def over_log_time(integrand: Callable[[Array], Array], dtype: Any, until: float = 5.0) -> Array:
    """∫ integrand(t) dt / t over t > 0. Means of logs and log-factorials are such integrals of E[exp(−tx)]."""
    return jnp.sum(integrand(jnp.exp(jnp.arange(-70, until, 0.25, dtype=dtype)))) / 4


class NegativeBinomial(NamedFamily):
    """Failures before the r-th success, with r = `size` known. `probability` is that of a success.

    ψ = −r log(1 − exp θ); T = x.
    """

    size: Any

    support: ClassVar[str] = "whole numbers from 0 up"
    parameter_domain: ClassVar[str] = "0 < probability < 1"

    def __init__(self, size: float):
        self.size = known_numbers(size, "size")

    @property
    def example(self) -> np.ndarray:
        return np.array([-1.0])

    @property
    def _bounds(self) -> tuple[Any, Any]:
        return -np.inf, 0

    def _psi(self, theta: Array) -> Array:
        return -self.size * log_complement(theta[0])

    def _legendre(self, eta: Array, start: Array) -> Root:
        log_odds, status = log_masses(eta / self.size)
        return Root(-softplus(-log_odds), status)

    def _params(self, theta: Array) -> dict[str, Array]:
        return {"probability": -jnp.expm1(theta[0])}

    def _natural(self, **params: Array) -> Array:
        return jnp.log1p(-params["probability"])[None]

    def _statistic(self, x: Array) -> Array:
        return x[None]

    def _log_base(self, x: Array) -> Array:
        larger, smaller = jnp.maximum(x + 1, self.size), jnp.minimum(x + 1, self.size)
        return log_rising(larger, smaller - 1) - log_gamma(smaller)

    def _supports(self, x: Array) -> Array:
        return is_count(x)

    def _entropy(self, theta: Array) -> Array:
        odds = 1 / jnp.expm1(-theta[0])

        def mean_log_base(t: Array) -> Array:  # Malmstén's formula for log Γ
            escaped = -jnp.expm1(-self.size * jnp.log1p(-odds * jnp.expm1(-t)))
            return escaped * (jnp.expm1(-self.size * t) - jnp.expm1(-t)) / jnp.expm1(-t)

        return super()._entropy(theta) - over_log_time(mean_log_base, theta.dtype, until=30)

    def _sample(self, key: Array, theta: Array) -> Array:
        mixing, counting = jax.random.split(key)
        log_rate = jax.random.loggamma(mixing, self.size, (), theta.dtype) + theta - log_complement(theta)
        return Poisson()._sample(counting, log_rate)


class Geometric(NegativeBinomial):
    """Failures before the first success, so counted from 0. `probability` is that of a success.

    ψ = −log(1 − exp θ); T = x.
    """

    def __init__(self):
        super().__init__(1)

    def _log_base(self, x: Array) -> Array:
        return jnp.zeros_like(x)

    _entropy = NamedFamily._entropy

    def _sample(self, key: Array, theta: Array) -> Array:
        return jnp.floor(jax.random.exponential(key, (), theta.dtype) / -theta[0])


class Logarithmic(NamedFamily):
    """Fisher's log-series, with mass in proportion to `probability`ˣ / x.

    ψ = log(−log(1 − exp θ)); T = x.
    """

    support: ClassVar[str] = "whole numbers from 1 up"
    parameter_domain: ClassVar[str] = "0 < probability < 1"

    @property
    def example(self) -> np.ndarray:
        return np.array([-1.0])

    @property
    def _bounds(self) -> tuple[Any, Any]:
        return -np.inf, 0

    @staticmethod
    def _beyond_one(theta: Array) -> Array:
        """ψ − θ, whose slope is the mean of x − 1."""
        rare = theta < -1
        near, far = jnp.where(rare, -1, theta), jnp.where(rare, theta, -1)
        return jnp.where(rare, jnp.log(log1p_ratio(-jnp.exp(far))), jnp.log(-log_complement(near)) - near)

    def _psi(self, theta: Array) -> Array:
        return theta[0] + self._beyond_one(theta[0])

    def _legendre(self, eta: Array, start: Array) -> Root:
        target, status = log_masses(eta[0] - 1, slack=256)

        def residual(logit: Array) -> Array:
            return jnp.log(jax.grad(self._beyond_one)(-softplus(-logit))) - target

        return Root(-softplus(-polish_root(residual, target + math.log(2), steps=6))[None], status)

    def _params(self, theta: Array) -> dict[str, Array]:
        return {"probability": jnp.exp(theta[0])}

    def _natural(self, **params: Array) -> Array:
        return jnp.log(params["probability"])[None]

    def _statistic(self, x: Array) -> Array:
        return x[None]

    def _log_base(self, x: Array) -> Array:
        return -jnp.log(x)

    def _supports(self, x: Array) -> Array:
        return is_count(x - 1)

    def _entropy(self, theta: Array) -> Array:
        def mean_log(t: Array) -> Array:  # Frullani's integral for the logarithm
            return jnp.expm1(-t) - jnp.log1p(-jnp.expm1(-t) / jnp.expm1(-theta[0])) / log_complement(theta[0])

        return super()._entropy(theta) + over_log_time(mean_log, theta.dtype)

    def _sample(self, key: Array, theta: Array) -> Array:
        # A geometric variable whose ratio is itself random (Kemp, 1981).
        mixing, waiting = 1 - jax.random.uniform(key, (2,), theta.dtype)
        return 1 + jnp.floor(jnp.log(waiting) / log_complement(mixing * log_complement(theta[0])))
