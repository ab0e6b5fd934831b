"""δ-projections of measures onto a family, and the δ-optimal Bayes estimates that follow from them."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from infogeo.geometry.centers import as_weights, summarize
from infogeo.geometry.manifold import is_exactly
from infogeo.geometry.measures import as_cells, as_states, divergence_terms, log_of_mass, log_power_mean
from infogeo.geometry.pointwise import as_delta, has_nan, map_points, poison, report_failure
from infogeo.geometry.trust_region import minimize
from infogeo.numerics.precision import as_array, evaluate, is_tracing

_MASS_TOLERANCE = 1e-4
_PIECES = (1, 2, 3, 5, 8)  # the measure is cut into so many pieces of equal mass, each of which gives a start


def _on_states(family: Any, states: Any) -> tuple[Any, Any]:
    """The family as it reads these observations, one to a row, and the observations."""
    states = as_states(states)
    if family.observation is not None and family.observation.event_shape is None:
        family = family._reading(states.shape[1:])
    if states.ndim == 0 or states.shape[1:] != family.event_shape:
        raise ValueError(f"states must have shape {('n', *family.event_shape)}, but has shape {states.shape}.")
    return family, states


def _log_densities(family: Any, theta: Array, states: Array) -> Array:
    supported = jax.vmap(family._supports)(states)
    readable = states[jnp.where(supported, jnp.arange(len(states)), jnp.argmax(supported))]
    return jnp.where(supported, jax.vmap(lambda x: family._log_density(theta, x))(readable), -jnp.inf)


def _project_one(family: Any, measure: Array, states: Array, cells: Array, delta: Any) -> Array:
    masses = measure * cells / (measure @ cells)
    statistics = jnp.where(masses[:, None] > 0, jax.vmap(family._statistic)(states), 0)
    eta = masses @ statistics
    if is_exactly(delta, 1):
        return poison(family._to_natural(eta), jnp.all(jax.vmap(family._supports)(states) | (masses == 0)))

    def log_masses(theta: Array) -> tuple[Array, Array]:
        logs = _log_densities(family, theta, states) + jnp.log(cells)
        return logs, jax.nn.logsumexp(logs)

    def objective(theta: Array) -> Array:
        # Mass beyond the states costs 1/δ. At δ ≤ 0 that is infinite, and it is checked afterwards instead.
        logs, total = log_masses(theta)
        beyond = -jnp.expm1(total) / jnp.where(delta > 0, delta, 1)
        within = divergence_terms(log_of_mass(masses), logs - jnp.where(delta > 0, 0, total), delta).sum()
        return within + jnp.where(delta > 0, beyond, 0)

    # Below δ = 1 there can be a minimum at each mode.
    reached = jnp.cumsum(masses) - masses / 2
    pieces = jnp.stack([masses * (jnp.floor(reached * count) == k) for count in _PIECES for k in range(count)])
    pieces += 1e-4 * masses
    starts = jax.lax.map(family._to_natural, jax.lax.stop_gradient(pieces @ statistics / pieces.sum(1)[:, None]))
    theta = minimize(family, objective, starts)
    total = jax.lax.stop_gradient(log_masses(theta)[1])
    return poison(theta, ((total < _MASS_TOLERANCE) | (delta >= 1)) & ((total > -_MASS_TOLERANCE) | (delta > 0)))


def _project_each(owner: tuple[Any, ...], measure: Array) -> Array:
    family, *rest = owner
    projected = map_points(lambda measure: _project_one(family, measure, *rest), measure)
    return poison(projected, jnp.all(measure >= 0, -1))


def delta_project(measure: Any, family: Any, states: Any, delta: Any = 1.0, cells: Any = None) -> Any:
    """The θ that minimises D_δ(measure, p_θ).

    Args:
        measure: The mass at each state, or on a grid the density; shape (..., n). Its total does not matter.
        family: An exponential family.
        states: The n observations.
        delta: 1 matches the moments. Towards 0 the answer settles on one mode.
        cells: The size of the grid's cells: one number, or one for each.
    """
    family, states = _on_states(family, states)
    measure = as_weights(as_array(measure, "measure"), len(states), float, "measure")
    theta = evaluate(_project_each, (family, states, as_cells(cells, len(states)), as_delta(delta)), measure)
    if has_nan(theta):
        cause = "no member of the family is closest, or the states are too few or too coarse to hold it"
        report_failure(family, theta, {}, cause)
    return theta


def bayes_estimate(family: Any, draws: Any, weights: Any = None, delta: Any = 1.0) -> Any:
    """The point of the model with the least posterior mean of D_δ(truth, estimate), from weighted draws.

    In an exponential family it is the mean of θ at δ = 0, and has the mean of η at δ = 1.
    """
    return family.centroid(draws, weights, delta)


def _barycenter(family: Any, draws: Array, weights: Array, states: Array, cells: Any, delta: Any) -> Array:
    logs = log_power_mean(jax.vmap(lambda theta: _log_densities(family, theta, states))(draws), weights, delta)
    return jnp.exp(logs if cells is None else logs - jax.nn.logsumexp(logs + jnp.log(cells)))


def bayes_density(
    family: Any,
    draws: Any,
    states: Any,
    weights: Any = None,
    delta: Any = 1.0,
    cells: Any = None,
    normalize: bool = True,
) -> Any:
    """The distribution, in the model or not, with the least posterior mean of D_δ(truth, estimate), at `states`.

    It is the δ-barycentre of the draws' densities, and at δ = 1 the posterior predictive. For another δ it is
    normalised over the states, which must hold all the mass; `cells` is the size of a grid's cells. Without
    `normalize` it is the best measure of any mass, and the states may be any observations.
    """
    (family, states), delta = _on_states(family, states), as_delta(delta)
    if not normalize or is_exactly(delta, 1):
        return summarize(_barycenter, family, draws, weights, states, None, delta)
    cells = as_cells(cells, len(states))
    held = summarize(_barycenter, family, draws, weights, states, None, 1.0)
    held = held @ cells.astype(held.dtype)
    covered = abs(held - 1) < _MASS_TOLERANCE
    if not is_tracing() and not np.all(covered):
        raise ValueError(f"The states hold a mass of {held}, not 1. Check their range and `cells`.")
    density = summarize(_barycenter, family, draws, weights, states, cells, delta)
    return poison(density, covered) if is_tracing() else density
