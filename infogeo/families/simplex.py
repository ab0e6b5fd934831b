"""The Dirichlet and beta families. θ = concentration − 1, and the metric is diagonal minus a constant."""

from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from infogeo.families.counts import positive_count
from infogeo.families.exponential import NamedFamily
from infogeo.numerics.logarithm import log
from infogeo.numerics.newton import Root
from infogeo.numerics.special import digamma_rise, log_gamma, polygamma
from infogeo.numerics.status import Status

_MAX_STEPS = 30
_SUM_TOLERANCE = 1e-5  # passes rows that were normalised in float32


def _mean_logs(concentration: Array) -> Array:
    """E[log x], with its digits kept where one concentration dwarfs the rest."""
    is_top = jnp.arange(len(concentration)) == jnp.argmax(concentration)
    rest = jnp.where(is_top, jnp.where(is_top, 0, concentration).sum(), concentration.sum() - concentration)
    return -digamma_rise(concentration, rest)


def _inverse_metric(concentration: Array) -> tuple[Array, Array]:
    """The w and c with g⁻¹ = diag(w) + wwᵀ/c (Sherman–Morrison)."""
    weights = 1 / polygamma(1, concentration)
    return weights, 1 / polygamma(1, concentration.sum()) - weights.sum()


def _solve(concentration: Array, vector: Array) -> Array:
    weights, slack = _inverse_metric(concentration)
    return weights * (vector + jnp.sum(weights * vector) / slack)


def _shortfall(eta: Array) -> Array:
    """1 − Σ exp(η), which is positive exactly where η is attainable."""
    is_top = jnp.arange(len(eta)) == jnp.argmax(eta)
    return -jnp.expm1(eta.max()) - jnp.where(is_top, 0, jnp.exp(eta)).sum()


def _rough_concentration(eta: Array) -> Array:
    """The solution with digamma(a) replaced by −log(exp(1/a) − 1), which leaves one unknown: u = 1/Σa."""

    def given(u: Array) -> Array:
        exponent = u + jnp.log(-jnp.expm1(-u)) - eta
        return 1 / jnp.logaddexp(exponent, 0)

    def improve(_: Array, u: Array) -> Array:
        total, slope = jax.jvp(lambda u: u * given(u).sum(), (u,), (jnp.ones_like(u),))
        return jnp.maximum(u + (1 - total) / slope, u / 2)

    return given(jax.lax.fori_loop(0, 4, improve, 2 * _shortfall(eta) / (len(eta) - 1)))


@jax.custom_jvp
def _concentration(eta: Array) -> tuple[Array, Array]:
    """The concentration with these mean logs, and its relative error as the last Newton step measured it."""
    enough = jnp.sqrt(jnp.finfo(eta.dtype).eps)

    def step(state: tuple[Array, ...]) -> tuple[Array, ...]:
        concentration, last, _, count = state
        change = _solve(concentration, eta - _mean_logs(concentration)) / concentration
        return concentration * jnp.clip(1 + change, 0.25, 4), jnp.abs(change).max(), last, count + 1

    def improving(state: tuple[Array, ...]) -> Array:
        _, last, before, count = state
        return (last > enough) & ((last > 0.01) | (last < before / 2)) & (count < _MAX_STEPS)

    unknown = jnp.full((), jnp.inf, eta.dtype)
    end = jax.lax.while_loop(improving, step, (_rough_concentration(eta), unknown, unknown, jnp.int32(0)))
    return end[0], end[1]


@_concentration.defjvp
def _concentration_jvp(primals: tuple[Array], tangents: tuple[Array]) -> Any:
    concentration, error = _concentration(*primals)
    return (concentration, error), (_solve(concentration, tangents[0]), jnp.zeros_like(error))


class Dirichlet(NamedFamily):
    """Compositions of d parts. T = log x and θ = concentration − 1; the parameter is `concentration`."""

    parts: int = eqx.field(static=True)

    support: ClassVar[str] = "positive values that sum to 1"
    parameter_domain: ClassVar[str] = "concentration > 0"

    def __init__(self, d: int):
        self.parts = positive_count(d, "The number of parts", least=2)

    @property
    def example(self) -> np.ndarray:
        return np.ones(self.parts)

    @property
    def event_shape(self) -> tuple[int, ...]:
        return (self.parts,)

    @property
    def _bounds(self) -> tuple[Any, Any]:
        return -1, np.inf

    def _psi(self, theta: Array) -> Array:
        return log_gamma(theta + 1).sum() - log_gamma((theta + 1).sum())

    def _to_expectation(self, theta: Array) -> Array:
        return _mean_logs(theta + 1)

    def _metric(self, p: Array) -> Array:
        return jnp.eye(self.parts, dtype=p.dtype) * polygamma(1, p + 1) - polygamma(1, (p + 1).sum())

    def _metric_product(self, p: Array, v: Array) -> Array:
        return polygamma(1, p + 1) * v - polygamma(1, (p + 1).sum()) * v.sum()

    def _metric_solve(self, p: Array, v: Array) -> Array:
        return _solve(p + 1, v)

    def _log_volume(self, p: Array) -> Array:
        weights, slack = _inverse_metric(p + 1)
        return (jnp.log(slack * polygamma(1, (p + 1).sum())) - jnp.log(weights).sum()) / 2

    def _christoffel(self, p: Array, delta: Any) -> Array:
        weights, slack = _inverse_metric(p + 1)
        identity = jnp.eye(self.parts, dtype=p.dtype)
        own = weights[:, None] * (identity + weights / slack) * polygamma(2, p + 1)
        shared = weights * (1 + weights.sum() / slack) * polygamma(2, (p + 1).sum())
        return delta * (own[:, :, None] * identity - shared[:, None, None])

    def _legendre(self, eta: Array, start: Array) -> Root:
        # Rounding in η moves the total concentration by about this much over the shortfall.
        fixed = jax.lax.stop_gradient(eta)
        resolved = _shortfall(fixed) > -64 * jnp.finfo(eta.dtype).eps * jnp.sum(fixed * jnp.exp(fixed))
        resolved &= jnp.all(fixed < 0)
        concentration, error = _concentration(jnp.where(resolved, eta, -float(self.parts)))
        solved = resolved & (error < 0.01) & self._contains(concentration - 1)
        return Root(concentration - 1, jnp.where(solved, Status.CONVERGED, Status.INFEASIBLE))

    def _params(self, theta: Array) -> dict[str, Array]:
        return {"concentration": theta + 1}

    def _natural(self, **params: Array) -> Array:
        return params["concentration"] - 1

    def _statistic(self, x: Array) -> Array:
        return log(x)

    def _supports(self, x: Array) -> Array:
        return jnp.all(x >= 0) & (jnp.abs(x.sum() - 1) <= _SUM_TOLERANCE)

    def _sample(self, key: Array, theta: Array) -> Array:
        draw = jax.nn.softmax(jax.random.loggamma(key, theta + 1, dtype=theta.dtype))
        return jnp.maximum(draw, jnp.finfo(theta.dtype).tiny)  # a tiny part underflows to 0, off the support


class Beta(Dirichlet):
    """T = (log x, log(1 − x)) and θ = (a − 1, b − 1); the parameters are `a` and `b`."""

    support: ClassVar[str] = "0 < x < 1"
    parameter_domain: ClassVar[str] = "a > 0 and b > 0"

    def __init__(self):
        self.parts = 2

    @property
    def event_shape(self) -> tuple[int, ...]:
        return ()

    def _params(self, theta: Array) -> dict[str, Array]:
        return {"a": theta[0] + 1, "b": theta[1] + 1}

    def _natural(self, **params: Array) -> Array:
        return jnp.stack([params["a"], params["b"]]) - 1

    def _statistic(self, x: Array) -> Array:
        return jnp.stack([jnp.log(x), jnp.log1p(-x)])

    def _supports(self, x: Array) -> Array:
        return (x >= 0) & (x <= 1)

    def _sample(self, key: Array, theta: Array) -> Array:
        return jnp.minimum(super()._sample(key, theta)[0], 1 - jnp.finfo(theta.dtype).epsneg)
