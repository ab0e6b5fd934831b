"""Families on counts and categories."""

import math
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from infogeo.families.counts import is_count, positive_count
from infogeo.families.exponential import NamedFamily
from infogeo.families.round_geodesics import sphere_angle, sphere_path
from infogeo.geometry.manifold import Path, is_exactly
from infogeo.numerics.newton import Root
from infogeo.numerics.special import exp_excess, log_gamma, log_sum_exp, softplus, stirling_error
from infogeo.numerics.status import Status


def log_masses(masses: Array, slack: float = 0.0) -> Root:
    """The logs of masses that may have reached the boundary 0, or passed it by `slack` roundings.

    There the log stops at a mass too small to move any sum, so that scores stay finite.
    """
    limits = jnp.finfo(masses.dtype)
    status = jnp.where(jnp.all(masses > 0), Status.CONVERGED, Status.BOUNDARY)
    feasible = jnp.all((masses >= -slack * limits.eps) & jnp.isfinite(masses))
    logs = jnp.log(jnp.where(masses > 0, masses, limits.eps**2))
    return Root(logs, jnp.where(feasible, status, Status.INFEASIBLE))


class Binomial(NamedFamily):
    """Successes in a known number of trials. T = x; the parameter is `probability`."""

    trials: int = eqx.field(static=True)

    support: ClassVar[str] = "whole numbers from 0 to the number of trials"
    parameter_domain: ClassVar[str] = "0 < probability < 1"

    def __init__(self, trials: int):
        self.trials = positive_count(trials, "trials")

    @property
    def example(self) -> np.ndarray:
        return np.zeros(1)

    def _psi(self, theta: Array) -> Array:
        return float(self.trials) * softplus(theta[0])

    def _distance(self, p: Array, q: Array) -> Array:
        return math.sqrt(self.trials) * Categorical(2)._distance(p, q)

    def _path(self, p: Array, q: Array, delta: Any) -> Path:
        return Categorical(2)._path(p, q, delta) if is_exactly(delta, 0.5) else super()._path(p, q, delta)

    def _legendre(self, eta: Array, start: Array) -> Root:
        logs, status = log_masses(jnp.append(eta, float(self.trials) - eta) / float(self.trials), slack=256)
        return Root(logs[:1] - logs[1:], status)

    def _params(self, theta: Array) -> dict[str, Array]:
        return {"probability": jax.nn.sigmoid(theta[0])}

    def _natural(self, **params: Array) -> Array:
        return jax.scipy.special.logit(params["probability"])[None]

    def _statistic(self, x: Array) -> Array:
        return x[None]

    def _log_base(self, x: Array) -> Array:
        return math.lgamma(self.trials + 1) - log_gamma(x + 1) - log_gamma(float(self.trials) - x + 1)

    def _supports(self, x: Array) -> Array:
        return is_count(x, float(self.trials))

    def _log_density(self, theta: Array, x: Array) -> Array:
        return self._log_base(x) - x * softplus(-theta[0]) - (float(self.trials) - x) * softplus(theta[0])

    def _entropy(self, theta: Array) -> Array:
        logs = jax.vmap(lambda x: self._log_density(theta, x))(jnp.arange(self.trials + 1, dtype=theta.dtype))
        return -jnp.exp(logs) @ logs

    def _sample(self, key: Array, theta: Array) -> Array:
        return jax.random.binomial(key, float(self.trials), jax.nn.sigmoid(theta[0]), dtype=theta.dtype)


class Bernoulli(Binomial):
    """T = x, which is 0 or 1; the parameter is `probability`."""

    support: ClassVar[str] = "the values 0 and 1"

    def __init__(self):
        self.trials = 1

    def _log_base(self, x: Array) -> Array:
        return jnp.zeros_like(x)

    def _sample(self, key: Array, theta: Array) -> Array:
        return jax.random.bernoulli(key, jax.nn.sigmoid(theta[0]))


class Categorical(NamedFamily):
    """Codes 0 … classes − 1. θᵢ = log(pᵢ / p_last); the parameter is `probability`, one per class."""

    classes: int = eqx.field(static=True)

    support: ClassVar[str] = "whole-number codes from 0 to classes − 1"
    parameter_domain: ClassVar[str] = "positive probabilities that sum to 1"

    def __init__(self, classes: int):
        self.classes = positive_count(classes, "classes", least=2)

    @property
    def example(self) -> np.ndarray:
        return np.zeros(self.classes - 1)

    def _psi(self, theta: Array) -> Array:
        return log_sum_exp(jnp.append(theta, 0))

    def _log_probabilities(self, theta: Array) -> Array:
        logits = jnp.append(theta, 0)
        logits -= jax.lax.stop_gradient(logits.max())
        return logits - log_sum_exp(logits)

    def _log_volume(self, p: Array) -> Array:
        return self._log_probabilities(p).sum() / 2

    def _metric_solve(self, p: Array, v: Array) -> Array:
        odds = jnp.exp(-self._log_probabilities(p))
        return v * odds[:-1] + v.sum() * odds[-1]

    def _distance(self, p: Array, q: Array) -> Array:
        return 2 * sphere_angle(self._log_probabilities(p), self._log_probabilities(q), jnp.append(p - q, 0))

    def _path(self, p: Array, q: Array, delta: Any) -> Path:
        if not is_exactly(delta, 0.5):
            return super()._path(p, q, delta)
        logits = sphere_path(self._log_probabilities(p), self._log_probabilities(q), self._distance(p, q) / 2)
        return lambda t: logits(t)[:-1] - logits(t)[-1]

    def _legendre(self, eta: Array, start: Array) -> Root:
        logs, status = log_masses(jnp.append(eta, 1 - eta.sum()), slack=256)
        return Root(logs[:-1] - logs[-1], status)

    def _params(self, theta: Array) -> dict[str, Array]:
        return {"probability": jnp.exp(self._log_probabilities(theta))}

    def _natural(self, **params: Array) -> Array:
        logs = jnp.log(params["probability"])
        return jnp.where(jnp.abs(params["probability"].sum() - 1) < 1e-4, logs[:-1] - logs[-1], jnp.nan)

    def _statistic(self, x: Array) -> Array:
        return (x == jnp.arange(self.classes - 1, dtype=x.dtype)).astype(x.dtype)

    def _supports(self, x: Array) -> Array:
        return is_count(x, self.classes - 1)

    def _log_density(self, theta: Array, x: Array) -> Array:
        return self._log_probabilities(theta)[x.astype(jnp.int32)]

    def _entropy(self, theta: Array) -> Array:
        logs = self._log_probabilities(theta)
        return -jnp.exp(logs) @ logs

    def _landmarks(self, z: Array, gaps: bool = False) -> Array:
        indicators = (z == jnp.arange(self.classes, dtype=z.dtype)[:, None]).astype(z.dtype)
        return jnp.where(jnp.isnan(z), jnp.nan, indicators)

    def _sample(self, key: Array, theta: Array) -> Array:
        return jax.random.categorical(key, jnp.append(theta, 0))


class Poisson(NamedFamily):
    """T = x; the parameter is `rate`."""

    support: ClassVar[str] = "whole numbers from 0 up"
    parameter_domain: ClassVar[str] = "rate > 0"

    @property
    def example(self) -> np.ndarray:
        return np.zeros(1)

    def _psi(self, theta: Array) -> Array:
        return jnp.exp(theta[0])

    def _distance(self, p: Array, q: Array) -> Array:
        return -2 * jnp.exp(jnp.maximum(p, q)[0] / 2) * jnp.expm1(-jnp.abs(p - q)[0] / 2)

    def _legendre(self, eta: Array, start: Array) -> Root:
        return log_masses(eta)

    def _params(self, theta: Array) -> dict[str, Array]:
        return {"rate": jnp.exp(theta[0])}

    def _natural(self, **params: Array) -> Array:
        return jnp.log(params["rate"])[None]

    def _statistic(self, x: Array) -> Array:
        return x[None]

    def _log_base(self, x: Array) -> Array:
        return -log_gamma(x + 1)

    def _supports(self, x: Array) -> Array:
        return is_count(x)

    def _log_density(self, theta: Array, x: Array) -> Array:
        # The saddle-point form: x·θ − eᶿ − log x! cancels to nothing at large counts.
        count = jnp.where(x > 0, x, 1)
        deviance = count * exp_excess(theta[0] - jnp.log(count))
        saddle = -deviance - jnp.log(2 * jnp.pi * count) / 2 - stirling_error(count)
        return jnp.where(x > 0, saddle, -jnp.exp(theta[0]))

    def _entropy(self, theta: Array) -> Array:
        large = theta[0] > math.log(600)
        counts = jnp.arange(850, dtype=theta.dtype)
        logs = jax.vmap(lambda x: self._log_density(jnp.where(large, 0, theta), x))(counts)
        inverse = jnp.exp(-jnp.where(large, theta[0], 0))
        series = inverse * (1 / 12 + inverse * (1 / 24 + inverse * (19 / 360 + inverse * 9 / 80)))
        return jnp.where(large, (theta[0] + math.log(2 * math.pi) + 1) / 2 - series, -jnp.exp(logs) @ logs)

    def _sample(self, key: Array, theta: Array) -> Array:
        # JAX's sampler works in float32, which distorts it at large rates. There a normal with the same
        # first three cumulants is exact to within 1/rate.
        rate, normal = jnp.exp(theta[0]), jax.random.normal(key, (), theta.dtype)
        large = jnp.round(rate + jnp.sqrt(rate) * normal + (normal**2 - 1) / 6)
        return jnp.where(rate > 1e4, large, jax.random.poisson(key, jnp.minimum(rate, 1e4)))
