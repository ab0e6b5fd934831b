"""The δ-divergences of a convex potential, accurate for close points too.

Everything goes through the skew Jensen gap over δ(1 − δ), called I: it is the Bregman divergence at δ = 0
and 1, and smooth in δ. Its closed form cancels for close points, where an integral of the metric takes over.
"""

from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from infogeo.geometry.pointwise import map_points
from infogeo.numerics.linalg import total
from infogeo.numerics.special import expm1_ratio

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(12)
# A row per node: its place in [0, 1], its weight, and its weights in the two highest Legendre coefficients.
_RULE = np.column_stack(
    [
        (_NODES + 1) / 2,
        _WEIGHTS / 2,
        11 * _WEIGHTS[:, None] * np.polynomial.legendre.legvander(_NODES, 11)[:, -2:],
    ]
)
_GROUP = 128  # points that share one decision to integrate


class Potential(Protocol):
    def _psi(self, theta: Array) -> Array: ...
    def _to_expectation(self, theta: Array) -> Array: ...
    def _metric_product(self, p: Array, v: Array) -> Array: ...
    def _contains(self, p: Array) -> Array: ...


def _bregman(potential: Potential, p: Array, q: Array) -> tuple[Array, Array]:
    """ψ(p) − ψ(q) − ∇ψ(q)·(p − q), and the size of the terms that cancel in it."""
    at_p, at_q, slope = potential._psi(p), potential._psi(q), potential._to_expectation(q) * (p - q)
    return at_p - at_q - total(slope), jnp.abs(at_p) + jnp.abs(at_q) + total(jnp.abs(slope))


def _integrate(integrand: Any, like: Array) -> tuple[Array, Array]:
    """∫₀¹ integrand(s) ds, and an estimate of its error."""

    def add(sums: Array, rule: Array) -> tuple[Array, None]:
        return sums + rule[1:] * integrand(rule[0]), None

    sums = jax.lax.scan(add, jnp.zeros_like(like, shape=3), jnp.asarray(_RULE, like.dtype))[0]
    # The rule is exact to twice the degree of the coefficients that it can see.
    sizes = jnp.abs(jax.lax.stop_gradient(sums))
    return sums[0], sizes[1:].sum() ** 2 / (sizes[0] + jnp.finfo(like.dtype).tiny)


def _curvature(potential: Potential, p: Array, q: Array, t: Array) -> Array:
    return (q - p) @ potential._metric_product(p + t * (q - p), q - p)


def _closed_form(potential: Potential, p: Array, q: Array, delta: Any) -> tuple[Array, Array]:
    """I, and the size of the terms that cancel in it."""
    if isinstance(delta, float) and delta in (0, 1):
        return _bregman(potential, p, q) if delta == 0 else _bregman(potential, q, p)
    # I = B(p, m)/(1 − δ) + B(q, m)/δ around m = δp + (1 − δ)q. Put the end nearer to m second.
    swap = delta > 0.5
    p, q, delta = jnp.where(swap, q, p), jnp.where(swap, p, q), jnp.where(swap, 1 - delta, delta)
    inside = (delta >= 0) | potential._contains(jax.lax.stop_gradient(q + delta * (p - q)))
    delta = jnp.where(inside, delta, 0.5).astype(p.dtype)
    middle = q + delta * (p - q)
    far, far_size = _bregman(potential, p, middle)
    near, near_size = _bregman(potential, q, middle)
    divisor = jnp.where(delta == 0, 1, delta)
    near, near_size = near / divisor, near_size / jnp.abs(divisor)
    # For small δ, B(q, m) cancels even between distant points, and one Simpson step replaces it.
    curvatures = jax.vmap(lambda t: _curvature(potential, q, p, t))(jnp.stack([delta / 2, delta]))
    simpson = delta * (2 * curvatures[0] + curvatures[1]) / 6
    simpson_error = jnp.abs(simpson) * (curvatures[0] / curvatures[1] - 1) ** 3
    expand = (delta == 0) | (jnp.abs(simpson_error) < jnp.finfo(p.dtype).eps * near_size)
    expand &= jnp.abs(delta) < 0.1
    value = far / (1 - delta) + jnp.where(expand, simpson, near)
    return jnp.where(inside, value, jnp.inf), far_size + jnp.where(expand, 0, near_size)


def _integral(potential: Potential, p: Array, q: Array, delta: Any) -> tuple[Array, Array]:
    if isinstance(delta, float) and delta in (0, 1):
        return _integrate(lambda s: s * _curvature(potential, p, q, 1 - s if delta else s), p[0])

    def integrand(s: Array) -> Array:
        both = jax.vmap(lambda t: _curvature(potential, p, q, t))(jnp.stack([(1 - delta) * s, 1 - delta * s]))
        return s * ((1 - delta) * both[0] + delta * both[1])

    return _integrate(integrand, p[0])


def jensen_gap(potential: Potential, p: Array, q: Array, delta: Any) -> Array:
    """I = (δψ(p) + (1 − δ)ψ(q) − ψ(δp + (1 − δ)q)) / (δ(1 − δ)), over any leading axes.

    It is the Bregman divergence from q to p at δ = 0, and infinite once δp + (1 − δ)q leaves the domain.
    """
    eps = jnp.finfo(p.dtype).eps
    value, size = map_points(lambda p, q: _closed_form(potential, p, q, delta), p, q)
    # The 1 allows for cancellation inside ψ.
    error = jax.lax.stop_gradient(eps * (size + 1))
    cancels = value * eps**0.62 < error

    def refine(group: tuple[Array, ...]) -> Array:
        p, q, value, error, cancels = group

        def integrated() -> Array:
            ends = jnp.where(cancels[:, None], q, p)  # keeps NaN out of the gradient of the other points
            exact, rule_error = jax.vmap(lambda p, q: _integral(potential, p, q, delta))(p, ends)
            # Where the metric varies too fast for the rule, the closed form is the better of the two.
            return jnp.where(cancels & (rule_error <= error), exact, value)

        return jax.lax.cond(cancels.any(), integrated, lambda: value)

    count, dim = value.size, p.shape[-1]
    if count == 0:
        return value
    ends = [jnp.broadcast_to(end, (*value.shape, dim)).reshape(count, dim) for end in (p, q)]
    flat = (*ends, value.ravel(), error.ravel(), cancels.ravel())
    if count <= _GROUP:
        return refine(flat).reshape(value.shape)

    def by_groups() -> Array:
        index = np.minimum(np.arange(-(-count // _GROUP) * _GROUP), count - 1).reshape(-1, _GROUP)
        return jax.lax.map(lambda rows: refine(tuple(a[rows] for a in flat)), index).ravel()[:count]

    return jax.lax.cond(cancels.any(), by_groups, value.ravel).reshape(value.shape)


def delta_divergence(potential: Potential, p: Array, q: Array, delta: Any) -> Array:
    """D_δ(p, q) between members of the exponential family with this log-partition, over any leading axes."""
    gap = jensen_gap(potential, p, q, delta)
    if isinstance(delta, float) and delta in (0, 1):
        return gap
    finite = jnp.where(jnp.isinf(gap), 0, gap)
    return jnp.where(jnp.isinf(gap), gap, finite * expm1_ratio(-delta * (1 - delta) * finite))
