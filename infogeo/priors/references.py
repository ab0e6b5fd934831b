"""Sets of reference distributions, and a point's mean divergence from them."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from infogeo.geometry.centers import as_weights
from infogeo.geometry.dually_flat import DuallyFlat
from infogeo.geometry.measures import as_cells, divergence_terms
from infogeo.geometry.pointwise import map_points, poison
from infogeo.numerics.module import Module
from infogeo.numerics.precision import as_leaf, is_traced

_MASS_TOLERANCE = 1e-5


def home_of(manifold: Any, point: Any) -> Any:
    """The manifold that a reference is a point of: this one or, going by its length, one that this lies in."""
    while np.shape(point)[-1:] not in ((), (manifold.dim,)) and hasattr(manifold, "ambient"):
        manifold = manifold.ambient
    return manifold


def divergences(manifold: Any, p: Array, q: Array, delta: Any) -> Array:
    """D_δ(p, q) over any leading axes, where q may be a point of an ambient manifold."""
    if home_of(manifold, q) is not manifold:
        return divergences(manifold.ambient, map_points(manifold._embed, p), q, delta)
    if isinstance(manifold, DuallyFlat):
        return manifold._divergence(p, q, delta)
    return map_points(lambda p, q: manifold._divergence(p, q, delta), p, q)


def _as_weights(weights: Any, count: int) -> Any:
    weights = as_leaf(as_weights(weights, count, np.float64))
    if weights.ndim != 1:
        raise ValueError(f"{count} references need {count} weights, but weights has shape {weights.shape}.")
    return weights / weights.sum()


class ReferenceSet(Module):
    weights: Any

    @property
    def shares(self) -> Array:
        return self.weights / self.weights.sum()

    def _each_divergence(self, manifold: Any, theta: Array, delta: Any) -> Array:
        """D_δ(θ, reference), with the references along a new last axis."""
        raise NotImplementedError

    def _mean_statistic(self, family: Any) -> Array:
        raise NotImplementedError

    def _divergence(self, manifold: Any, theta: Array, delta: Any) -> Array:
        each = self._each_divergence(manifold, theta, delta)
        return jnp.where(jnp.isinf(each) & (self.weights == 0), 0, each) @ self.shares


class References(ReferenceSet):
    """Several references. A prior around them takes D = Σ weightᵢ · D_δ(θ, pointᵢ).

    Args:
        points: θ with shape (references, dim), or named parameters with that leading axis. They may be draws
            from a continuum. For a prior on a submanifold they may be points of the ambient family.
        weights: One for each, equal by default. They are scaled to sum to 1.
    """

    points: Any

    def __init__(self, points: Any, weights: Any = None):
        named = isinstance(points, dict)
        self.points = {name: as_leaf(points[name]) for name in points} if named else as_leaf(points)
        if not named and self.points.ndim == 1:
            self.points = self.points[:, None]
        lengths = [len(leaf) for leaf in jax.tree.leaves(self.points) if leaf.ndim]
        if not lengths or 0 in lengths or not (named or self.points.ndim == 2):
            raise ValueError("points must have shape (references, dim), with at least one reference.")
        if len(set(lengths)) > 1:
            raise ValueError(f"Every parameter needs one entry per reference, but their lengths are {lengths}.")
        self.weights = _as_weights(weights, lengths[0])

    @staticmethod
    def from_densities(support: Any, log_densities: Any, weights: Any = None, measure: Any = None) -> "Densities":
        """References that need not belong to the family, each given by its log-density on common nodes.

        Args:
            support: The values of x, along the first axis: all of them, or the nodes of a quadrature.
            log_densities: Shape (references, nodes), normalised.
            weights: One for each reference.
            measure: The quadrature's weights; 1 by default, which sums over a discrete support.
        """
        return Densities(support, log_densities, weights, measure)

    def _each_divergence(self, manifold: Any, theta: Array, delta: Any) -> Array:
        return divergences(manifold, theta[..., None, :], self.points, delta)

    def _mean_statistic(self, family: Any) -> Array:
        return self.shares @ jax.vmap(family._to_expectation)(self.points)


class Densities(ReferenceSet):
    """References outside the family. Unless δ = 0, D is NaN at a θ whose own density the nodes do not cover."""

    support: Any
    log_densities: Any
    measure: Any

    def __init__(self, support: Any, log_densities: Any, weights: Any = None, measure: Any = None):
        self.support, logs = as_leaf(support), as_leaf(log_densities)
        self.log_densities = logs[None] if logs.ndim == 1 else logs
        if self.log_densities.ndim != 2 or self.log_densities.shape[1:] != self.support.shape[:1]:
            raise ValueError(f"log_densities must have shape (references, nodes), but has shape {logs.shape}.")
        self.measure = as_cells(measure, len(self.support))
        self.weights = _as_weights(weights, len(self.log_densities))
        if not (is_traced(logs) or is_traced(self.measure)):
            masses = np.exp(self.log_densities) @ self.measure
            if not np.all(np.abs(masses - 1) < _MASS_TOLERANCE):
                raise ValueError(f"Each reference must have mass 1 on the nodes, but the masses are {masses}.")

    def _each_divergence(self, manifold: Any, theta: Array, delta: Any) -> Array:
        def one(theta: Array) -> Array:
            own = jax.vmap(lambda x: manifold._log_density(theta, x))(self.support)
            missed = 1 - jnp.exp(own) @ self.measure
            covered = (delta == 0) | (jnp.abs(missed) < _MASS_TOLERANCE)
            found = divergence_terms(own, self.log_densities, jnp.asarray(delta, own.dtype)) @ self.measure
            return jnp.where(delta == 0, found + missed, poison(found, covered))

        return map_points(one, theta)

    def _mean_statistic(self, family: Any) -> Array:
        return (self.shares @ jnp.exp(self.log_densities) * self.measure) @ jax.vmap(family._statistic)(
            self.support
        )
