"""A user's potential ψ: what can be known of its domain, and what is wrong with it."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from infogeo.geometry.layout import Layout, call_at
from infogeo.numerics.constants import trace_checked
from infogeo.numerics.linalg import is_semidefinite, total
from infogeo.numerics.module import Module
from infogeo.numerics.precision import as_callable, evaluate, is_tracing
from infogeo.numerics.rewriting import with_fast_functions
from infogeo.numerics.rounding import least_accuracy, rounding_error

_DENSE_CHECK = 64  # above this dimension, the Hessian at a point is probed along a few directions
# Shares of the way to the example. They crowd where an edge would be crossed, and miss round numbers.
_ON_THE_WAY = np.append(0, 0.93 * 0.43 ** np.arange(9, -1, -1))
_BOX_DIM = 8  # up to this dimension, the corners of a box are few enough to stand in for many points
MOST_EIGENVALUES = 2048  # the largest Hessian that is decomposed to explain a fault


def _probes(theta: Array, count: int) -> Array:
    """Rows that are scrambled directions."""
    return jnp.cos(
        jnp.outer(1 + 0.618 * jnp.arange(count, dtype=theta.dtype), jnp.arange(len(theta), dtype=theta.dtype))
    )


def _derivatives(potential: "GivenPotential", theta: Array) -> tuple[Array, Array, Array, Array]:
    """Whether θ is declared, ψ, its gradient, and its Hessian, or in many dimensions that along one direction."""
    (value, gradient), along = jax.linearize(jax.value_and_grad(potential), theta)
    if len(theta) <= MOST_EIGENVALUES:
        hessian = jax.vmap(along)(jnp.eye(len(theta), dtype=theta.dtype))[1]
    else:
        probe = _probes(theta, 1)
        hessian = probe @ along(probe[0])[1][:, None] / jnp.sum(probe**2)
    return potential.declares(theta), value, gradient, hessian


def keeps_digits(mean: Callable[[Array], Array], product: Callable[[Array, Array], Array], points: Array) -> Array:
    """Whether a Hessian is more than rounding error at each point, given the gradient and the product with it.

    Autodiff forms a variance as E[T²] − E[T]², so only one that is tiny against the mean is looked into.
    """
    dim, eps = points.shape[-1], jnp.finfo(points.dtype).eps
    flat, tolerance = jax.lax.stop_gradient(points).reshape(-1, dim), least_accuracy(points.dtype)

    def variances(theta: Array) -> Array:
        """The diagonal, or in many dimensions the size of each row."""
        if dim <= _DENSE_CHECK:
            return jnp.diagonal(jax.vmap(lambda v: product(theta, v))(jnp.eye(dim, dtype=theta.dtype)))
        return jnp.abs(jax.vmap(lambda v: product(theta, v))(_probes(theta, 3))).max(0)

    allowed = tolerance * jax.vmap(variances)(flat)
    doubtful = jnp.any(allowed < 100 * eps * (1 + jax.vmap(mean)(flat) ** 2), -1)

    def look_into() -> Array:
        return doubtful & jnp.any(jax.vmap(lambda theta: rounding_error(variances, theta))(flat) > allowed, -1)

    lost = jax.lax.cond(doubtful.any(), look_into, lambda: doubtful)
    return ~lost.reshape(points.shape[:-1])


def require_minimal(hessian: np.ndarray) -> None:
    """Raise, naming the direction, if a Hessian of ψ is flat along one."""
    units = np.sqrt(np.where(np.diagonal(hessian) > 0, np.diagonal(hessian), 1))
    values, vectors = np.linalg.eigh(hessian / np.outer(units, units))
    if values[0] < 1e-13 * len(values):
        direction = vectors[:, 0] / units
        direction = np.round(direction / direction[np.argmax(np.abs(direction))], 6) + 0.0
        raise ValueError(
            f"The family is not minimal: psi is flat along theta + t·{direction.tolist()}, so the metric has "
            "no inverse. Drop a redundant statistic."
        )


class GivenPotential(Module):
    """ψ as a user wrote it, with one point of its domain."""

    function: Callable[..., Any]
    example: Any
    domain: Callable[..., Any] | None
    layout: Layout | None
    """None where θ is a plain vector."""

    def __init__(self, psi: Callable[..., Any], example: Any, domain: Callable[..., Any] | None):
        if not callable(psi):
            raise TypeError(f"psi must be a function of theta, not {type(psi).__name__}.")
        self.layout, example = Layout.of(example)
        if example.ndim > 1 or example.size == 0:
            raise ValueError(f"example must be a vector of parameters, but has shape {example.shape}.")
        self.function, self.example = as_callable(psi), example.reshape(-1)
        self.domain = None if domain is None else as_callable(domain)

    def __check_init__(self) -> None:
        try:
            inside = evaluate(GivenPotential.contains, self, self.example)
        except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
            raise TypeError(
                "psi and domain must be JAX-traceable: use jax.numpy and jax.scipy instead of NumPy and "
                "SciPy, and jnp.where instead of a Python `if` on theta."
            ) from error
        if not is_tracing() and not inside:
            raise ValueError(f"example = {self.example} is outside the domain: {self.why_outside(self.example)}.")

    def __call__(self, theta: Array) -> Array:
        value = with_fast_functions(lambda theta: jnp.asarray(call_at(self.function, self.layout, theta)), theta)
        if value.size != 1:
            raise ValueError(f"psi must return a scalar, but returns shape {value.shape}.")
        return value.reshape(()).astype(theta.dtype)

    def declares(self, theta: Array) -> Array:
        return jnp.asarray(True) if self.domain is None else jnp.all(call_at(self.domain, self.layout, theta))

    def _agrees_nearby(self, theta: Array, gradient: Array, hessian: Array) -> Array:
        """Whether the Hessian predicts the gradient a tiny step away. Autodiff fails this at a tie in `abs`,
        `maximum` or `where`, and after an overflow."""
        eps = jnp.finfo(theta.dtype).eps
        short, widths = 4 * np.sqrt(eps), jnp.sqrt(jnp.abs(jnp.diagonal(hessian)))
        lengths = short * jnp.minimum(1 / widths, jnp.where(theta == 0, 1, jnp.abs(theta)))
        moved = theta + lengths * (0.75 + jnp.cos(jnp.arange(len(theta), dtype=theta.dtype)) / 4)
        step = moved - theta
        miss = jnp.abs(jax.grad(self)(moved) - gradient - total(hessian * step[:, None]))
        rounding = 16 * eps * (1 + jnp.abs(gradient)) * (1 + jnp.abs(theta).max()) + short * widths / 10
        return ~jnp.any(miss > total(jnp.abs(hessian) * step[:, None]) / 4 + rounding)

    def _is_continuous(self, theta: Array, gradient: Array, along: Callable[[Array], Array]) -> Array:
        """The part of `_agrees_nearby` that needs no Hessian: whether the gradient makes no jump."""
        scrambled = 24 + 8 * jnp.cos(jnp.arange(len(theta), dtype=theta.dtype))
        step = jnp.finfo(theta.dtype).eps * scrambled * jnp.where(theta == 0, 1, jnp.abs(theta))
        jump = jnp.abs(jax.grad(self)(theta + step) - gradient)
        return ~jnp.any(jump > 4 * jnp.abs(along(step)) + (1 + jnp.abs(gradient).max()) / 100)

    def joins_example(self, theta: Array) -> Array:
        """Whether ψ's slope rises all the way to the example. Beyond a pole, ψ may be finite and convex again."""
        way, eps = jnp.asarray(self.example, theta.dtype) - theta, jnp.finfo(theta.dtype).eps
        shares = _ON_THE_WAY.astype(theta.dtype)[:, None]
        values, gradients = jax.vmap(jax.value_and_grad(self))(theta + shares * way)
        slopes = (gradients * way).sum(1)
        errors = ((least_accuracy(theta.dtype) * jnp.abs(gradients) + 100 * eps) * jnp.abs(way)).sum(1)
        return jnp.isfinite(values).all() & ~jnp.any(jnp.diff(slopes) < -(errors[1:] + errors[:-1]))

    def _each_joins_example(self, points: Array) -> Array:
        """The domain is convex, so if the corners of the box around many points join the example, they all do."""
        (count, dim), size = points.shape, 2**_BOX_DIM
        if count <= size or dim > _BOX_DIM:
            return jax.vmap(self.joins_example)(points)
        corners = jnp.where(np.arange(size)[:, None] >> np.arange(dim) & 1, points.max(0), points.min(0))
        # The corners are the first of equal groups, so that the check compiles once.
        groups = jnp.vstack([corners, points, corners[: -count % size]]).reshape(-1, size, dim)

        def check(carry: tuple[Array, Array]) -> tuple[Array, Array]:
            index, joined = carry
            return index + 1, joined.at[index].set(jax.vmap(self.joins_example)(groups[index]))

        def is_open(carry: tuple[Array, Array]) -> Array:
            index, joined = carry
            return (index == 0) | ((index < len(groups)) & ~joined[0].all())

        joined = jax.lax.while_loop(is_open, check, (jnp.int32(0), jnp.ones(groups.shape[:2], bool)))[1]
        return joined.reshape(-1)[size : size + count]

    def contains(self, theta: Array) -> Array:
        """Whether ψ is sound at θ, which is declared or joins the example."""
        return self._is_sound(theta) & (self.joins_example(theta) if self.domain is None else self.declares(theta))

    def contains_each(self, points: Array) -> Array:
        """`contains` at each point of shape (..., dim)."""
        flat = jax.lax.stop_gradient(points).reshape(-1, points.shape[-1])
        within = self._each_joins_example(flat) if self.domain is None else jax.vmap(self.declares)(flat)
        return (jax.vmap(self._is_sound)(flat) & within).reshape(points.shape[:-1])

    def _is_sound(self, theta: Array) -> Array:
        """Whether ψ is finite, convex and rightly differentiated at θ."""
        if theta.dtype == np.float64:
            trace_checked(self, theta.shape, "psi")
        (value, gradient), along = jax.linearize(jax.value_and_grad(self), theta)
        # A variance that cancels may round to below 0. One that would visibly change the gradient has not.
        eps, size = jnp.finfo(theta.dtype).eps, jnp.abs(gradient)
        slack = size * jnp.minimum(16 * eps * (1 + size), np.sqrt(eps) / jnp.abs(theta))
        if len(theta) <= _DENSE_CHECK:
            hessian = jax.vmap(along)(jnp.eye(len(theta), dtype=theta.dtype))[1]
            sound = is_semidefinite(hessian + jnp.diag(slack)) & self._agrees_nearby(theta, gradient, hessian)
        else:
            direction = _probes(theta, 1)[0]
            sound = direction @ (along(direction)[1] + slack * direction) >= 0
            sound &= self._is_continuous(theta, gradient, lambda step: along(step)[1])
        return jnp.isfinite(value) & jnp.isfinite(gradient).all() & sound

    def why_outside(self, theta: np.ndarray) -> str:
        declared, value, gradient, hessian = evaluate(_derivatives, self, theta)
        if not declared:
            return "`domain` is false there"
        if not np.isfinite(value):
            return "psi is not finite there, so neither is its derivative"
        if not (np.isfinite(gradient).all() and np.isfinite(hessian).all()):
            return "the derivative of psi is not finite there"
        if (lowest := np.linalg.eigvalsh(hessian)[0]) < -1e-8 * np.abs(hessian).max():
            return f"psi is not convex there (its Hessian gives {lowest:.3g} along one direction)"
        if self.domain is None and not evaluate(GivenPotential.joins_example, self, theta):
            return "psi is not convex on the way from the example, or its derivative is wrong, as beyond a pole"
        return "the derivative of psi is wrong there: by rounding, overflow, or a tie in abs, maximum or where"

    def require_minimal(self) -> None:
        """Raise, naming the direction, if ψ is flat along one at the example."""
        require_minimal(evaluate(_derivatives, self, self.example)[-1])
