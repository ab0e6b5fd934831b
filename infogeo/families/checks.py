"""Whether a family's ψ, statistic, base measure and sampler describe the same distributions."""

import warnings
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from infogeo.families.integrated import Integrated, log_partition
from infogeo.families.supports import Integers, Interval, Support, as_support
from infogeo.geometry.pointwise import as_vectors
from infogeo.geometry.potential import MOST_EIGENVALUES, require_minimal
from infogeo.numerics.precision import evaluate

_TOLERANCE = 1e-5
_FAR_OFF = 700  # a log of the total mass that overflows
_DRAWS = 4000


def _usual_supports(dim: int) -> list[Support]:
    counts = [Integers(0), Integers(1), Integers(-np.inf), as_support(range(dim + 1)), as_support([-1, 1])]
    ends = [(-np.inf, np.inf), (0, np.inf), (0, 1), (1, np.inf), (-1, 1), (-np.pi, np.pi)]
    return [*counts, *(Interval(*pair) for pair in ends)]


def _integrate(owner: tuple[Any, Support], theta: Array) -> tuple[Array, Array, Array]:
    """The log of the total mass, and the mean and covariance of T."""
    family, support = owner

    def mean(theta: Array) -> tuple[Array, tuple[Array, Array]]:
        value, slope = jax.value_and_grad(log_partition, 2)(family, support, theta)
        return slope, (value, slope)

    covariance, (value, slope) = jax.jacfwd(mean, has_aux=True)(theta)
    return value - family._psi(theta), slope, covariance


def _statistics(family: Any, draws: Array) -> Array:
    return jax.vmap(lambda x: jnp.where(family._supports(x), family._statistic(x), jnp.nan))(draws)


def _check_density(family: Any, theta: np.ndarray, supports: list[Support]) -> None:
    eta, metric = family.to_expectation(theta), family.metric(theta)
    widths, faults = np.sqrt(np.diagonal(metric)), []
    for support in supports:
        log_mass, mean, covariance = evaluate(_integrate, (family, support), theta)
        if not abs(log_mass) < _FAR_OFF:
            continue
        if abs(log_mass) > _TOLERANCE:
            faults.append((True, f"its total mass is {np.exp(log_mass):.6g} on {support}"))
        elif np.any(np.abs(mean - eta) > _TOLERANCE * widths):
            faults.append((False, f"on {support} the mean of T is {mean}, but the gradient of psi is {eta}"))
        elif np.any(np.abs(covariance - metric) > 10 * _TOLERANCE * np.outer(widths, widths)):
            faults.append((False, f"on {support} the covariance of T is not the Hessian of psi"))
        else:
            return
    # A support on which the mass is right is the intended one, so its fault comes first.
    found = "; ".join(fault for _, fault in sorted(faults, key=lambda fault: fault[0]))
    hint = "" if len(supports) == 1 else " If the support is none of the usual ones, pass it as `support`."
    raise ValueError(
        f"psi is at odds with the statistic and base measure: at theta = {theta} the density must integrate to 1, "
        f"with mean statistic ∇psi, but {found or 'its integral diverges or cannot be found'}.{hint}"
    )


def _check_sampler(family: Any, theta: np.ndarray) -> None:
    statistics = evaluate(_statistics, family, family.sample(jax.random.key(0), theta, _DRAWS))
    if np.isnan(statistics).any():
        raise ValueError(f"At theta = {theta} the sampler draws values outside the support.")
    mean, eta = statistics.mean(0), family.to_expectation(theta)
    if np.any(np.abs(mean - eta) > 6 * np.sqrt(np.diagonal(family.metric(theta)) / _DRAWS)):
        raise ValueError(
            f"psi is at odds with the sampler: at theta = {theta} the draws have mean statistic {mean}, but the "
            f"gradient of psi is {eta}."
        )


def check(family: Any, theta: Any, support: Any) -> None:
    theta = np.array(as_vectors(family.example if theta is None else theta, family.dim, "theta"), np.float64)
    if theta.ndim != 1:
        raise ValueError(f"theta must be one point, but has shape {theta.shape}.")
    family._require_inside(theta, "theta")
    if family.dim <= MOST_EIGENVALUES:
        metric = family.metric(theta)
        if np.isnan(metric).any():
            raise ValueError(f"The second derivative of psi has lost its digits at theta = {theta}.")
        require_minimal(metric)

    given = None if isinstance(family, Integrated) else family.observation
    if support is not None:
        support = as_support(support)
        _check_density(family._reading(support.event_shape), theta, [support])
    elif given is not None and given.describes_data:
        if given.event_shape == ():
            _check_density(family, theta, _usual_supports(family.dim))
        elif given.sampler is None:
            unchecked = "The density of a vector was not checked against psi. Pass a `support` or give a sampler."
            warnings.warn(unchecked, stacklevel=3)
    if given is not None and given.sampler is not None:
        _check_sampler(family, theta)
