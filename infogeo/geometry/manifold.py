"""A manifold with a metric and a pair of dual connections."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from infogeo.geometry import boundary_problem, centers, flows
from infogeo.geometry.pointwise import (
    BASE,
    DELTA,
    POINT,
    SCALAR,
    VECTOR,
    as_delta,
    as_vectors,
    map_points,
    pointwise,
)
from infogeo.geometry.potential import GivenPotential
from infogeo.numerics.linalg import invert, regular_inverse
from infogeo.numerics.module import Module
from infogeo.numerics.precision import as_array, is_traced
from infogeo.numerics.special import safe_sqrt

Path = Callable[[Array], Array]
"""A curve t ↦ point, which is p at 0 and q at 1."""

_SMALL = 16  # up to this dimension, a solve may be differentiated through the matrix
_MOST_ENTRIES = 2**28

SINGULAR = "the metric is singular there, to within rounding"
UNJOINED = "no geodesic between the points was found inside the domain"
ESCAPED = "the geodesic leaves the domain, or rounding makes it impossible to follow"


def is_exactly(delta: Any, *values: float) -> bool:
    """Whether δ is known, before compiling, to be one of these."""
    return isinstance(delta, float) and delta in values


class Manifold(Module):
    """A manifold in one chart, with a metric g and the δ-connections.

    δ = 0 is the e-connection, δ = 1 the m-connection and δ = ½ Levi-Civita; Amari's α is 1 − 2δ. Points have
    shape `(..., dim)`. Every method broadcasts, and works under `jit`, `vmap` and `grad`.

    A subclass defines `dim` and `_metric`, and `_cubic_product` if its connections differ. It overrides other
    underscored methods, which take one point, where it has a closed form.
    """

    @staticmethod
    def from_metric(metric: Callable[..., Any], dim: int, domain: Any = None, example: Any = None) -> "Manifold":
        """The Riemannian manifold of `metric`: point ↦ matrix. All its δ-connections are Levi-Civita's.

        `domain` is point ↦ whether it is inside. Without it, any point with a positive definite metric is.
        """
        from infogeo.geometry.given import GivenMetric

        return GivenMetric(metric, dim, domain, example)

    @staticmethod
    def from_divergence(
        divergence: Callable[..., Any], dim: int, domain: Any = None, example: Any = None, delta: float = 1.0
    ) -> "Manifold":
        """The manifold of a smooth divergence D(p, q), with g = −∂∂′D.

        Its connection −∂∂∂′D is given the index `delta`: 1 suits KL(p‖q), and 0 a Bregman divergence in θ.
        """
        from infogeo.geometry.given import GivenDivergence

        return GivenDivergence(divergence, dim, domain, example, delta)

    @staticmethod
    def from_log_density(
        log_density: Callable[..., Any], dim: int, domain: Any = None, example: Any = None, **rule: Any
    ) -> "Manifold":
        """The Fisher geometry of any model, from its normalised `log_density(point, x)` for one observation.

        Expectations are taken by one of these rules:
            support: Every value of x, along the first axis; with `weights`, the nodes of a quadrature; or an
                `Interval` or `Integers`, whose nodes adapt to each point. The total mass is checked.
            sampler: (key, point) ↦ x, averaged over `draws` (10,000) from `key`.
        """
        from infogeo.geometry.statistical import GivenDensity

        return GivenDensity(log_density, dim, domain, example, **rule)

    def reparametrize(self, to_old: Callable[..., Any], example: Any, to_new: Any = None) -> "Manifold":
        """The same manifold in new coordinates, of which `example` is one point.

        With the inverse map `to_new`, geodesics are found in the old chart, and keep its closed forms.
        """
        from infogeo.geometry.embedded import Chart

        return Chart(self, to_old, example, to_new)

    @property
    def dim(self) -> int:
        raise NotImplementedError

    # The domain

    def _contains(self, p: Array) -> Array:
        return jnp.isfinite(self._log_volume(p))

    def _contains_each(self, points: Array) -> Array:
        """`_contains` at each point of shape (..., dim)."""
        return map_points(self._contains, jax.lax.stop_gradient(points))

    def _why_outside(self, p: np.ndarray) -> str:
        return "the metric is not finite and positive definite there"

    def _require_inside(self, points: Any, name: str) -> None:
        """Raise a ValueError that names the first of these concrete points outside the domain."""
        outside = np.argwhere(~np.asarray(self.contains(points)))
        if len(outside):
            index = tuple(outside[0].tolist())
            point = np.asarray(points)[index]
            place = f"{name}{list(index) or ''} = {np.array2string(point, threshold=8, separator=', ')}"
            cause = self._why_outside(point) if np.isfinite(point).all() else "it is not finite"
            raise ValueError(f"{place} is outside the domain: {cause}.")

    def _require_regular(self) -> None:
        """Raise a ValueError if the metric is known to be singular everywhere."""

    @property
    def _has_given_psi(self) -> bool:
        """Whether it is built on a user's ψ, whose accuracy is not known."""
        nodes = jax.tree.leaves(self, is_leaf=lambda node: isinstance(node, GivenPotential))
        return any(isinstance(node, GivenPotential) for node in nodes)

    def _keeps_digits(self, points: Array) -> Array:
        """Whether the metric is more than rounding error, at each point of shape (..., dim)."""
        return jnp.ones(points.shape[:-1], bool)

    def _require_room(self, rank: int) -> None:
        if self.dim**rank > _MOST_ENTRIES:
            raise ValueError(
                f"This needs a tensor of {self.dim}^{rank} entries, and the limit is {_MOST_ENTRIES}. "
                "metric_product needs none, and natural_gradient, exp and sectional_curvature at most the metric."
            )

    @pointwise(p=VECTOR, batched=True)
    def contains(self, p: Array) -> Array:
        """Whether p is in the domain."""
        return self._contains_each(p)

    # The metric

    def _metric(self, p: Array) -> Array:
        raise NotImplementedError

    def _metric_product(self, p: Array, v: Array) -> Array:
        return self._metric(p) @ v

    def _metric_solve(self, p: Array, v: Array) -> Array:
        if self.dim <= _SMALL:
            return regular_inverse(self._metric(p)) @ v
        self._require_room(2)
        # Derivatives go through the product, so the dim³ slopes of the matrix are never formed.
        inverse = regular_inverse(jax.lax.stop_gradient(self._metric(jax.lax.stop_gradient(p))))
        return jax.lax.custom_linear_solve(
            lambda u: self._metric_product(p, u), v, lambda _, right: inverse @ right, symmetric=True
        )

    def _log_volume(self, p: Array) -> Array:
        self._require_room(2)
        return invert(self._metric(p)).log_det / 2

    @pointwise(p=BASE)
    def metric(self, p: Array) -> Array:
        """The metric g_ij; for a family of distributions, the Fisher information."""
        self._require_room(2)
        return self._metric(p)

    @pointwise(p=BASE, v=VECTOR)
    def metric_product(self, p: Array, v: Array) -> Array:
        """g·v. A potential or a divergence gives it without the matrix."""
        return self._metric_product(p, v)

    @pointwise(p=BASE, u=VECTOR, v=VECTOR)
    def inner(self, p: Array, u: Array, v: Array) -> Array:
        """The inner product uᵀ·g·v of two tangent vectors."""
        return u @ self._metric_product(p, v)

    @pointwise(p=BASE, gradient=VECTOR, failure=SINGULAR)
    def natural_gradient(self, p: Array, gradient: Array) -> Array:
        """g⁻¹·gradient. A family with structure gives it without the matrix."""
        return self._metric_solve(p, gradient)

    @pointwise(p=BASE)
    def log_volume(self, p: Array) -> Array:
        """½ log det g, the log-density of the Riemannian volume in this chart."""
        return self._log_volume(p)

    # Connections

    def _cubic_product(self, p: Array, u: Array, v: Array) -> Array:
        """C_ijk uⁱ vʲ."""
        return jnp.zeros_like(p)

    def _cubic(self, p: Array) -> Array:
        basis = jnp.eye(self.dim, dtype=p.dtype)
        return jax.vmap(lambda u: jax.vmap(lambda v: self._cubic_product(p, u, v))(basis))(basis)

    def _first_kind(self, p: Array, delta: Any) -> Array:
        """Γ_{ij,l}, indexed `[l, i, j]`."""
        slope = jax.jacfwd(self._metric)(p)
        levi_civita = (slope + slope.transpose(0, 2, 1) - slope.transpose(2, 0, 1)) / 2
        return levi_civita if is_exactly(delta, 0.5) else levi_civita + (delta - 0.5) * self._cubic(p)

    def _christoffel(self, p: Array, delta: Any) -> Array:
        return jnp.tensordot(regular_inverse(self._metric(p)), self._first_kind(p, delta), 1)

    def _connection(self, p: Array, u: Array, v: Array, delta: Any) -> Array:
        """Γᵏᵢⱼ uⁱ vʲ, without the symbols."""
        along = jax.vmap(lambda u, v: jax.jvp(lambda x: self._metric_product(x, v), (p,), (u,))[1])
        across = jax.grad(lambda x: u @ self._metric_product(x, v))(p)
        lowered = (along(jnp.stack([u, v]), jnp.stack([v, u])).sum(0) - across) / 2
        if not is_exactly(delta, 0.5):
            lowered += (delta - 0.5) * self._cubic_product(p, u, v)
        return self._metric_solve(p, lowered)

    @pointwise(p=BASE)
    def cubic(self, p: Array) -> Array:
        """The Amari–Chentsov tensor C_ijk: the m-connection minus the e-connection."""
        self._require_room(3)
        return self._cubic(p)

    @pointwise(p=BASE, delta=DELTA, failure=SINGULAR)
    def christoffel(self, p: Array, delta: Any = 0.5) -> Array:
        """Γᵏᵢⱼ of the δ-connection, indexed `[k, i, j]`."""
        self._require_room(3)
        return self._christoffel(p, delta)

    # Curvature

    def _riemann(self, p: Array, delta: Any) -> Array:
        self._require_room(4)
        slope, symbols = jax.jacfwd(lambda x: (self._christoffel(x, delta),) * 2, has_aux=True)(p)
        half = jnp.einsum("ljki->lkij", slope) + jnp.einsum("lim,mjk->lkij", symbols, symbols)
        return half - half.swapaxes(2, 3)

    def _ricci(self, p: Array, delta: Any) -> Array:
        return jnp.einsum("ikij->jk", self._riemann(p, delta))

    def _curvature_product(self, p: Array, u: Array, v: Array, delta: Any) -> Array:
        """R(u, v)v."""

        def twice(outer: Array, inner: Array) -> Array:
            turned, slope = jax.jvp(lambda x: self._connection(x, inner, v, delta), (p,), (outer,))
            return slope + self._connection(p, outer, turned, delta)

        both = jax.vmap(twice)(jnp.stack([u, v]), jnp.stack([v, u]))
        return both[0] - both[1]

    @pointwise(p=BASE, delta=DELTA, failure=SINGULAR)
    def riemann(self, p: Array, delta: Any = 0.5) -> Array:
        """Rˡₖᵢⱼ = ∂ᵢΓˡⱼₖ − ∂ⱼΓˡᵢₖ + ΓˡᵢₘΓᵐⱼₖ − ΓˡⱼₘΓᵐᵢₖ, indexed `[l, k, i, j]`."""
        return self._riemann(p, delta)

    @pointwise(p=BASE, delta=DELTA, failure=SINGULAR)
    def ricci(self, p: Array, delta: Any = 0.5) -> Array:
        """Ricⱼₖ = Rⁱₖᵢⱼ."""
        return self._ricci(p, delta)

    @pointwise(p=BASE, delta=DELTA, failure=SINGULAR)
    def scalar_curvature(self, p: Array, delta: Any = 0.5) -> Array:
        """gʲᵏ Ricⱼₖ: twice the sectional curvature in two dimensions."""
        return jnp.sum(regular_inverse(self._metric(p)) * self._ricci(p, delta))

    @pointwise(p=BASE, u=VECTOR, v=VECTOR, delta=DELTA, failure=f"u and v are parallel, or {SINGULAR}")
    def sectional_curvature(self, p: Array, u: Array, v: Array, delta: Any = 0.5) -> Array:
        """⟨R(u, v)v, u⟩ over the squared area of u and v: 1 on the unit sphere."""
        lowered = self._metric_product(p, u)
        across = v - (v @ lowered) / (u @ lowered) * u
        height = across @ self._metric_product(p, across)
        spans = height > 1e4 * jnp.finfo(p.dtype).eps ** 2 * (v @ lowered) ** 2 / (u @ lowered)
        area = jnp.where(spans, (u @ lowered) * height, jnp.nan)
        return lowered @ self._curvature_product(p, u, across, delta) / area

    # Geodesics

    def _path(self, p: Array, q: Array, delta: Any) -> Path:
        return boundary_problem.path(self, p, q, delta)

    def _log(self, p: Array, q: Array, delta: Any) -> Array:
        return jax.jacfwd(self._path(p, q, delta))(jnp.zeros((), p.dtype))

    def _exp(self, p: Array, v: Array, delta: Any) -> Array:
        return flows.shoot(self, p, v, delta)

    def _transport(self, p: Array, q: Array, v: Array, delta: Any, along: Any) -> Array:
        return flows.carry(self, self._path(p, q, along), v, delta)

    def geodesic(self, p: Any, q: Any, t: Any, delta: Any = 0.5) -> Any:
        """The δ-geodesic that is at p when t = 0 and at q when t = 1.

        A concrete t may lie outside [0, 1]. A traced one gives NaN there, unless the geodesic has a closed form.
        """
        t = as_array(t, "t")
        beyond = not is_traced(t) and bool(np.any(np.abs(np.asarray(t) - 0.5) > 0.5))
        return self._beyond_each(p, q, t, delta) if beyond else self._between_each(p, q, t, delta)

    @pointwise(p=POINT, q=POINT, t=SCALAR, delta=DELTA, failure=UNJOINED)
    def _between_each(self, p: Array, q: Array, t: Array, delta: Any) -> Array:
        return self._path(p, q, delta)(t)

    @pointwise(p=POINT, q=POINT, t=SCALAR, delta=DELTA, failure=f"{UNJOINED}, or {ESCAPED}")
    def _beyond_each(self, p: Array, q: Array, t: Array, delta: Any) -> Array:
        nearest = jnp.clip(t, 0, 1)
        point, velocity = jax.jvp(self._path(p, q, delta), (nearest,), (t - nearest,))
        return self._exp(point, velocity, delta)

    @pointwise(p=POINT, v=VECTOR, delta=DELTA, failure=ESCAPED)
    def exp(self, p: Array, v: Array, delta: Any = 0.5) -> Array:
        """Where the δ-geodesic that leaves p with velocity v is after unit time."""
        return self._exp(p, v, delta)

    @pointwise(p=POINT, q=POINT, delta=DELTA, failure=UNJOINED)
    def log(self, p: Array, q: Array, delta: Any = 0.5) -> Array:
        """The velocity at p of the δ-geodesic to q: the inverse of `exp`."""
        return self._log(p, q, delta)

    def transport(self, p: Any, q: Any, v: Any, delta: Any = 0.5, along: Any = None) -> Any:
        """The vector v at p, carried to q by the δ-connection.

        The way is the geodesic of the connection `along`, which is δ itself by default.
        """
        return self._transport_each(p, q, v, delta, delta if along is None else along)

    @pointwise(p=POINT, q=POINT, v=VECTOR, delta=DELTA, along=DELTA, failure=UNJOINED)
    def _transport_each(self, p: Array, q: Array, v: Array, delta: Any, along: Any) -> Array:
        return self._transport(p, q, v, delta, along)

    # Distances and divergences

    def _distance(self, p: Array, q: Array) -> Array:
        """The hook for a closed form. It need not be differentiable at p = q."""
        return safe_sqrt(boundary_problem.squared_length(self, p, q))

    def _guarded_distance(self, p: Array, q: Array) -> Array:
        same = jnp.all(p == q)
        return jnp.where(same, 0, self._distance(*(jnp.where(same, jax.lax.stop_gradient(x), x) for x in (p, q))))

    def _squared_distance(self, p: Array, q: Array) -> Array:
        # The quadratic form is 0 wherever it is used, and supplies the derivatives that the root loses there.
        touching = (q - p) @ self._metric_product(p, jnp.where(jnp.all(p == q), q - p, 0))
        return self._guarded_distance(p, q) ** 2 + touching

    def _divergence(self, p: Array, q: Array, delta: Any) -> Array:
        return self._squared_distance(p, q) / 2

    @pointwise(p=POINT, q=POINT, failure=UNJOINED)
    def distance(self, p: Array, q: Array) -> Array:
        """The length of the shortest path; for a family of distributions, the Fisher–Rao distance.

        Without a closed form, a path is shortened until it is a checked local minimum. Otherwise it is NaN.
        """
        return self._guarded_distance(p, q)

    @pointwise(p=POINT, q=POINT, failure=UNJOINED)
    def squared_distance(self, p: Array, q: Array) -> Array:
        """The square of `distance`, with the right second derivatives at p = q too."""
        return self._squared_distance(p, q)

    def pairwise_distances(self, points: Any, others: Any = None) -> Any:
        """The distance from each of `points`, shape (..., n, dim), to each of `others`, or to each other."""
        sets = [as_vectors(given, self.dim, "points") for given in (points, points if others is None else others)]
        if min(each.ndim for each in sets) < 2:
            raise ValueError(f"points must have shape (..., n, {self.dim}), with one row for each point.")
        if others is not None:
            return self.distance(sets[0][..., :, None, :], sets[1][..., None, :, :])
        # Each pair is solved once. The first point's distance from itself fills the diagonal.
        count = sets[0].shape[-2]
        rows, columns = (np.append(np.zeros(min(count, 1), int), index) for index in np.triu_indices(count, 1))
        place = np.zeros((count, count), int)
        place[rows, columns] = place[columns, rows] = np.arange(len(rows))
        return self.distance(sets[0][..., rows, :], sets[0][..., columns, :])[..., place]

    @pointwise(p=POINT, q=POINT, delta=DELTA, failure=UNJOINED)
    def divergence(self, p: Array, q: Array, delta: Any = 0.0) -> Array:
        """D_δ(p, q). For every δ, a bare metric gives half the squared distance, and `from_divergence` its D."""
        return self._divergence(p, q, delta)

    # Centres of points, which have shape (..., n, dim)

    def _centroid(self, points: Array, weights: Array, delta: Any) -> Array:
        return centers.searched_centroid(self, points, weights, delta)

    def centroid(self, points: Any, weights: Any = None, delta: Any = 0.0) -> Any:
        """The q that minimises Σ weight · D_δ(point, q).

        For a potential, δ = 0 and 1 give the two sided Bregman centroids: the means of θ and of η.
        """
        return centers.summarize(centers.centroid, self, points, weights, as_delta(delta))

    def frechet_mean(self, points: Any, weights: Any = None) -> Any:
        """The q that minimises Σ weight · distance(point, q)². Positive curvature allows local minima."""
        return centers.summarize(centers.frechet_mean, self, points, weights)
