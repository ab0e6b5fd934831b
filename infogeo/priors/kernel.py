"""The conjugate prior's density in few operations. Close points may cancel, as they may not in a divergence."""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from infogeo.families.discrete import Categorical, Poisson
from infogeo.families.normal import FullNormal, Gaussian
from infogeo.families.products import _Parts
from infogeo.geometry.pointwise import map_points, poison


def _sum(terms: Array) -> Array:
    """A few terms are added one by one, since a reduction would end the loop that the rest fuses into."""
    return functools.reduce(jnp.add, terms.ravel()) if terms.size <= 4 else terms.sum()


def _centre(family: Any, reference: Array) -> tuple[Array, ...]:
    """What the density needs of the reference."""
    if isinstance(family, _Parts):
        return (reference,)
    if isinstance(family, Gaussian):
        return *family._moments(reference), family._invert(family._precision(reference))[1]
    return reference, family._to_expectation(reference), family._psi(reference)


def _psi_and_volume(family: Any, theta: Array) -> tuple[Array, Array]:
    if isinstance(family, Categorical):
        top = jax.lax.stop_gradient(jnp.maximum(theta.max(), 0))
        psi = top + jnp.log(jnp.exp(-top) + jnp.exp(theta - top).sum())
        return psi, (theta.sum() - family.classes * psi) / 2
    return family._psi(theta), theta[0] / 2 if isinstance(family, Poisson) else family._log_volume(theta)


def _terms(family: Any, theta: Array, centre: tuple[Array, ...]) -> tuple[Array, Array]:
    """KL(reference‖θ), and ½ log det g."""
    if isinstance(family, _Parts):
        thetas, references = family._by_parameter(theta), family._by_parameter(centre[0])
        total = family._total(lambda part, *own: jnp.stack(_terms_from(part, *own)), thetas, references)
        return total[0], total[1]
    if not isinstance(family, Gaussian):
        (reference, eta, at_reference), (psi, volume) = centre, _psi_and_volume(family, theta)
        return psi - at_reference - _sum(eta * (theta - reference)), volume
    (mean, spread, at_reference), precision, size = centre, family._precision(theta), family.size
    inverse, log_det = family._invert(precision)
    gap = family._times(inverse, theta[:size]) - mean
    squares = _sum(precision * spread) * (1 if precision.ndim else size) + _sum(gap * family._times(precision, gap))
    full = isinstance(family, FullNormal)
    volume = (size * math.log(2) - (size + 2) * log_det) / 2 if full else family._log_volume(theta)
    return (squares - size + at_reference - log_det) / 2, volume


def _terms_from(family: Any, theta: Array, reference: Array) -> tuple[Array, Array]:
    return _terms(family, theta, _centre(family, reference))


def _magnitude(family: Any, reference: Array) -> Array:
    """The size of the terms that cancel beside the reference."""
    if isinstance(family, Gaussian):
        return jnp.ones((), reference.dtype)
    return 1 + jnp.abs(family._psi(reference)) + jnp.abs(reference) @ jnp.abs(family._to_expectation(reference))


def cancels(scale: Any, dtype: Any) -> Any:
    """Whether terms of this size in a log-density leave it too few digits."""
    return scale > float(jnp.finfo(dtype).eps) ** -0.45


def conjugate_divergence(family: Any, theta: Array, reference: Array, strength: Array) -> Array:
    """KL(reference‖θ) over any leading axes, as accurate as a log-density of this strength needs it."""

    def plain() -> Array:
        return map_points(functools.partial(_terms_from, family), theta, reference)[0]

    if isinstance(family, Gaussian):
        return plain()
    sizes = map_points(functools.partial(_magnitude, family), jax.lax.stop_gradient(reference))
    careful = jax.checkpoint(lambda: family._divergence(theta, reference, 0.0))
    return jax.lax.cond(cancels(strength * sizes.max(), theta.dtype), careful, plain)


class Kernel(NamedTuple):
    """A constant conjugate prior, with all that depends on its reference alone worked out."""

    family: Any
    strength: Array
    centre: tuple[Array, ...]
    scale: Array
    """Of the terms that cancel; infinite if the prior's numbers are out of range."""

    @classmethod
    def of(cls, prior: Any) -> "Kernel":
        family, strength, reference = prior.family, prior.strength, prior.reference
        scale = jnp.where(prior._is_valid(), strength * _magnitude(family, reference), jnp.inf)
        return cls(family, strength, _centre(family, reference), scale)

    def log_density(self, theta: Array) -> Array:
        def one(theta: Array) -> Array:
            # A full normal's terms are NaN outside the domain anyway, which saves a second factorisation.
            inside = isinstance(self.family, FullNormal) or self.family._contains(jax.lax.stop_gradient(theta))
            divergence, volume = _terms(self.family, poison(theta, jnp.asarray(inside)), self.centre)
            # Ending in a select keeps these terms out of a caller's sum, where XLA computes them far more slowly.
            return jnp.where(inside, volume - self.strength * divergence, jnp.nan)

        return map_points(one, theta)
