"""A user's potential ψ: what can be known of its domain, and what is wrong with it."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from infogeo.numerics.linalg import is_semidefinite
from infogeo.numerics.module import Module
from infogeo.numerics.precision import as_callable, as_leaf, evaluate, is_tracing

_DENSE_CHECK = 64  # above this dimension, convexity at a point is probed along one direction


def _derivatives(potential: "GivenPotential", theta: Array) -> tuple[Array, Array, Array, Array]:
    return potential.declares(theta), *jax.value_and_grad(potential)(theta), jax.hessian(potential)(theta)


class GivenPotential(Module):
    """ψ as a user wrote it, with one point of its domain."""

    function: Callable[..., Any]
    example: Any
    domain: Callable[..., Any] | None

    def __init__(self, psi: Callable[..., Any], example: Any, domain: Callable[..., Any] | None):
        if not callable(psi):
            raise TypeError(f"psi must be a function of theta, not {type(psi).__name__}.")
        example = as_leaf(example)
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
        value = jnp.asarray(self.function(theta))
        if value.size != 1:
            raise ValueError(f"psi must return a scalar, but returns shape {value.shape}.")
        return value.reshape(()).astype(theta.dtype)

    def declares(self, theta: Array) -> Array:
        return jnp.asarray(True) if self.domain is None else jnp.all(self.domain(theta))

    def contains(self, theta: Array) -> Array:
        """Whether θ is in the declared domain, and ψ is finite and convex at it."""
        (value, gradient), along = jax.linearize(jax.value_and_grad(self), theta)
        if len(theta) <= _DENSE_CHECK:
            convex = is_semidefinite(jax.vmap(along)(jnp.eye(len(theta), dtype=theta.dtype))[1])
        else:
            direction = jnp.cos(jnp.arange(len(theta), dtype=theta.dtype))
            convex = direction @ along(direction)[1] >= 0
        return self.declares(theta) & jnp.isfinite(value) & jnp.isfinite(gradient).all() & convex

    def why_outside(self, theta: np.ndarray) -> str:
        declared, value, gradient, hessian = evaluate(_derivatives, self, theta)
        if not declared:
            return "`domain` is false there"
        if not np.isfinite(value):
            return "psi is not finite there"
        if not (np.isfinite(gradient).all() and np.isfinite(hessian).all()):
            return "the derivative of psi is not finite there"
        return f"psi is not convex there (its Hessian has the eigenvalue {np.linalg.eigvalsh(hessian)[0]:.3g})"

    def require_minimal(self) -> None:
        """Raise, naming the direction, if ψ is flat along one at the example."""
        hessian = evaluate(_derivatives, self, self.example)[-1]
        units = np.sqrt(np.where(np.diagonal(hessian) > 0, np.diagonal(hessian), 1))
        values, vectors = np.linalg.eigh(hessian / np.outer(units, units))
        if values[0] < 1e-13 * len(values):
            direction = vectors[:, 0] / units
            direction = np.round(direction / direction[np.argmax(np.abs(direction))], 6) + 0.0
            raise ValueError(
                f"The family is not minimal: psi is flat along theta + t·{direction.tolist()}, so the metric has "
                "no inverse. Drop a redundant statistic."
            )
