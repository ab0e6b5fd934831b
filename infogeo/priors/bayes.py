"""Bayes' rule in closed form, for the conjugate prior.

The log-likelihood less the penalty is its maximum less (c + N)·KL(mode‖θ). So the posterior is the conjugate
prior around the mode, and the evidence is that maximum times the ratio of the two normalisers.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from infogeo.families.exponential import ExponentialFamily
from infogeo.families.frame import Frame
from infogeo.geometry.pointwise import has_nan, poison
from infogeo.numerics.precision import as_array, evaluate, is_traced, is_tracing
from infogeo.priors import densities
from infogeo.priors.normalising import ImproperPriorError, Method, method_for, outcome


def _read(prior: Any, data: Any, weights: Any) -> tuple[Any, Any, Any]:
    """The prior, set to read such rows; the rows; and their weights."""
    if not (prior.is_conjugate and isinstance(prior.family, ExponentialFamily)) or prior.is_batch:
        raise ValueError(
            "Bayes' rule has a closed form only for one prior on an exponential family with delta = 0 and "
            "alpha = 1. Use ig.laplace, or infogeo.numpyro."
        )
    x = as_array(data, "data")
    x = x[None] if x.ndim == 0 else x
    family = prior.family._reading(() if x.shape[1:] == (1,) else x.shape[1:])
    if x.shape[1:] != family.event_shape and (family.columns,) != (x.shape[1:] or (1,)):
        raise ValueError(f"data must have rows of shape {family.event_shape}, but has shape {x.shape}.")
    weights = np.ones(len(x), x.dtype) if weights is None else as_array(weights, "weights")
    if weights.shape != x.shape[:1]:
        raise ValueError(f"{len(x)} rows need {len(x)} weights, but weights has shape {weights.shape}.")
    if not is_traced(weights) and not np.all(np.isfinite(weights) & (np.asarray(weights) >= 0)):
        raise ValueError("weights must be finite and at least 0.")
    return prior._with(family=family), x.reshape(len(x), *family.event_shape), weights


def _readable(family: Any, x: Array) -> Array:
    return jax.vmap(lambda x: family._supports(x) & jnp.isfinite(family._statistic(x)).all() & ~jnp.isnan(x).any())(
        x
    )


def _update(prior: Any, x: Array, weights: Array) -> tuple[Any, Frame, Array]:
    """The posterior on x less a shift that keeps its digits, that shift, and the maximum of the objective."""
    family, prior = prior.family, prior._reduced()[0]
    valid, total = _readable(family, x).all() & jnp.all(weights >= 0), prior.strength + weights.sum()
    columns, shift = x.reshape(len(x), family.columns), jnp.zeros(family.columns, x.dtype)
    if family._movable.any():
        centre = (weights @ columns + prior.strength * densities.location(prior)) / total
        shift = jax.lax.stop_gradient(jnp.where(family._movable & (total > 0), centre, 0))
        prior, columns = densities.shifted(prior, shift), columns - shift
    sums = family._sum_statistics(weights, columns.T)
    eta = family._to_expectation(prior.reference)
    eta = jnp.where(total > 0, (sums + prior.strength * eta) / total, eta)
    mode = poison(family._legendre(eta, jax.lax.stop_gradient(prior.reference)).usable(), valid & prior._is_valid())
    scores = jax.vmap(lambda x: family._log_density(mode, x))(columns.reshape(x.shape))
    updated = prior._with(reference=mode, named=None, strength=total)
    return updated, Frame(shift, jnp.ones_like(shift)), weights @ scores - prior._penalty(mode)


def _posterior(prior: Any, x: Array, weights: Array) -> tuple[Any, Array]:
    updated, frame, _ = _update(prior, x, weights)
    family, mode = prior.family, updated.reference
    return family._move_params(family._params(mode), frame) if family._movable.any() else mode, updated.strength


def _log_normalizer(prior: Any, differentiable: bool) -> Array:
    return outcome(prior, method_for(prior), jax.random.key(0), 0, differentiable).estimate.value


def _joint_mass(owner: tuple[Any, bool], x: Array, weights: Array) -> Array:
    """log ∫ likelihood · the unnormalised prior."""
    prior, differentiable = owner
    updated, _, peak = _update(prior, x, weights)
    return peak + _log_normalizer(updated, differentiable) + prior._reduced()[1]


def _each_joint_mass(owner: tuple[Any, bool], x: Array) -> Array:
    def one(row: Array) -> Array:
        inside = owner[0].family._supports(row) | jnp.isnan(row).any()
        return jnp.where(inside, _joint_mass(owner, row[None], jnp.ones(1, x.dtype)), -jnp.inf)

    return jax.vmap(one)(x) if method_for(owner[0]) is Method.CONJUGATE else jax.lax.map(one, x)


def _require_found(result: Any, prior: Any, x: Any) -> None:
    if not has_nan(result):
        return
    prior._require_valid()
    for row in np.flatnonzero(~np.asarray(evaluate(_readable, prior.family, x))):
        raise ValueError(f"Row {row} is {x[row]}, but {prior.family._support_of(0)}, with no cell missing.")
    raise ImproperPriorError("The posterior is improper: these rows are too few or too alike for so weak a prior.")


def posterior(prior: Any, data: Any, weights: Any) -> Any:
    prior, x, weights = _read(prior, data, weights)
    found = evaluate(_posterior, prior, x, weights)
    _require_found(found, prior, x)
    return type(prior)(prior.family, *found)


def log_evidence(prior: Any, data: Any, weights: Any) -> Any:
    prior, x, weights = _read(prior, data, weights)
    normalizer, mass = prior.log_normalizer(), evaluate(_joint_mass, (prior, is_tracing()), x, weights)
    _require_found(mass, prior, x)
    return mass - normalizer.astype(mass.dtype)


def log_predictive(prior: Any, data: Any) -> Any:
    data = as_array(data, "x")
    lone = isinstance(prior.family, ExponentialFamily) and prior.family.observation is None
    lone = data.shape == (prior.family.event_shape if lone else ())
    prior, x, _ = _read(prior, data[None] if lone else data, None)
    normalizer, masses = prior.log_normalizer(), evaluate(_each_joint_mass, (prior, is_tracing()), x)
    _require_found(masses, prior, x)
    return (masses[0] if lone else masses) - normalizer.astype(masses.dtype)
