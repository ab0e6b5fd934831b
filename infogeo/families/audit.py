"""The calls that read the metric, which give NaN where a user's ψ has lost the digits of its Hessian."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from infogeo.families.overlap import LogPartition
from infogeo.geometry.pointwise import POINT, VECTOR, map_items, pointwise, poison
from infogeo.geometry.potential import DENSE_CHECK

_LOST = (
    "the metric is singular there, or rounding has left the second derivative of psi with too few digits. "
    "The softplus and log_sum_exp of infogeo.numerics.special keep theirs"
)


class Audited(LogPartition):
    """A built-in ψ needs no audit, and one in many dimensions has none, since it takes the whole Hessian."""

    @property
    def _is_audited(self) -> bool:
        return self.potential is not None and self.dim <= DENSE_CHECK

    @pointwise(p=POINT, batched=True, failure=_LOST)
    def _audited(self, hook: str, p: Array) -> Array:
        return poison(map_items(getattr(self, hook), {"p": p}, {"p": 1}), self._given.keeps_digits(p))

    @pointwise(p=POINT, v=VECTOR, batched=True, failure=_LOST)
    def _audited_along(self, hook: str, p: Array, v: Array) -> Array:
        result = map_items(getattr(self, hook), {"p": p, "v": v}, {"p": 1, "v": 1})
        return poison(result, jnp.broadcast_to(self._given.keeps_digits(p), result.shape[:-1]))

    def metric(self, p: Any) -> Any:
        """The Fisher information."""
        return self._audited("_metric", p) if self._is_audited else super().metric(p)

    def log_volume(self, p: Any) -> Any:
        """½ log det g, the log-density of Jeffreys' measure in θ."""
        return self._audited("_log_volume", p) if self._is_audited else super().log_volume(p)

    def metric_product(self, p: Any, v: Any) -> Any:
        """g·v, without the matrix."""
        return self._audited_along("_metric_product", p, v) if self._is_audited else super().metric_product(p, v)

    def natural_gradient(self, p: Any, gradient: Any) -> Any:
        """g⁻¹·gradient. A family with structure gives it without the matrix."""
        if self._is_audited:
            return self._audited_along("_metric_solve", p, gradient)
        return super().natural_gradient(p, gradient)
