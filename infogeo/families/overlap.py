"""Divergences between the distributions of an exponential family, all read off ψ."""

from typing import Any

from jax import Array

from infogeo.geometry.divergence import delta_divergence
from infogeo.geometry.dually_flat import DuallyFlat
from infogeo.geometry.pointwise import DELTA, POINT, pointwise


class LogPartition(DuallyFlat):
    """A dually flat manifold whose potential is the log-partition function of a family of distributions."""

    def _divergence(self, p: Array, q: Array, delta: Any) -> Array:
        return delta_divergence(self, p, q, delta)

    @pointwise(p=POINT, q=POINT, delta=DELTA, batched=True)
    def divergence(self, p: Array, q: Array, delta: Any) -> Array:
        """D_δ(p, q) = (1 − ∫ p^δ q^(1−δ)) / (δ(1 − δ)): KL(p‖q) at δ = 1 and KL(q‖p) at δ = 0.

        It is infinite where the integral diverges, which takes δ outside [0, 1].
        """
        return self._divergence(p, q, delta)

    def kl(self, p: Any, q: Any) -> Any:
        """KL(p‖q)."""
        return self.divergence(p, q, 1.0)
