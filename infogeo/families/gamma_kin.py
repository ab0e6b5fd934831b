"""Relatives of the gamma and exponential families, by a change of variable or a fixed parameter."""

import math
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import xlogy

from infogeo.families.counts import known_numbers
from infogeo.families.positive import Exponential, Gamma
from infogeo.families.subfamily import Restriction
from infogeo.families.transformed import ChangeOfVariable
from infogeo.numerics.newton import Root
from infogeo.numerics.scalar import polish_root
from infogeo.numerics.special import digamma
from infogeo.numerics.status import Status

_LOG_2 = math.log(2)


class InverseGamma(ChangeOfVariable):
    """The reciprocal of a gamma variable.

    ψ = log Γ(θ₁ + 1) − (θ₁ + 1) log(−θ₂); T = (−log x, 1/x).
    """

    support: ClassVar[str] = "x > 0"
    parameter_domain: ClassVar[str] = "shape > 0 and scale > 0"

    def __init__(self):
        self.family = Gamma()

    def _forward(self, x: Array) -> Array:
        return 1 / x

    def _inverse(self, y: Array) -> Array:
        return 1 / y

    def _log_jacobian(self, y: Array) -> Array:
        return -2 * jnp.log(y)

    def _mean_log_jacobian(self, theta: Array) -> Array:
        return 2 * self._to_expectation(theta)[0]

    def _params(self, theta: Array) -> dict[str, Array]:
        return {"shape": theta[0] + 1, "scale": -theta[1]}

    def _natural(self, **params: Array) -> Array:
        return self.family._natural(shape=params["shape"], rate=params["scale"])


class ChiSquare(Restriction):
    """The gamma family with rate ½.

    ψ = log Γ(θ + 1) + (θ + 1) log 2; T = log x.
    """

    support: ClassVar[str] = "x > 0"
    parameter_domain: ClassVar[str] = "degrees_of_freedom > 0"

    def __init__(self):
        self.family = Gamma()

    @property
    def example(self) -> np.ndarray:
        return np.ones(1)

    @property
    def _bounds(self) -> tuple[Any, Any]:
        return -1, np.inf

    def _embed(self, theta: Array) -> Array:
        return jnp.append(theta, -0.5)

    def _legendre(self, eta: Array, start: Array) -> Root:
        target = eta[0] - _LOG_2
        rough = jnp.where(target > -2.22, jnp.exp(target) + 0.5, -1 / (target + np.euler_gamma))  # Minka, 2000
        theta = polish_root(lambda shape: digamma(shape) - target, rough, steps=6)[None] - 1
        return Root(theta, jnp.where(self._contains(theta), Status.CONVERGED, Status.INFEASIBLE))

    def _params(self, theta: Array) -> dict[str, Array]:
        return {"degrees_of_freedom": 2 * (theta[0] + 1)}

    def _natural(self, **params: Array) -> Array:
        return params["degrees_of_freedom"][None] / 2 - 1


class Chi(ChangeOfVariable):
    """The square root of a chi-square variable.

    ψ = log Γ(θ + 1) + (θ + 1) log 2; T = log x².
    """

    support: ClassVar[str] = "x > 0"
    parameter_domain: ClassVar[str] = ChiSquare.parameter_domain

    def __init__(self):
        self.family = ChiSquare()

    def _forward(self, x: Array) -> Array:
        return jnp.sqrt(x)

    def _inverse(self, y: Array) -> Array:
        return y * y

    def _in_image(self, y: Array) -> Array:
        return y >= 0

    def _log_jacobian(self, y: Array) -> Array:
        return jnp.log(2 * y)

    def _mean_log_jacobian(self, theta: Array) -> Array:
        return _LOG_2 + self._to_expectation(theta)[0] / 2

    def _log_density(self, theta: Array, x: Array) -> Array:
        at_zero = xlogy(jax.lax.stop_gradient(2 * theta[0] + 1), 0) + _LOG_2 - self._psi(theta)
        return jnp.where(x > 0, super()._log_density(theta, jnp.where(x > 0, x, 1)), at_zero)


class Weibull(ChangeOfVariable):
    """A power of an exponential variable, with known shape k.

    ψ = −log(−θ); T = xᵏ.
    """

    shape: Any

    support: ClassVar[str] = "x ≥ 0, and x > 0 unless the shape is 1"
    parameter_domain: ClassVar[str] = "scale > 0"

    def __init__(self, shape: float):
        self.family, self.shape = Exponential(), known_numbers(shape, "shape")

    def _forward(self, x: Array) -> Array:
        return jnp.maximum(x ** (1 / self.shape), jnp.finfo(x.dtype).tiny)

    def _inverse(self, y: Array) -> Array:
        return y**self.shape

    def _in_image(self, y: Array) -> Array:
        return (y > 0) | ((y == 0) & (self.shape <= 1))

    def _log_jacobian(self, y: Array) -> Array:
        return jnp.log(self.shape) + xlogy(self.shape - 1, y)

    def _mean_log_jacobian(self, theta: Array) -> Array:
        return jnp.log(self.shape) - (1 - 1 / self.shape) * (np.euler_gamma + jnp.log(-theta[0]))

    def _params(self, theta: Array) -> dict[str, Array]:
        return {"scale": (-theta[0]) ** (-1 / self.shape)}

    def _natural(self, **params: Array) -> Array:
        return -(jnp.where(params["scale"] > 0, params["scale"], jnp.nan)[None] ** -self.shape)


class Rayleigh(Weibull):
    """The length of a centred normal vector in the plane, whose standard deviation is `scale`.

    ψ = −log(−θ); T = x².
    """

    support: ClassVar[str] = "x > 0"

    def __init__(self):
        super().__init__(2)

    def _params(self, theta: Array) -> dict[str, Array]:
        return super()._params(2 * theta)

    def _natural(self, **params: Array) -> Array:
        return super()._natural(**params) / 2


class Pareto(ChangeOfVariable):
    """A power-law tail above a known minimum m.

    ψ = −log(−θ); T = log(x/m).
    """

    minimum: Any

    support: ClassVar[str] = "x ≥ minimum"
    parameter_domain: ClassVar[str] = "shape > 0"

    def __init__(self, minimum: float = 1.0):
        self.family, self.minimum = Exponential(), known_numbers(minimum, "minimum")

    def _forward(self, x: Array) -> Array:
        return jnp.minimum(self.minimum * jnp.exp(x), jnp.finfo(x.dtype).max * jnp.minimum(self.minimum, 1) / 2)

    def _inverse(self, y: Array) -> Array:
        return jnp.log1p((y - self.minimum) / self.minimum)

    def _log_jacobian(self, y: Array) -> Array:
        return -jnp.log(y)

    def _mean_log_jacobian(self, theta: Array) -> Array:
        return 1 / theta[0] - jnp.log(self.minimum)

    def _params(self, theta: Array) -> dict[str, Array]:
        return {"shape": -theta[0]}

    def _natural(self, **params: Array) -> Array:
        return -params["shape"][None]


class Laplace(ChangeOfVariable):
    """An exponential distance to either side of a known centre c.

    ψ = −log(−θ); T = abs(x − c).
    """

    centre: Any

    support: ClassVar[str] = "finite values"
    parameter_domain: ClassVar[str] = "scale > 0"

    def __init__(self, centre: float = 0.0):
        self.family, self.centre = Exponential(), known_numbers(centre, "centre", positive=False)

    def _inverse(self, y: Array) -> Array:
        return jnp.abs(y - self.centre)

    def _log_jacobian(self, y: Array) -> Array:
        return jnp.full_like(y, -_LOG_2)  # the two sides share the mass

    def _mean_log_jacobian(self, theta: Array) -> Array:
        return self._log_jacobian(theta[0])

    def _params(self, theta: Array) -> dict[str, Array]:
        return {"scale": -1 / theta[0]}

    def _natural(self, **params: Array) -> Array:
        return -1 / params["scale"][None]

    def _sample(self, key: Array, theta: Array) -> Array:
        return self.centre - jax.random.laplace(key, (), theta.dtype) / theta[0]
