"""A family as a regression sees it: log p(y) = precision · kernel(y, predictor) + normalizer(precision) + base.

The link is canonical, so the kernel's curvature in the predictor does not depend on y.
"""

import math
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from infogeo.families.discrete import Categorical
from infogeo.families.exponential import ExponentialFamily, NamedFamily
from infogeo.families.inverse_gaussian import InverseGaussian
from infogeo.families.normal import Normal
from infogeo.families.positive import Gamma, gamma_shape
from infogeo.numerics.module import Module
from infogeo.numerics.special import stirling_error


class Response(Module):
    """Any family, with the predictor as its θ and a precision of 1. Methods take one row unless they say not."""

    family: ExponentialFamily

    dispersion: ClassVar[str | None] = None
    """The name of the parameter that all rows share, if there is one."""

    @property
    def dim(self) -> int:
        return self.family.dim

    @property
    def is_unbounded(self) -> bool:
        """Whether every predictor is known to be in the domain."""
        family = self.family
        is_box = isinstance(family, NamedFamily) and type(family)._contains is NamedFamily._contains
        return is_box and not np.any(family._edges(np.float64)[1])  # pyright: ignore[reportAttributeAccessIssue]

    def observe(self, x: Array) -> Array:
        """What the kernel takes of a block's rows, with the rows last."""
        return self.family._statistics(x)

    def kernel(self, y: Array, predictor: Array) -> Array:
        value = predictor @ y - self.family._psi(predictor)
        if self.is_unbounded:
            return value
        return jnp.where(self.family._contains(jax.lax.stop_gradient(predictor)), value, jnp.nan)

    def curvature(self, predictor: Array) -> Array:
        return jax.hessian(self.family._psi)(predictor)

    def normalizer(self, log_precision: Array) -> Array:
        return jnp.zeros_like(log_precision)

    def log_base(self, x: Array) -> Array:
        """Of a block."""
        return self.family._log_bases(x, True)

    def link(self, mean: Array, rows: Array) -> Array:
        """The predictor for this mean of `observe` over so many rows; a finite one if that is on the boundary."""
        example = jnp.asarray(self.family.example, mean.dtype)
        inward = mean + (self.family._to_expectation(example) - mean) / (rows + 1)
        roots = jax.vmap(lambda eta: self.family._legendre(eta, example))(jnp.stack([mean, inward]))
        return jnp.select(list(roots.converged), list(roots.value), example)

    def cancellation(self, predictor: Array) -> Array:
        """The size of the terms that cancel in the kernel."""
        psi, eta = jax.value_and_grad(self.family._psi)(predictor)
        return jnp.abs(psi) + jnp.abs(predictor) @ jnp.abs(eta)

    def mean(self, predictor: Array) -> Array:
        if isinstance(self.family, Categorical):
            return self.family._params(predictor)["probability"]
        eta = self.family._to_expectation(predictor)
        eta = jnp.where(self.family._contains(jax.lax.stop_gradient(predictor)), eta, jnp.nan)
        return eta[0] if self.dim == 1 else eta


class Dispersed(Response):
    """A family with one predictor and a shared precision. The kernel is minus half the unit deviance."""

    dispersion: ClassVar[str | None] = "shape"
    power: ClassVar[int]
    """The predictor is the mean to this power."""

    @property
    def dim(self) -> int:
        return 1

    def observe(self, x: Array) -> Array:
        return x

    def curvature(self, predictor: Array) -> Array:
        return -jax.hessian(self.kernel, 1)(jnp.ones_like(predictor), predictor)

    def normalizer(self, log_precision: Array) -> Array:
        return (log_precision - math.log(2 * math.pi)) / 2

    def expected_loss(self, log_precision: Array) -> Array:
        """The mean of minus the kernel."""
        return jax.grad(self.normalizer)(log_precision) * jnp.exp(-log_precision)

    def log_precision(self, loss: Array) -> Array:
        """The inverse of `expected_loss`."""
        return -jnp.log(2 * loss)

    def precision_metric(self, log_precision: Array) -> Array:
        return -jax.grad(self.expected_loss)(log_precision) * jnp.exp(log_precision)

    def link(self, mean: Array, rows: Array) -> Array:
        return mean**self.power

    def cancellation(self, predictor: Array) -> Array:
        return jnp.zeros_like(predictor[0])

    def mean(self, predictor: Array) -> Array:
        return (
            predictor[0] if self.power == 1 else jnp.where(predictor > 0, predictor, jnp.nan)[0] ** (1 / self.power)
        )


class NormalResponse(Dispersed):
    dispersion: ClassVar[str | None] = "variance"
    power: ClassVar[int] = 1

    @property
    def is_unbounded(self) -> bool:
        return True

    def kernel(self, y: Array, predictor: Array) -> Array:
        return -((y - predictor)[0] ** 2) / 2


class GammaResponse(Dispersed):
    power: ClassVar[int] = -1

    def kernel(self, y: Array, predictor: Array) -> Array:
        ratio = (y * predictor)[0]
        return jnp.log(ratio) - (ratio - 1)

    def normalizer(self, log_precision: Array) -> Array:
        return super().normalizer(log_precision) - stirling_error(jnp.exp(log_precision))

    def log_precision(self, loss: Array) -> Array:
        return jnp.log(gamma_shape(loss))

    def log_base(self, x: Array) -> Array:
        return -jnp.log(x[0])


class InverseGaussianResponse(Dispersed):
    power: ClassVar[int] = -2

    def kernel(self, y: Array, predictor: Array) -> Array:
        return -((y * jnp.sqrt(predictor) - 1) ** 2 / (2 * y))[0]

    def log_base(self, x: Array) -> Array:
        return -1.5 * jnp.log(x[0])


def response_of(family: ExponentialFamily) -> Response:
    dispersed = {Normal: NormalResponse, Gamma: GammaResponse, InverseGaussian: InverseGaussianResponse}
    return dispersed.get(type(family), Response)(family)
