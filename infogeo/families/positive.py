"""Families on the positive numbers."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from infogeo.families.exponential import NamedFamily
from infogeo.families.round_geodesics import log_ratio_size
from infogeo.numerics.logarithm import log
from infogeo.numerics.newton import Root
from infogeo.numerics.special import log_gamma, log_minus_digamma, polygamma
from infogeo.numerics.status import Status


class Exponential(NamedFamily):
    """T = x; the parameter is `rate`."""

    support: ClassVar[str] = "x ≥ 0"
    parameter_domain: ClassVar[str] = "rate > 0"

    @property
    def example(self) -> np.ndarray:
        return np.array([-1.0])

    def _psi(self, theta: Array) -> Array:
        return -jnp.log(-theta[0])

    def _distance(self, p: Array, q: Array) -> Array:
        return log_ratio_size(-p[0], -q[0])

    @property
    def _bounds(self) -> tuple[Any, Any]:
        return -np.inf, 0

    def _legendre(self, eta: Array, start: Array) -> Root:
        return Root(-1 / eta, jnp.where(self._contains(-1 / eta), Status.CONVERGED, Status.INFEASIBLE))

    def _params(self, theta: Array) -> dict[str, Array]:
        return {"rate": -theta[0]}

    def _natural(self, **params: Array) -> Array:
        return -params["rate"][None]

    def _statistic(self, x: Array) -> Array:
        return x[None]

    def _supports(self, x: Array) -> Array:
        return x >= 0

    def _sample(self, key: Array, theta: Array) -> Array:
        return jax.random.exponential(key, (), theta.dtype) / -theta[0]


@jax.custom_jvp
def gamma_shape(gap: Array) -> Array:
    """The a with log a − digamma(a) = gap, for gap > 0."""

    def improve(_: Array, shape: Array) -> Array:
        # Newton's method in 1/a, in which the function is nearly linear (Minka, 2002).
        excess, slope = jax.jvp(log_minus_digamma, (shape,), (shape,))
        return shape / (1 + (excess - gap) / slope)

    root = jnp.hypot(gap - 3, jnp.sqrt(24 * gap))
    return jax.lax.fori_loop(0, 3, improve, jnp.where(gap < 3, (3 - gap + root) / (12 * gap), 2 / (root + gap - 3)))


@gamma_shape.defjvp
def _gamma_shape_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    shape = gamma_shape(*primals)
    return shape, tangents[0] / jax.jvp(log_minus_digamma, (shape,), (jnp.ones_like(shape),))[1]


class Gamma(NamedFamily):
    """T = (log x, x) and θ = (shape − 1, −rate); the parameters are `shape` and `rate`."""

    support: ClassVar[str] = "x > 0"
    parameter_domain: ClassVar[str] = "shape > 0 and rate > 0"

    @property
    def example(self) -> np.ndarray:
        return np.array([1.0, -1.0])

    def _psi(self, theta: Array) -> Array:
        return log_gamma(theta[0] + 1) - (theta[0] + 1) * log(-theta[1])

    def _metric(self, p: Array) -> Array:
        shape, scale = p[0] + 1, -1 / p[1]
        return jnp.stack([polygamma(1, shape), scale, scale, shape * scale**2]).reshape(2, 2)

    def _metric_product(self, p: Array, v: Array) -> Array:
        return jnp.sum(self._metric(p) * v, 1)

    def _christoffel(self, p: Array, delta: Any) -> Array:
        shape, rate = p[0] + 1, -p[1]
        first, second, scale = polygamma(1, shape), polygamma(2, shape), 1 / rate
        slack = shape * first - 1
        factor = delta / jnp.where(slack > 100 * jnp.finfo(p.dtype).eps, slack, jnp.nan)
        of_shape = [shape * second, -scale, -scale, -shape * scale**2]
        of_rate = [-rate * second, first, first, (2 * slack + 1) * scale]
        return jnp.stack([factor * entry for entry in of_shape + of_rate]).reshape(2, 2, 2)

    @property
    def _bounds(self) -> tuple[Any, Any]:
        return [-1, -np.inf], [np.inf, 0]

    def _legendre(self, eta: Array, start: Array) -> Root:
        gap = jnp.log(eta[1]) - eta[0]
        resolved = gap > 16 * jnp.finfo(eta.dtype).eps * (1 + jnp.abs(eta[0]))
        shape = gamma_shape(jnp.where(resolved, gap, 1))
        theta = jnp.stack([shape - 1, -shape / eta[1]])
        return Root(theta, jnp.where(resolved & self._contains(theta), Status.CONVERGED, Status.INFEASIBLE))

    def _params(self, theta: Array) -> dict[str, Array]:
        return {"shape": theta[0] + 1, "rate": -theta[1]}

    def _natural(self, **params: Array) -> Array:
        return jnp.stack([params["shape"] - 1, -params["rate"]])

    def _statistic(self, x: Array) -> Array:
        return jnp.stack([log(x), x])

    def _supports(self, x: Array) -> Array:
        return x >= 0

    def _sample(self, key: Array, theta: Array) -> Array:
        draw = jnp.exp(jax.random.loggamma(key, theta[0] + 1, (), theta.dtype) - jnp.log(-theta[1]))
        return jnp.maximum(draw, jnp.finfo(theta.dtype).tiny)  # a tiny shape underflows to 0, off the support
