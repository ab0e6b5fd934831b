"""Normal components whose variances get a constant added in every m-step."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from infogeo.models.family import FamilyModel
from infogeo.models.model import Layout, Model, Summary
from infogeo.models.placed import Placed


class Ridged(FamilyModel):
    """scikit-learn's `reg_covar`. Its fixed point maximises no objective, so no step is judged by one."""

    absolute: Any = eqx.field(kw_only=True)
    """In the data's units."""
    relative: Any = eqx.field(kw_only=True)
    """As a share of each column's variance, to the nearest power of 4 below."""

    @property
    def ascends(self) -> bool:
        return False

    def _rewrapped(self, plain: Any) -> Model:
        return Ridged(plain.family, plain.gaps, plain.constraint, absolute=self.absolute, relative=self.relative)

    def adapted(self, layout: Layout) -> Model:
        return self._rewrapped(super().adapted(layout))

    def constrained(self, shared: tuple[Any, ...], frozen: dict[str, Any], components: int) -> Model:
        return self._rewrapped(super().constrained(shared, frozen, components))

    def conformed(self, stack: Placed, weights: Array) -> Placed:
        return FamilyModel(self.family, self.gaps, self.constraint).conformed(stack, weights)

    def _target(self, params: Placed, summary: Summary, prior: Any) -> tuple[Array, Array]:
        count, eta = super()._target(params, summary, prior)
        added = self.absolute / params.frame.scale**2 + self.relative
        # Where the statistic holds each column's square: on the diagonal, or summed for a spherical family.
        squares = self.family._statistics(jnp.diag(jnp.sqrt(added))).sum(1).at[: len(added)].set(0)
        return count, eta + jnp.where(count > 0, squares, 0)
