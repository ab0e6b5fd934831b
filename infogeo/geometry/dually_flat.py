"""The geometry of a convex potential."""

import warnings
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from infogeo.geometry.divergence import jensen_gap
from infogeo.geometry.manifold import Manifold
from infogeo.geometry.pointwise import POINT, VECTOR, as_vectors, has_nan, pointwise, poison
from infogeo.geometry.potential import GivenPotential
from infogeo.numerics.newton import Root, match_gradient
from infogeo.numerics.status import FitWarning, Status


class DuallyFlat(Manifold):
    """The manifold of a convex potential ψ, in the coordinates θ in which ψ is written.

    Args:
        psi: A JAX function from a vector θ to a scalar.
        example: Any point of the domain.
        domain: θ ↦ whether it is in the domain. Without it a point can only be checked locally.
    """

    potential: GivenPotential | None = eqx.field(default=None, kw_only=True)
    """None in a subclass that defines `_psi`, `_contains` and `example` itself."""

    def __init__(self, psi: Callable[..., Any], example: Any, domain: Callable[..., Any] | None = None):
        self.potential = GivenPotential(psi, example, domain)

    @property
    def _given(self) -> GivenPotential:
        assert self.potential is not None
        return self.potential

    @property
    def example(self) -> Any:
        """A point of the domain."""
        return self._given.example

    @property
    def dim(self) -> int:
        return len(self.example)

    def _psi(self, theta: Array) -> Array:
        return self._given(theta)

    def _contains(self, p: Array) -> Array:
        return self._given.contains(p)

    def _why_outside(self, p: np.ndarray) -> str:
        return self._given.why_outside(p)

    def _admits(self, theta: Array) -> Array:
        """The part of `_contains` that is declared, and so costs no derivative."""
        return self._contains(theta) if self.potential is None else self.potential.declares(theta)

    def _to_expectation(self, theta: Array) -> Array:
        return jax.grad(self._psi)(theta)

    def _metric(self, p: Array) -> Array:
        return jax.jacfwd(self._to_expectation)(p)

    def _metric_product(self, p: Array, v: Array) -> Array:
        return jax.jvp(self._to_expectation, (p,), (v,))[1]

    def _cubic(self, p: Array) -> Array:
        return jax.jacfwd(self._metric)(p)

    def _first_kind(self, p: Array, delta: Any) -> Array:
        return delta * self._cubic(p)

    def _legendre(self, eta: Array, start: Array) -> Root:
        """θ(η) with its status, searched from `start`, a point of the domain. A closed form ignores it."""
        return match_gradient(self._psi, eta, start, self._admits)

    def _to_natural(self, eta: Array) -> Array:
        root = self._legendre(eta, jnp.asarray(self.example, eta.dtype))
        return poison(root.value, root.converged)

    @pointwise(theta=POINT)
    def psi(self, theta: Array) -> Array:
        """The potential ψ(θ)."""
        return self._psi(theta)

    @pointwise(theta=POINT)
    def to_expectation(self, theta: Array) -> Array:
        """The dual coordinates η = ∇ψ(θ)."""
        return self._to_expectation(theta)

    def to_natural(self, eta: Any) -> Any:
        """The θ with ∇ψ(θ) = η, with implicit derivatives.

        A target that no point attains gives NaN. Called eagerly, a batch also warns, and a lone target raises.
        """
        return self._explaining_failure(self._invert_each(eta), eta)

    def dual_potential(self, eta: Any) -> Any:
        """The convex conjugate φ(η) = sup θ·η − ψ(θ). It fails where `to_natural` does."""
        return self._explaining_failure(self._conjugate_each(eta), eta)

    @pointwise(p=POINT, q=POINT, batched=True)
    def bregman(self, p: Array, q: Array) -> Array:
        """ψ(p) − ψ(q) − ∇ψ(q)·(p − q). In an exponential family this is KL(q‖p)."""
        return jensen_gap(self, p, q, 0.0)

    @pointwise(eta=VECTOR)
    def _invert_each(self, eta: Array) -> Array:
        return self._to_natural(eta)

    @pointwise(eta=VECTOR)
    def _conjugate_each(self, eta: Array) -> Array:
        theta = self._to_natural(eta)
        return theta @ eta - self._psi(theta)

    @pointwise(eta=VECTOR)
    def _status_each(self, eta: Array) -> Array:
        return self._legendre(eta, jnp.asarray(self.example, eta.dtype)).status

    def _explaining_failure(self, result: Any, eta: Any) -> Any:
        if not has_nan(result):
            return result
        targets = np.asarray(as_vectors(eta, self.dim, "eta"))
        failed = np.argwhere(np.isnan(np.asarray(result)).reshape(*targets.shape[:-1], -1).any(-1))
        target = targets[tuple(failed[0])]
        if self.potential is not None:
            self.potential.require_minimal()
        on_boundary = self._status_each(target) == Status.BOUNDARY
        cause = "are on the boundary, where θ is infinite" if on_boundary else "are infeasible"
        message = f"No distribution or point has the moments eta = {target}: they {cause}."
        if targets.ndim == 1:
            raise ValueError(message)
        count = f"{len(failed)} of the targets give NaN, the first at index {failed[0].tolist()}."
        warnings.warn(f"{count} {message}", FitWarning, stacklevel=3)
        return result
