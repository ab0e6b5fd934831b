"""Divergences between the distributions of an exponential family, all read off ψ."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from infogeo.geometry.divergence import delta_divergence, jensen_gap
from infogeo.geometry.dually_flat import DuallyFlat
from infogeo.geometry.pointwise import DELTA, POINT, pointwise
from infogeo.numerics.special import safe_sqrt


class Chernoff(NamedTuple):
    information: Any
    """−log ∫ p^δ q^(1−δ) at its largest: the best error exponent of a test between p and q."""
    exponent: Any
    """The δ at which it is."""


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

    def bhattacharyya(self, p: Any, q: Any) -> Any:
        """−log ∫ √(pq)."""
        return self.jensen(p, q)

    @pointwise(p=POINT, q=POINT, batched=True)
    def hellinger(self, p: Array, q: Array) -> Array:
        """√(1 − ∫ √(pq)), which lies between 0 and 1."""
        return safe_sqrt(self._divergence(p, q, 0.5)) / 2

    @pointwise(p=POINT, q=POINT, order=DELTA, batched=True)
    def renyi(self, p: Array, q: Array, order: Any) -> Array:
        """log ∫ p^order q^(1−order) / (order − 1), which is KL(p‖q) at order 1."""
        return order * jensen_gap(self, p, q, order)

    @pointwise(p=POINT, q=POINT)
    def chernoff(self, p: Array, q: Array) -> Chernoff:
        """The Chernoff `information` and its `exponent`."""
        same = jnp.all(p == q)

        def imbalance(delta: Array) -> Array:
            """KL(m‖p) − KL(m‖q) at m ∝ p^δ q^(1−δ). It falls through 0 at the exponent."""
            gaps = jensen_gap(self, jnp.stack([p, q]), delta * p + (1 - delta) * q, 0.0)
            return jnp.where(same, 0.5 - delta, gaps[0] - gaps[1])

        def bisect(function: Any, middle: Array) -> Array:
            widths = 0.25 * 0.5 ** jnp.arange(jnp.finfo(p.dtype).nmant, dtype=p.dtype)
            return jax.lax.scan(
                lambda delta, width: (delta + jnp.sign(function(delta)) * width, None), middle, widths
            )[0]

        half = jnp.full((), 0.5, p.dtype)
        exponent = jax.lax.custom_root(imbalance, half, bisect, lambda slope, right: right / slope(2 * half))
        return Chernoff(exponent * (1 - exponent) * jensen_gap(self, p, q, exponent), exponent)
