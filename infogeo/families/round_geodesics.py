"""Levi-Civita geodesics of constant curvature: the categorical's sphere and the normal's hyperbolic space."""

import math
from collections.abc import Callable

import jax.numpy as jnp
from jax import Array

from infogeo.numerics.special import expm1_ratio, safe_sqrt


def log_ratio_size(a: Array, b: Array) -> Array:
    """|log(a/b)| of positive numbers, accurate for close ones and smooth on either side of a = b."""
    return jnp.log1p(jnp.where(a > b, a - b, b - a) / jnp.where(a > b, b, a))


def sphere_angle(log_p: Array, log_q: Array, logit_gaps: Array) -> Array:
    """The angle between √p and √q. `logit_gaps` is log(p/q) up to a constant, free of their rounding."""
    gaps = logit_gaps - logit_gaps[jnp.argmax(log_q)]
    close = jnp.abs(gaps).max() < 1
    gaps = jnp.where(close, gaps, 0)
    ratios = jnp.where(close, gaps - jnp.log1p(jnp.exp(log_q) @ jnp.expm1(gaps)), log_p - log_q)
    chords = jnp.exp(jnp.where(ratios > 0, log_p, log_q) / 2) * jnp.expm1(
        jnp.where(ratios > 0, -ratios, ratios) / 2
    )
    return 2 * jnp.arcsin(safe_sqrt(chords @ chords) / 2)


def sphere_path(log_p: Array, log_q: Array, angle: Array) -> Callable[[Array], Array]:
    """The great circle, as log-probabilities up to a constant."""

    def at(t: Array) -> Array:
        shares = jnp.stack([1 - t, t])
        return 2 * jnp.log(shares * jnp.sinc(shares * angle / math.pi) @ jnp.exp(jnp.stack([log_p, log_q]) / 2))

    return at


def hyperbolic_length(means: Array, precisions: Array) -> Array:
    """The distance, in units of the radius of curvature, between two spherical normals."""
    across = jnp.mean((means[0] - means[1]) ** 2) * jnp.sqrt(precisions).prod() / 8
    return 2 * jnp.arcsinh(safe_sqrt(across + jnp.sinh(log_ratio_size(*precisions) / 4) ** 2))


def hyperbolic_point(means: Array, precisions: Array, t: Array) -> tuple[Array, Array]:
    """The mean and the precision at time t. On the hyperboloid, 1/σ and μ/σ are linear coordinates."""
    length, shares = hyperbolic_length(means, precisions), jnp.stack([1 - t, t])
    # sinh(share · length) / sinh(length), in a form that neither overflows nor divides by 0.
    weights = shares * jnp.exp((shares - 1) * length) * expm1_ratio(-2 * shares * length) / expm1_ratio(-2 * length)
    weights *= jnp.sqrt(precisions)
    return weights @ means / weights.sum(), weights.sum() ** 2
