"""Mixtures of fixed components: the dual twin of an exponential family."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from infogeo.geometry.dually_flat import DuallyFlat
from infogeo.geometry.measures import as_cells, divergence_terms, log_of_mass
from infogeo.geometry.pointwise import POINT, pointwise
from infogeo.numerics.precision import as_leaf, is_traced

_MASS_TOLERANCE = 1e-5


class MixtureFamily(DuallyFlat):
    """The distributions q₀ + Σ wᵢ(qᵢ − q₀). A point is w: the weights of all components but the first.

    Args:
        components: One row for each component: its probabilities on a finite set, or its density on a grid.
        cells: The size of the grid's cells: one number, or one for each.

    The weights are the m-affine chart, so geodesics are straight at δ = 1. The potential `psi` is minus the
    entropy, `to_expectation` gives the dual, e-affine coordinates, and `jensen` is the Jensen–Shannon divergence.
    """

    components: Any
    cells: Any

    def __init__(self, components: Any, cells: Any = None):
        table = as_leaf(components)
        if table.ndim != 2 or len(table) < 2:
            raise ValueError(f"components must have shape (components ≥ 2, states), but has shape {table.shape}.")
        self.cells = as_cells(cells, table.shape[1])
        masses = table @ self.cells
        if not is_traced(masses):
            faulty = np.flatnonzero(~(np.all(table >= 0, 1) & (np.abs(masses - 1) < _MASS_TOLERANCE)))
            if len(faulty):
                raise ValueError(
                    f"Component {faulty[0]} is no distribution: its mass is {masses[faulty[0]]:.6g} and its "
                    f"least value {table[faulty[0]].min():.3g}. On a grid, check its range and `cells`."
                )
            if np.linalg.matrix_rank(table) < len(table):
                raise ValueError("The components must be linearly independent.")
        self.components = table / masses[:, None]

    @property
    def example(self) -> np.ndarray:
        return np.full(len(self.components) - 1, 1 / len(self.components))

    def _dual_share(self, delta: Any) -> Any:
        return 1 - delta

    def _contains(self, p: Array) -> Array:
        return jnp.all(p > 0) & (p.sum() < 1)

    def _why_outside(self, p: np.ndarray) -> str:
        return "the weights must be positive and sum to less than 1"

    def _density(self, p: Array) -> Array:
        return jnp.concatenate([1 - p.sum(-1, keepdims=True), p], -1) @ self.components

    def _positive_density(self, p: Array) -> Array:
        """The density, with 1 at the states that no component reaches, where it multiplies 0."""
        density = self._density(p)
        return jnp.where(density > 0, density, 1)

    def _psi(self, theta: Array) -> Array:
        return self.cells @ (self._density(theta) * jnp.log(self._positive_density(theta)))

    def _metric_product(self, p: Array, v: Array) -> Array:
        contrasts = self.components[1:] - self.components[0]
        return contrasts @ (self.cells * (v @ contrasts) / self._positive_density(p))

    def _metric(self, p: Array) -> Array:
        contrasts = self.components[1:] - self.components[0]
        return contrasts / self._positive_density(p) * self.cells @ contrasts.T

    def _divergence(self, p: Array, q: Array, delta: Any) -> Array:
        return divergence_terms(log_of_mass(self._density(p)), log_of_mass(self._density(q)), delta) @ self.cells

    @pointwise(p=POINT)
    def density(self, p: Array) -> Array:
        """The mixture's probability, or density, at each state."""
        return self._density(p)

    def kl(self, p: Any, q: Any) -> Any:
        """KL(p‖q), which here is `bregman(p, q)`."""
        return self.bregman(p, q)
