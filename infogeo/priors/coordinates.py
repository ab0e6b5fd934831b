"""The charts in which a prior's density is written, and their Jacobians."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree

from infogeo.families.exponential import NamedFamily
from infogeo.families.normal import DiagonalNormal, FullNormal
from infogeo.families.products import _Parts
from infogeo.numerics.module import Module

_SCAN_STEPS = 200  # to walk out to a bound, and then to bisect


def _orthogonalise(rows: Array) -> Array:
    """The length of each row once those before it are projected out, and 0 for one that depends on them."""

    def sweep(rest: Array, index: Array) -> tuple[Array, Array]:
        square = rest[index] @ rest[index]
        new = square > (64 * jnp.finfo(rows.dtype).eps) ** 2 * (rows[index] @ rows[index])
        length = jnp.sqrt(jnp.where(new, square, 1))
        unit = jnp.where(new, rest[index] / length, 0)
        return rest - jnp.outer(rest @ unit, unit), jnp.where(new, length, 0)

    return jax.lax.scan(sweep, rows, jnp.arange(len(rows)))[1]


def log_abs_det(matrix: Array) -> Array:
    """log |det| without LAPACK, which is not safe under `vmap`, and in any units of the rows and columns."""
    units = jax.lax.stop_gradient(jnp.abs(matrix).max(0))
    return jnp.log(_orthogonalise(matrix / units)).sum() + jnp.log(units).sum()


def log_jacobian(function: Callable[[Array], Array], point: Array) -> Array:
    return log_abs_det(jax.jacfwd(function)(point))


def named_log_volume(family: Any, theta: Array) -> Array:
    """½ log det g in the named parameters, less each entry that those before it determine."""
    if isinstance(family, FullNormal | DiagonalNormal):  # their map to η has determinant 1
        return -family._log_volume(theta)
    slopes = jax.jacfwd(lambda theta: ravel_pytree(family._params(theta))[0])
    jacobian = slopes(theta)
    if len(jacobian) > family.dim:
        example, wobble = (
            jnp.asarray(family.example, theta.dtype),
            jnp.sin(1 + jnp.arange(family.dim, dtype=theta.dtype)),
        )
        generic = slopes(example + wobble / jnp.sqrt(wobble @ family._metric_product(example, wobble)) / 8)
        free = _orthogonalise(generic) > 1e-4 * jnp.linalg.norm(generic, axis=1)
        jacobian = jacobian[jnp.nonzero(free, size=family.dim)[0]]
    return family._log_volume(theta) - log_abs_det(jacobian)


@functools.singledispatch
def constrain_log_jacobian(family: Any, free: Array) -> Array:
    """log |det| of the derivative of `family.constrain`."""
    if type(family)._constrain is NamedFamily._constrain:
        return jnp.abs(family._edges(free.dtype)[1]) @ free
    return log_jacobian(family._constrain, free)


@constrain_log_jacobian.register
def _(family: FullNormal, free: Array) -> Array:
    log_diagonal = jnp.diagonal(family._spread(free[family.size :]))
    return np.arange(family.size + 1, 1, -1).astype(free.dtype) @ log_diagonal


@constrain_log_jacobian.register
def _(family: _Parts, free: Array) -> Array:
    return family._total(constrain_log_jacobian, family._by_parameter(free))


class FreeChart(Module):
    """A smooth bijection from ℝ^dim onto a set that holds the domain."""

    def to_point(self, free: Array) -> Array:
        raise NotImplementedError

    def from_point(self, point: Array) -> Array:
        raise NotImplementedError

    def log_jacobian(self, free: Array) -> Array:
        raise NotImplementedError

    @property
    def fits(self) -> Any:
        """Whether that set is the domain, as far as is known."""
        return True


class OwnChart(FreeChart):
    family: Any

    def to_point(self, free: Array) -> Array:
        return self.family._constrain(free)

    def from_point(self, point: Array) -> Array:
        return self.family._unconstrain(point)

    def log_jacobian(self, free: Array) -> Array:
        return constrain_log_jacobian(self.family, free)


class Box(FreeChart):
    """Bounds on each coordinate, which are infinite where there is none."""

    lower: Array
    upper: Array
    exact: Array

    @property
    def fits(self) -> Array:
        return self.exact

    def _sides(self) -> tuple[Array, Array, Array, Array]:
        """Whether there are both bounds, the side of a lone one (±1, else 0), the first bound, and the width."""
        below, above = jnp.isfinite(self.lower), jnp.isfinite(self.upper)
        edge, both = jnp.where(below, self.lower, jnp.where(above, self.upper, 0)), below & above
        return both, below.astype(edge.dtype) - above, edge, jnp.where(both, self.upper - self.lower, 1)

    def to_point(self, free: Array) -> Array:
        both, side, edge, width = self._sides()
        open_ended = jnp.where(side == 0, free, side * jnp.exp(side**2 * free))
        return edge + jnp.where(both, width * jax.nn.sigmoid(free), open_ended)

    def from_point(self, point: Array) -> Array:
        both, side, edge, width = self._sides()
        open_ended = jnp.where(side == 0, point, jnp.log(jnp.where(side == 0, 1, side * (point - edge))))
        return jnp.where(both, jax.scipy.special.logit(jnp.where(both, (point - edge) / width, 0.5)), open_ended)

    def log_jacobian(self, free: Array) -> Array:
        both, side, _, width = self._sides()
        squeezed = jnp.log(width) + jax.nn.log_sigmoid(free) + jax.nn.log_sigmoid(-free)
        return jnp.where(both, squeezed, side**2 * free).sum()


def _reach(manifold: Any, start: Array, rays: Array) -> Array:
    """How far along each ray the domain ends: infinite if it does not, or if only overflow ends it."""

    def probe(_: Array, bracket: tuple[Array, Array]) -> tuple[Array, Array]:
        inner, outer = bracket
        # Short strides, since a bare ψ can look convex again beyond a pole.
        trial = jnp.where(jnp.isinf(outer), 1.25 * inner + 0.02, (inner + outer) / 2)
        inside = jax.vmap(manifold._contains)(start + trial[:, None] * rays)
        return jnp.where(inside, trial, inner), jnp.where(inside, outer, trial)

    zeros = jnp.zeros(len(rays), start.dtype)
    outer = jax.lax.fori_loop(0, _SCAN_STEPS, probe, (zeros, zeros + jnp.inf))[1]

    def is_edge(ray: Array, length: Array) -> Array:
        points = start + (1 - jnp.asarray([1e-3, 1e-5], start.dtype))[:, None] * length * ray
        near, nearer = jax.vmap(lambda point: ray @ manifold._metric_product(point, ray))(points)
        if hasattr(manifold, "_admits"):
            return (nearer > 10 * near) | ~manifold._admits(start + 1.001 * length * ray)
        return (nearer > 10 * near) | (jnp.abs(jnp.log(nearer)) < 0.75 * jnp.log(jnp.finfo(start.dtype).max))

    return jnp.where(jnp.isfinite(outer) & jax.vmap(is_edge)(rays, outer), outer, jnp.inf)


def _find_box(manifold: Any, start: Array) -> Box:
    dim, eps = len(start), jnp.finfo(start.dtype).eps
    axes = jnp.diag(jnp.diagonal(manifold._metric(start)) ** -0.5)
    rays = jnp.concatenate([-axes, axes])
    lengths = _reach(manifold, start, rays)
    bounded = jnp.isfinite(lengths)
    # A wall of a box is still there after a move along any other axis.
    beyond = jnp.where(bounded, 1.001 * lengths, 0)[:, None] * rays
    aside = jnp.minimum(0.7 * lengths, 2)[:, None] * rays
    inside = jax.vmap(jax.vmap(manifold._contains))(start + beyond[:, None] + aside)
    leaks = bounded & (inside & ~np.tile(np.eye(dim, dtype=bool), (2, 2))).any(1)
    gaps = jnp.where(leaks, jnp.inf, lengths) * rays.sum(1)
    edges = jnp.tile(start, 2) + gaps
    simple = jnp.round(2 * edges) / 2
    edges = jnp.where(jnp.abs(edges - simple) < jnp.sqrt(eps) * jnp.abs(gaps), simple, edges)
    return Box(edges[:dim], edges[dim:], ~leaks.any())


def has_own_chart(manifold: Any) -> bool:
    try:
        jax.eval_shape(lambda: manifold._constrain(jnp.zeros(manifold.dim)))
    except (AttributeError, ValueError):
        return False
    return True


def free_chart(manifold: Any, start: Array) -> FreeChart:
    """The family's own `constrain`, or else the box that walking out from `start` along the axes finds."""
    return OwnChart(manifold) if has_own_chart(manifold) else jax.lax.stop_gradient(_find_box(manifold, start))
