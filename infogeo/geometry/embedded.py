"""The geometry that a map into another manifold pulls back: submanifolds and changes of coordinates."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from infogeo.geometry.manifold import SINGULAR, Manifold, Path
from infogeo.geometry.pointwise import BASE, DELTA, LOST, POINT, map_points, pointwise
from infogeo.numerics.linalg import regular_inverse
from infogeo.numerics.precision import as_callable, as_leaf, evaluate, is_tracing
from infogeo.numerics.special import safe_sqrt


class Embedded(Manifold):
    """A submanifold, with the metric, the connections and the divergence that it inherits.

    Args:
        ambient: The manifold that it lies in.
        embedding: A JAX function from its coordinates, a vector, to a point of `ambient`.
        example: The coordinates of any of its points.
    """

    ambient: Any
    embedding: Callable[..., Any]
    example: Any

    def __init__(self, ambient: Manifold, embedding: Callable[..., Any], example: Any):
        if not isinstance(ambient, Manifold):
            raise TypeError(f"Expected a manifold or a family to embed into, but got {ambient!r}.")
        if not callable(embedding):
            raise TypeError(f"The embedding must be a function, not {type(embedding).__name__}.")
        example = as_leaf(example)
        if example.ndim > 1 or not 0 < example.size <= ambient.dim:
            raise ValueError(
                f"example must be a vector of 1 to {ambient.dim} numbers, not of shape {example.shape}."
            )
        self.ambient, self.embedding, self.example = ambient, as_callable(embedding), example.reshape(-1)

    def __check_init__(self) -> None:
        if not is_tracing():
            self._require_inside(self.example, "example")

    @property
    def dim(self) -> int:
        return len(self.example)

    def _embed(self, p: Array) -> Array:
        try:
            point = jnp.asarray(self.embedding(p)).astype(p.dtype)
        except jax.errors.JAXTypeError as error:
            raise TypeError("The embedding must be JAX-traceable: write it with jax.numpy.") from error
        if point.ndim > 1 or point.size != self.ambient.dim:
            raise ValueError(f"The embedding must return shape ({self.ambient.dim},), but returns {point.shape}.")
        return point.reshape(-1)

    def _push(self, p: Array, v: Array) -> tuple[Array, Array]:
        return jax.jvp(self._embed, (p,), (v,))

    def _pull(self, p: Array, covector: Array) -> Array:
        return jax.vjp(self._embed, p)[1](covector)[0]

    def _contains(self, p: Array) -> Array:
        return self.ambient._contains(self._embed(p)) & super()._contains(p)

    def _why_outside(self, p: np.ndarray) -> str:
        point = evaluate(type(self)._embed, self, p)
        if not np.isfinite(point).all():
            return "the embedding is not finite there"
        if not self.ambient.contains(point):
            return f"it maps to {point}, and {self.ambient._why_outside(point)}"
        if self._has_given_psi and not evaluate(type(self)._keeps_digits, self, p):
            return LOST
        return "the embedding's Jacobian does not have full rank there"

    def _keeps_digits(self, points: Array) -> Array:
        return self.ambient._keeps_digits(map_points(self._embed, points))

    def _metric(self, p: Array) -> Array:
        point, tangents = self._embed(p), jax.jacfwd(self._embed)(p)
        return jax.vmap(lambda v: self.ambient._metric_product(point, v))(tangents.T) @ tangents

    def _metric_product(self, p: Array, v: Array) -> Array:
        return self._pull(p, self.ambient._metric_product(*self._push(p, v)))

    def _cubic_product(self, p: Array, u: Array, v: Array) -> Array:
        return self._pull(p, self.ambient._cubic_product(*self._push(p, u), self._push(p, v)[1]))

    def _divergence(self, p: Array, q: Array, delta: Any) -> Array:
        return self.ambient._divergence(self._embed(p), self._embed(q), delta)

    def _normal_bend(self, p: Array, delta: Any) -> Array:
        """The embedding curvature, indexed `[a, b, k]`."""
        point, basis = self._embed(p), jnp.eye(self.dim, dtype=p.dtype)

        def bend(u: Array, v: Array) -> Array:
            pushed, second = jax.jvp(lambda x: self._push(x, v)[1], (p,), (u,))
            whole = second + self.ambient._connection(point, self._push(p, u)[1], pushed, delta)
            tangential = self._metric_solve(p, self._pull(p, self.ambient._metric_product(point, whole)))
            return whole - self._push(p, tangential)[1]

        return jax.vmap(lambda u: jax.vmap(lambda v: bend(u, v))(basis))(basis)

    @pointwise(p=POINT)
    def embed(self, p: Array) -> Array:
        """The point of the ambient manifold that has these coordinates."""
        return self._embed(p)

    @pointwise(p=BASE, delta=DELTA, failure=SINGULAR)
    def embedding_curvature(self, p: Array, delta: Any = 0.5) -> Array:
        """The normal part of the ambient δ-derivative of ∂_b along ∂_a, indexed `[k, a, b]`.

        k is an ambient coordinate. It vanishes everywhere exactly if the submanifold is δ-autoparallel.
        """
        return jnp.moveaxis(self._normal_bend(p, delta), -1, 0)

    @pointwise(p=BASE, failure=SINGULAR)
    def statistical_curvature(self, p: Array) -> Array:
        """Efron's γ, the norm of the embedding curvature at δ = 0. It is 0 for an exponential subfamily."""
        point, bend = self._embed(p), self._normal_bend(p, 0.0)
        lowered = jax.vmap(jax.vmap(lambda v: self.ambient._metric_product(point, v)))(bend)
        inverse = regular_inverse(self._metric(p))
        return safe_sqrt(jnp.maximum(jnp.einsum("ac,bd,abk,cdk->", inverse, inverse, bend, lowered), 0))


class Chart(Embedded):
    """A manifold in other coordinates: `embedding` maps them to the old ones, and `inverse`, if given, back."""

    inverse: Callable[..., Any] | None

    def __init__(self, ambient: Manifold, to_old: Callable[..., Any], example: Any, to_new: Any = None):
        super().__init__(ambient, to_old, example)
        self.inverse = None if to_new is None else as_callable(to_new)

    def __check_init__(self) -> None:
        if self.dim != self.ambient.dim:
            raise ValueError(f"New coordinates need {self.ambient.dim} numbers, but example has {self.dim}.")
        if self.inverse is not None and not is_tracing():
            back = evaluate(Chart._round_trip, self, self.example)
            if not np.allclose(back, self.example, rtol=1e-5, atol=1e-7):
                raise ValueError(f"to_new is not the inverse of to_old: {self.example} comes back as {back}.")

    def _new(self, point: Array) -> Array:
        assert self.inverse is not None
        return jnp.asarray(self.inverse(point)).astype(point.dtype).reshape(self.dim)

    def _round_trip(self, p: Array) -> Array:
        return self._new(self._embed(p))

    def _distance(self, p: Array, q: Array) -> Array:
        return self.ambient._guarded_distance(self._embed(p), self._embed(q))

    def _path(self, p: Array, q: Array, delta: Any) -> Path:
        if self.inverse is None:
            return super()._path(p, q, delta)
        path = self.ambient._path(self._embed(p), self._embed(q), delta)
        return lambda t: self._new(path(t))

    def _exp(self, p: Array, v: Array, delta: Any) -> Array:
        if self.inverse is None:
            return super()._exp(p, v, delta)
        return self._new(self.ambient._exp(*self._push(p, v), delta))

    def _transport(self, p: Array, q: Array, v: Array, delta: Any, along: Any) -> Array:
        if self.inverse is None:
            return super()._transport(p, q, v, delta, along)
        (start, pushed), end = self._push(p, v), self._embed(q)
        return jax.jvp(self._new, (end,), (self.ambient._transport(start, end, pushed, delta, along),))[1]
