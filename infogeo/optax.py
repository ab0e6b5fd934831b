"""Natural gradient and mirror descent as Optax transformations.

Every leaf that they are given is points of the manifold, with shape (..., dim). Select those leaves of a larger
model with `optax.partition`. They all need `params` in `update`.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from infogeo.geometry.pointwise import as_vectors, map_points
from infogeo.numerics.precision import evaluate

_HALVINGS = 60
# Shares of a step that must all be inside: along it, as a bare ψ can look convex beyond a pole, and past its end.
_CHECKED = np.array([0.25, 0.5, 0.75, 1, 1.25])


def _longest(fits: Callable[[Array], Array], step: Array) -> Array:
    """The step, halved until it `fits`, or 0 if it never does. A step that is not finite stays so."""
    fixed = jax.lax.stop_gradient(step)
    halvings = jax.lax.while_loop(
        lambda count: ~fits(fixed * 0.5**count) & (count < _HALVINGS),
        lambda count: count + 1,
        jnp.zeros((), step.dtype),
    )
    return step * jnp.where(halvings < _HALVINGS, 0.5**halvings, 0)


def _precondition(manifold: Any, point: Array, gradient: Array) -> Array:
    return manifold.natural_gradient(point, gradient)


def _shorten(manifold: Any, point: Array, step: Array) -> Array:
    start, shares = jax.lax.stop_gradient(point), _CHECKED.astype(step.dtype)[:, None]
    return _longest(lambda step: jax.vmap(manifold._contains)(start + shares * step).all(), step)


def _mirror(manifold: Any, point: Array, step: Array) -> Array:
    eta = manifold._to_expectation(point)
    start, origin = jax.lax.stop_gradient((point, eta))
    step = _longest(lambda step: manifold._legendre(origin + 1.25 * step, start).converged, step)
    return manifold._legendre(eta + step, start).usable() - point


def _on_leaf(owner: tuple[Callable[..., Array], Any], points: Array, updates: Array) -> Array:
    rule, manifold = owner
    return map_points(lambda p, v: rule(manifold, p, v), points, updates)


def _transformation(rule: Callable[..., Array], manifold: Any) -> optax.GradientTransformation:
    def on_leaf(update: Any, point: Any) -> Any:
        vectors = (as_vectors(leaf, manifold.dim, "Each leaf of params") for leaf in (point, update))
        return evaluate(_on_leaf, (rule, manifold), *vectors).reshape(np.shape(update))

    def update(updates: Any, params: Any) -> Any:
        if params is None:
            raise ValueError("This transformation needs the current point: call update(gradients, state, params).")
        return jax.tree.map(on_leaf, updates, params)

    return optax.stateless(update)


def keep_inside(manifold: Any) -> optax.GradientTransformation:
    """Halve each point's update until it stays in the domain. It goes last in a chain, after Adam for example."""
    return _transformation(_shorten, manifold)


def natural_gradient(
    manifold: Any, learning_rate: optax.ScalarOrSchedule | None = None
) -> optax.GradientTransformation:
    """The step −learning_rate · g⁻¹·gradient, shortened where it would leave the domain.

    Without a learning rate it only turns gradients into g⁻¹·gradient, to begin a chain that `keep_inside` ends.
    """
    precondition = _transformation(_precondition, manifold)
    if learning_rate is None:
        return precondition
    return optax.chain(precondition, optax.scale_by_learning_rate(learning_rate), keep_inside(manifold))


def mirror_descent(manifold: Any, learning_rate: optax.ScalarOrSchedule = 1.0) -> optax.GradientTransformation:
    """The step to the θ whose η is η − learning_rate · gradient, shortened where no such θ exists."""
    if not hasattr(manifold, "_legendre"):
        raise TypeError("Mirror descent needs a potential: a family or an ig.DuallyFlat.")
    return optax.chain(optax.scale_by_learning_rate(learning_rate), _transformation(_mirror, manifold))
