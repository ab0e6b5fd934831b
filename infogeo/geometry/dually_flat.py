"""The geometry of a convex potential."""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from infogeo.geometry import centers
from infogeo.geometry.divergence import jensen_gap
from infogeo.geometry.manifold import Manifold, Path, is_exactly
from infogeo.geometry.pointwise import DELTA, POINT, VECTOR, as_delta, as_vectors, has_nan, pointwise, poison
from infogeo.geometry.potential import GivenPotential, keeps_digits
from infogeo.numerics.newton import Root, match_gradient
from infogeo.numerics.status import FitWarning, Status


class Hyperplane(NamedTuple):
    """The coordinates x with normal·x = offset."""

    normal: Any
    offset: Any


class DuallyFlat(Manifold):
    """The manifold of a convex potential ψ, in the coordinates θ in which ψ is written.

    Args:
        psi: A JAX function from a vector θ to a scalar.
        example: Any point of the domain.
        domain: θ ↦ whether it is in the domain. Without it, ψ must be convex from the example to the point.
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

    def _contains_each(self, points: Array) -> Array:
        return super()._contains_each(points) if self.potential is None else self.potential.contains_each(points)

    def _why_outside(self, p: np.ndarray) -> str:
        return self._given.why_outside(p)

    def _admits(self, theta: Array) -> Array:
        """The part of `_contains` that is declared, and so costs no derivative."""
        return self._contains(theta) if self.potential is None else self.potential.declares(theta)

    def _to_expectation(self, theta: Array) -> Array:
        return jax.grad(self._psi)(theta)

    def _metric(self, p: Array) -> Array:
        self._require_room(2)
        return jax.jacfwd(self._to_expectation)(p)

    def _metric_product(self, p: Array, v: Array) -> Array:
        return jax.jvp(self._to_expectation, (p,), (v,))[1]

    def _keeps_digits(self, points: Array) -> Array:
        return keeps_digits(self._to_expectation, self._metric_product, points)

    @staticmethod
    def _rounding(theta: Array, eta: Array, psi: Array) -> Array:
        """The rounding error of ψ(θ) − θ·η."""
        return jnp.finfo(theta.dtype).eps * (4 + jnp.abs(psi) + jnp.linalg.norm(theta * eta))

    def _rounding_at(self, theta: Array) -> Array:
        psi, eta = jax.value_and_grad(self._psi)(jax.lax.stop_gradient(theta))
        return self._rounding(theta, eta, psi)

    def _require_regular(self) -> None:
        if self.potential is not None:
            self.potential.require_minimal()

    def _dual_share(self, delta: Any) -> Any:
        """δ counted from the connection that is flat in this chart, which is the e-connection unless overridden."""
        return delta

    def _third(self, p: Array, u: Array, v: Array) -> Array:
        """∇³ψ(u, v, ·)."""
        return jax.jvp(lambda x: self._metric_product(x, v), (p,), (u,))[1]

    def _cubic_product(self, p: Array, u: Array, v: Array) -> Array:
        return (self._dual_share(1.0) - self._dual_share(0.0)) * self._third(p, u, v)

    def _cubic(self, p: Array) -> Array:
        return (self._dual_share(1.0) - self._dual_share(0.0)) * jax.jacfwd(self._metric)(p)

    def _first_kind(self, p: Array, delta: Any) -> Array:
        return self._dual_share(delta) * jax.jacfwd(self._metric)(p)

    def _connection(self, p: Array, u: Array, v: Array, delta: Any) -> Array:
        return self._dual_share(delta) * self._metric_solve(p, self._third(p, u, v))

    # The fourth derivatives of ψ cancel in the curvature, which leaves δ(1 − δ) times a commutator.

    def _riemann(self, p: Array, delta: Any) -> Array:
        self._require_room(4)
        symbols = self._christoffel(p, 0.5)
        half = 4 * delta * (1 - delta) * jnp.einsum("ljm,mik->lkij", symbols, symbols)
        return half - half.swapaxes(2, 3)

    def _ricci(self, p: Array, delta: Any) -> Array:
        self._require_room(3)
        symbols = self._christoffel(p, 0.5)
        commutator = jnp.einsum("ijm,mik->jk", symbols, symbols) - jnp.einsum("iim,mjk->jk", symbols, symbols)
        return 4 * delta * (1 - delta) * commutator

    def _curvature_product(self, p: Array, u: Array, v: Array, delta: Any) -> Array:
        turn = jax.vmap(lambda u, v: self._connection(p, u, v, 0.5))
        both = turn(jnp.stack([v, u]), turn(jnp.stack([u, v]), jnp.stack([v, v])))
        return 4 * delta * (1 - delta) * (both[0] - both[1])

    def _path(self, p: Array, q: Array, delta: Any) -> Path:
        if is_exactly(self._dual_share(delta), 0):
            return lambda t: (1 - t) * p + t * q
        if is_exactly(self._dual_share(delta), 1):
            ends = self._to_expectation(p), self._to_expectation(q)
            return lambda t: self._natural_near((1 - t) * ends[0] + t * ends[1], jnp.where(t < 0.5, p, q))
        return super()._path(p, q, delta)

    def _log(self, p: Array, q: Array, delta: Any) -> Array:
        if is_exactly(self._dual_share(delta), 1):
            return self._metric_solve(p, self._to_expectation(q) - self._to_expectation(p))
        return super()._log(p, q, delta)

    def _exp(self, p: Array, v: Array, delta: Any) -> Array:
        if is_exactly(self._dual_share(delta), 0):
            return poison(p + v, self._contains(jax.lax.stop_gradient(p + v)))
        if is_exactly(self._dual_share(delta), 1):
            return self._natural_near(self._to_expectation(p) + self._metric_product(p, v), p)
        return super()._exp(p, v, delta)

    def _transport(self, p: Array, q: Array, v: Array, delta: Any, along: Any) -> Array:
        if is_exactly(self._dual_share(delta), 0):
            return v
        if is_exactly(self._dual_share(delta), 1):
            return self._metric_solve(q, self._metric_product(p, v))
        return super()._transport(p, q, v, delta, along)

    def _divergence(self, p: Array, q: Array, delta: Any) -> Array:
        return jensen_gap(self, p, q, self._dual_share(delta))

    def _centroid(self, points: Array, weights: Array, delta: Any) -> Array:
        if is_exactly(self._dual_share(delta), 0):
            return weights @ points
        if is_exactly(self._dual_share(delta), 1):
            return self._natural_near(weights @ jax.vmap(self._to_expectation)(points), weights @ points)
        return super()._centroid(points, weights, delta)

    def _legendre(self, eta: Array, start: Array) -> Root:
        """θ(η) with its status, searched from `start`, a point of the domain. A closed form ignores it."""
        self._require_room(2)
        return match_gradient(self._psi, eta, start, self._admits, jnp.asarray(self.example, eta.dtype))

    def _natural_near(self, eta: Array, start: Array) -> Array:
        root = self._legendre(eta, jax.lax.stop_gradient(start))
        return poison(root.value, root.converged)

    def _to_natural(self, eta: Array) -> Array:
        return self._natural_near(eta, jnp.asarray(self.example, eta.dtype))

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

    @pointwise(p=POINT, q=POINT, delta=DELTA, batched=True)
    def divergence(self, p: Array, q: Array, delta: Any = 0.0) -> Array:
        """`bregman(p, q)` at δ = 0, `bregman(q, p)` at δ = 1, and otherwise `jensen` over δ(1 − δ)."""
        return self._divergence(p, q, delta)

    @pointwise(p=POINT, q=POINT, delta=DELTA, batched=True)
    def jensen(self, p: Array, q: Array, delta: Any = 0.5) -> Array:
        """The skew Jensen (Burbea–Rao) divergence δψ(p) + (1 − δ)ψ(q) − ψ(δp + (1 − δ)q)."""
        return delta * (1 - delta) * jensen_gap(self, p, q, delta)

    @pointwise(p=POINT, q=POINT, batched=True)
    def jeffreys(self, p: Array, q: Array) -> Array:
        """The symmetrised divergence `bregman(p, q) + bregman(q, p)`."""
        return jensen_gap(self, p, q, 0.0) + jensen_gap(self, p, q, 1.0)

    def jensen_centroid(self, points: Any, weights: Any = None, delta: Any = 0.5) -> Any:
        """The q that minimises Σ weight · jensen(point, q, δ); in a family, Bhattacharyya's centroid."""
        return centers.summarize(centers.jensen_centroid, self, points, weights, as_delta(delta))

    def jeffreys_centroid(self, points: Any, weights: Any = None) -> Any:
        """The q that minimises Σ weight · jeffreys(point, q)."""
        return centers.summarize(centers.jeffreys_centroid, self, points, weights)

    def enclosing_ball(self, points: Any, delta: float = 0.0) -> centers.Ball:
        """The `center` and `radius` of the smallest ball D_δ(point, center) ≤ radius, for δ = 0 or 1."""
        return centers.summarize(centers.enclosing_ball, self, points, None, self._bregman_side(as_delta(delta)))

    def _bregman_side(self, delta: Any) -> float:
        if not is_exactly(delta, 0, 1):
            raise ValueError(f"delta must be 0 or 1, the two sides of a Bregman divergence, but is {delta}.")
        return self._dual_share(delta)

    @pointwise(p=POINT, q=POINT, delta=DELTA)
    def bisector(self, p: Array, q: Array, delta: Any = 0.0) -> Hyperplane:
        """The x with D_δ(x, p) = D_δ(x, q): a hyperplane in θ for δ = 0, and in η for δ = 1.

        D_δ(x, p) − D_δ(x, q) = normal·x − offset, so the points nearer to p lie below it.
        """
        gap, etas = (
            jensen_gap(self, p, q, self._bregman_side(delta)),
            (self._to_expectation(p), self._to_expectation(q)),
        )
        normal, base = (q - p, etas[0]) if self._bregman_side(delta) else (etas[1] - etas[0], p)
        return Hyperplane(normal, normal @ base + gap)

    def _mixed_count(self, count: Any) -> int:
        if count not in range(self.dim + 1):
            raise ValueError(f"count must be a whole number from 0 to {self.dim}, but is {count}.")
        return int(count)

    @pointwise(theta=POINT)
    def to_mixed(self, theta: Array, count: int) -> Array:
        """Mixed coordinates: the first `count` entries of η, then the rest of θ. The two blocks are orthogonal."""
        return jnp.where(np.arange(self.dim) < self._mixed_count(count), self._to_expectation(theta), theta)

    @pointwise(mixed=VECTOR, failure="no point was found that has these mixed coordinates")
    def from_mixed(self, mixed: Array, count: int) -> Array:
        """θ from its mixed coordinates, with implicit derivatives."""
        count = self._mixed_count(count)

        def joined(head: Array) -> Array:
            return jnp.concatenate([head, mixed[count:]])

        if count == 0:
            return poison(mixed, self._contains(jax.lax.stop_gradient(mixed)))
        # The example's own entries may not go with the fixed ones. In a cone or a simplex, some multiple does.
        scales = 4.0 ** np.stack([np.arange(20), -np.arange(20)], 1).reshape(-1, 1)
        starts = jax.lax.stop_gradient(jnp.asarray(scales * self.example[:count], mixed.dtype))
        inside = jax.vmap(lambda head: self._contains(jax.lax.stop_gradient(joined(head))))(starts)
        root = match_gradient(
            lambda head: self._psi(joined(head)),
            mixed[:count],
            starts[jnp.argmax(inside)],
            lambda head: self._admits(joined(head)),
        )
        return poison(joined(root.value), root.converged & inside.any())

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
        self._require_regular()
        on_boundary = self._status_each(target) == Status.BOUNDARY
        cause = "are on the boundary, where θ is infinite" if on_boundary else "are infeasible"
        message = f"No distribution or point has the moments eta = {target}: they {cause}."
        if targets.ndim == 1:
            raise ValueError(message)
        count = f"{len(failed)} of the targets give NaN, the first at index {failed[0].tolist()}."
        warnings.warn(f"{count} {message}", FitWarning, stacklevel=3)
        return result
