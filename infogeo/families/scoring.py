"""Densities and draws of a family, broadcast over points and observations."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from infogeo.geometry.pointwise import as_vectors, batch_shape, has_nan, map_items, poison, report_failure
from infogeo.numerics.precision import as_array, evaluate, is_traced


def _complete(family: Any, theta: Array, x: Array) -> Array:
    return jnp.where(family._supports(x) & jnp.isfinite(x).all(), family._log_density(theta, x), -jnp.inf)


def _has_unreadable_gaps(family: Any, x: Array) -> Array:
    """A family that cannot skip single cells has no density for a row that misses some."""
    z = x.reshape(-1, family.columns).T
    return (jnp.isnan(z) & ~family._supported(z)).any()


def _with_gaps(family: Any, theta: Array, x: Array) -> Array:
    supported = family._supported(x.reshape(-1, 1)).all() & ~jnp.isinf(x).any()
    marginal = jnp.where(supported, family._log_marginal(theta, x), -jnp.inf)
    return jnp.where(_has_unreadable_gaps(family, x), jnp.nan, marginal)


def _log_prob_each(owner: tuple[Any, bool | None], theta: Array, x: Array) -> Array:
    family, gaps = owner

    def by(density: Any) -> Array:
        arrays, ranks = {"theta": theta, "x": x}, {"theta": 1, "x": len(family.event_shape)}
        return map_items(functools.partial(density, family), arrays, ranks)

    if gaps is None:
        found = jax.lax.cond(jnp.isnan(x).any(), lambda: by(_with_gaps), lambda: by(_complete))
    else:
        found = by(_with_gaps if gaps else _complete)
    return poison(found, jnp.broadcast_to(family._contains_each(theta), found.shape))


def log_prob(family: Any, theta: Any, x: Any) -> Any:
    theta, x = as_vectors(theta, family.dim, "theta"), as_array(x, "x")
    if family.observation is not None and family.observation.event_shape is None:
        family = family._reading(x.shape[-1:])
    shape = family.event_shape
    if x.shape[x.ndim - len(shape) :] != shape:
        raise ValueError(f"x must end in the shape {shape} of one observation, but has shape {x.shape}.")
    if not shape and x.ndim == 2 and x.shape[1] == 1 and theta.ndim == 1:
        x = x[:, 0]
    batch_shape({"theta": theta, "x": x}, {"theta": 1, "x": len(shape)})
    gaps = None if is_traced(x) else bool(np.isnan(np.asarray(x)).any())
    density = evaluate(_log_prob_each, (family, gaps), theta, x)
    if has_nan(density):
        family._require_inside(theta, "theta")
        if gaps and evaluate(_has_unreadable_gaps, family, x):
            raise ValueError(f"{family.name} cannot skip single missing cells, only whole observations.")
        if family._has_given_psi:
            report_failure(family, density, {}, "θ·T, psi and log_base cancel there and leave too few digits")
    return density


def draw(owner: tuple[Any, tuple[int, ...]], key: Array, theta: Array) -> Array:
    family, shape = owner
    batch = theta.shape[:-1]
    key = key if jnp.issubdtype(key.dtype, jax.dtypes.prng_key) else jax.random.wrap_key_data(key)
    keys = jax.random.split(key, math.prod(shape + batch)).reshape(math.prod(shape), *batch)

    def one(key: Array, theta: Array) -> Array:
        # Rejection samplers may never end outside the domain.
        inside = family._contains(jax.lax.stop_gradient(theta))
        safe = jnp.where(inside, theta, jnp.asarray(family.example, theta.dtype))
        return poison(family._sample(key, safe).astype(theta.dtype), inside)

    draws = jax.vmap(lambda keys: map_items(one, {"key": keys, "theta": theta}, {"key": 0, "theta": 1}))(keys)
    return draws.reshape(shape + draws.shape[1:])
