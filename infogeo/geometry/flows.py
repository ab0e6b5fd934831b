"""The differential equations of a connection: geodesics from a velocity, and parallel transport."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from infogeo.geometry.pointwise import poison

_MAX_STEPS = 4096


@functools.cache
def _controller_type() -> Any:
    import diffrax

    class MeasuredController(diffrax.PIDController):
        """Step control by a function of (time, state, error), passed as `args`, which can use the metric."""

        def adapt_step_size(self, t0: Any, t1: Any, y0: Any, y1: Any, args: Any, error: Any, *rest: Any) -> Any:  # type: ignore[override]
            size = jax.lax.stop_gradient(args(*jax.lax.stop_gradient((t1, y1, error))))
            zero = jnp.zeros_like(size)
            return super().adapt_step_size(t0, t1, zero, zero, None, jnp.nan_to_num(size, nan=jnp.inf), *rest)

    return MeasuredController


def _integrate(field: Callable[..., Array], start: Array, error_size: Callable[..., Array]) -> Array:
    """The state at time 1, or NaN if no steps with an `error_size` below the tolerance reach it."""
    import diffrax

    eps, zero = float(jnp.finfo(start.dtype).eps), jnp.zeros((), start.dtype)
    controller = _controller_type()(rtol=0.0, atol=max(1e-10, 30 * eps), dtmin=eps**1.5, force_dtmin=False)
    solution = diffrax.diffeqsolve(
        diffrax.ODETerm(lambda t, state, _: field(t, state)),
        diffrax.Dopri8(),
        zero,
        zero + 1,
        zero + 0.1,
        start,
        args=error_size,
        stepsize_controller=controller,
        adjoint=diffrax.DirectAdjoint(),  # the one that has both forward and reverse derivatives
        max_steps=_MAX_STEPS,
        throw=False,
    )
    assert solution.ys is not None
    return poison(solution.ys[0], solution.result == diffrax.RESULTS.successful)


def _norm(manifold: Any, p: Array, vectors: Array) -> Array:
    return jnp.sqrt(jnp.abs(jnp.sum(vectors * jax.vmap(lambda v: manifold._metric_product(p, v))(vectors))))


def shoot(manifold: Any, p: Array, v: Array, delta: Any) -> Array:
    """The end of the solution of ẍ + Γ(ẋ, ẋ) = 0 that starts at p with velocity v."""

    def field(_: Array, state: Array) -> Array:
        return jnp.stack([state[1], -manifold._connection(state[0], state[1], state[1], delta)])

    def error_size(_: Array, state: Array, error: Array) -> Array:
        # Where the metric fades, as towards a probability of 0, only the coordinates show the error.
        in_chart = jnp.max(jnp.abs(error) / (1 + jnp.abs(state).sum(0)))
        speed = _norm(manifold, state[0], state[1:])
        size = jnp.maximum(_norm(manifold, state[0], error) / jnp.maximum(speed, 1), in_chart)
        return jnp.where(manifold._contains(state[0]), size, jnp.inf)

    return _integrate(field, jnp.stack([p, v]), error_size)[0]


def carry(manifold: Any, path: Callable[[Array], Array], v: Array, delta: Any) -> Array:
    """The solution of v̇ + Γ(ẋ, v) = 0 at the end of `path`."""

    def field(t: Array, vector: Array) -> Array:
        return -manifold._connection(*jax.jvp(path, (jnp.clip(t, 0, 1),), (jnp.ones_like(t),)), vector, delta)

    def error_size(t: Array, vector: Array, error: Array) -> Array:
        point = path(jnp.clip(t, 0, 1))
        return _norm(manifold, point, error[None]) / (
            _norm(manifold, point, vector[None]) + jnp.finfo(t.dtype).tiny
        )

    return _integrate(field, v, error_size)
