"""Families on the sphere and on the circle. θ is the concentration times the mean direction."""

import math
from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from infogeo.families.counts import positive_count
from infogeo.families.exponential import NamedFamily
from infogeo.numerics.bessel import log_bessel_i, log_bessel_i_entire
from infogeo.numerics.newton import Root
from infogeo.numerics.rejection import first_accepted
from infogeo.numerics.scalar import polish_root
from infogeo.numerics.status import Status

_OFF_SPHERE = 1e-3  # how far from 1 a length may be, as rounding leaves it


def _polar(theta: Array) -> tuple[Array, Array]:
    """The length and the direction, which is the first axis at 0."""
    square = theta @ theta
    length = jnp.sqrt(jnp.where(square > 0, square, 1))
    return jnp.where(square > 0, length, 0), jnp.where(square > 0, theta / length, jnp.arange(len(theta)) == 0)


class VonMisesFisher(NamedFamily):
    """Unit vectors in d dimensions, with densities against surface area.

    ψ = log((2π)^(d/2) I_{d/2−1}(‖θ‖) / ‖θ‖^(d/2−1)); T = x.
    """

    size: int = eqx.field(static=True)

    support: ClassVar[str] = "vectors of length 1"
    parameter_domain: ClassVar[str] = "a mean of length 1 and concentration ≥ 0"

    def __init__(self, d: int):
        self.size = positive_count(d, "The number of columns", least=2)

    @property
    def example(self) -> np.ndarray:
        return np.eye(1, self.size)[0]

    @property
    def event_shape(self) -> tuple[int, ...]:
        return (self.size,)

    def _psi_of_square(self, square: Array) -> Array:
        half = self.size / 2
        return log_bessel_i_entire(half - 1, square) + math.log(2) + half * math.log(math.pi) - math.lgamma(half)

    def _psi(self, theta: Array) -> Array:
        return self._psi_of_square(theta @ theta)

    def _excess(self, length: Array) -> Array:
        """ψ − ‖θ‖, without the cancellation at a large concentration."""
        order, length = self.size / 2 - 1, jnp.maximum(length, 0.5)
        return log_bessel_i(order, length, True) - order * jnp.log(length) + (order + 1) * math.log(2 * math.pi)

    def _variances(self, theta: Array) -> tuple[Array, Array, Array]:
        """The metric is across · I + bend · θθᵀ. These two, and its eigenvalue along θ."""
        square, length = theta @ theta, _polar(theta)[0]
        slope, bend = jax.value_and_grad(jax.grad(self._psi_of_square))(square)
        along = jnp.where(length > self.size, jax.hessian(self._excess)(length), 2 * slope + 4 * square * bend)
        return 2 * slope, 4 * bend, along

    def _log_volume(self, p: Array) -> Array:
        across, _, along = self._variances(p)
        return ((self.size - 1) * jnp.log(across) + jnp.log(along)) / 2

    def _metric_solve(self, p: Array, v: Array) -> Array:
        across, bend, along = self._variances(p)
        return (v - bend / along * (p @ v) * p) / across

    def _legendre(self, eta: Array, start: Array) -> Root:
        resolved = 1 - eta @ eta > 32 * jnp.finfo(eta.dtype).eps
        square = jnp.where(resolved, eta @ eta, 0)

        # θ = η / ratio. Unlike the concentration, the ratio is smooth through η = 0.
        def residual(ratio: Array) -> Array:
            return 2 * jax.grad(self._psi_of_square)(square / ratio**2) / ratio - 1

        ratio = polish_root(residual, (1 - square) / (self.size - square), steps=5)
        return Root(eta / ratio, jnp.where(resolved & (ratio > 0), Status.CONVERGED, Status.INFEASIBLE))

    def _params(self, theta: Array) -> dict[str, Array]:
        length, direction = _polar(theta)
        return {"mean": direction, "concentration": length}

    def _natural(self, **params: Array) -> Array:
        valid = self._supports(params["mean"]) & (params["concentration"] >= 0)
        return jnp.where(valid, params["concentration"] * self._statistic(params["mean"]), jnp.nan)

    def _statistic(self, x: Array) -> Array:
        return x / jnp.linalg.norm(x)

    def _supports(self, x: Array) -> Array:
        return jnp.abs(jnp.linalg.norm(x) - 1) < _OFF_SPHERE

    def _log_density(self, theta: Array, x: Array) -> Array:
        unit, (length, direction) = self._statistic(x), _polar(theta)
        concentrated = -length * jnp.sum((unit - direction) ** 2) / 2 - self._excess(length)
        return jnp.where(length > 1, concentrated, theta @ unit - self._psi(theta))

    def _entropy(self, theta: Array) -> Array:
        length = _polar(theta)[0]
        excess, slope = jax.value_and_grad(self._excess)(length)
        return jnp.where(length > 1, excess - length * slope, super()._entropy(theta))

    def _sample(self, key: Array, theta: Array) -> Array:
        # Wood's (1994) proposal is a uniform direction drawn towards the mean. A "drop" is 1 − cos(angle).
        (length, direction), free = _polar(theta), self.size - 1
        pull = free / (2 * length + jnp.hypot(2 * length, free))
        typical = 2 * pull / (1 + pull)

        def propose(key: Array) -> tuple[Array, Array]:
            uniform = _polar(jax.random.normal(key, theta.shape, theta.dtype))[1]
            near, far = (jnp.sum((uniform - end) ** 2) / 4 for end in (direction, -direction))
            across = (uniform - (uniform @ direction) * direction) * jnp.sqrt(pull) / (far + pull * near)
            drop = 2 * pull * near / (far + pull * near)
            ratio = (typical + drop - typical * drop) / (typical * (2 - typical))
            return _polar((1 - drop) * direction + across)[1], length * (typical - drop) + free * jnp.log(ratio)

        return first_accepted(key, propose)


class VonMises(VonMisesFisher):
    """Angles in radians. The `mean` and the draws lie in (−π, π].

    ψ = log(2π I₀(‖θ‖)); T = (cos x, sin x).
    """

    support: ClassVar[str] = "finite angles"
    parameter_domain: ClassVar[str] = "a finite mean and concentration ≥ 0"

    def __init__(self):
        self.size = 2

    @property
    def event_shape(self) -> tuple[int, ...]:
        return ()

    def _params(self, theta: Array) -> dict[str, Array]:
        length, direction = _polar(theta)
        return {"mean": jnp.arctan2(direction[1], direction[0]), "concentration": length}

    def _statistic(self, x: Array) -> Array:
        return jnp.stack([jnp.cos(x), jnp.sin(x)])

    def _supports(self, x: Array) -> Array:
        return jnp.isfinite(x)

    def _sample(self, key: Array, theta: Array) -> Array:
        cosine, sine = super()._sample(key, theta)
        return jnp.arctan2(sine, cosine)
