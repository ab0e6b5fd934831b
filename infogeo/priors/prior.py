"""The (δ, α)-prior: closeness to a reference, traded against closeness to Jeffreys' measure."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from infogeo.geometry.pointwise import POINT, as_delta, as_vectors, pointwise
from infogeo.numerics.module import Module
from infogeo.numerics.precision import as_leaf, is_traced, is_tracing
from infogeo.numerics.special import log1p_ratio


def penalty(divergence: Array, strength: Array, alpha: Any) -> Array:
    """P(D) = log(1 + (1 − α)·c·D) / (1 − α), which is c·D at α = 1 and infinite outside the support."""
    infinite = jnp.isinf(divergence)
    scaled = strength * jnp.where(infinite, 0, divergence)
    bend = (1 - alpha) * scaled
    outside = (bend <= -1) | (infinite & (strength > 0))
    return jnp.where(outside, jnp.inf, scaled * log1p_ratio(jnp.where(outside, 0, bend)))


def _number(value: Any, name: str, least: float = -np.inf) -> Any:
    number = as_leaf(value)
    if number.ndim:
        raise ValueError(f"{name} must be one number, but has shape {number.shape}.")
    if not is_traced(number) and not (least <= number and np.isfinite(number)):
        bound = f" and at least {least:g}" if np.isfinite(least) else ""
        raise ValueError(f"{name} must be finite{bound}, but is {value}.")
    return number


class Prior(Module):
    """The density √det g(θ) · [1 + (1 − α)·c·D]^(−1/(1 − α)), with D = D_δ(θ, reference).

    Args:
        family: What the prior is on.
        reference: θ, a dict of named parameters, or a `Fit`.
        strength: c, in virtual observations. At 0 the prior is Jeffreys'.
        delta: Which divergence: 0 gives the conjugate prior and 1 the entropic one.
        alpha: The tails: exponential at 1, polynomial below it, and cut off above it.
    """

    family: Any
    reference: Any
    named_reference: dict[str, Any] | None
    """The reference as it was named. A fit reads this, since θ loses digits far from the origin."""
    strength: Any
    alpha: Any
    fixed_delta: float | None = eqx.field(static=True)
    free_delta: Any

    def __init__(self, family: Any, reference: Any, strength: Any = 1.0, delta: Any = 0.0, alpha: Any = 1.0):
        self.family = family
        named = reference if isinstance(reference, dict) else getattr(reference, "params", None)
        self.named_reference = None if named is None else {name: as_leaf(named[name]) for name in named}
        point = reference if named is None else family.natural(**named)
        self.reference = as_leaf(as_vectors(point, family.dim, "reference"))
        if not is_tracing():
            family._require_inside(self.reference, "reference")
        self.strength, self.alpha = _number(strength, "strength", least=0), _number(alpha, "alpha")
        delta = as_delta(delta)
        self.fixed_delta, self.free_delta = (delta, None) if isinstance(delta, float) else (None, delta)

    @classmethod
    def jeffreys(cls, family: Any) -> "Prior":
        """Jeffreys' prior, √det g."""
        return cls(family, family.example, strength=0.0)

    @property
    def delta(self) -> Any:
        return self.free_delta if self.fixed_delta is None else self.fixed_delta

    @property
    def dim(self) -> int:
        return self.family.dim

    def _contains(self, p: Array) -> Array:
        return self.family._contains(p)

    def _require_inside(self, points: Any, name: str) -> None:
        self.family._require_inside(points, name)

    def _penalty(self, theta: Array) -> Array:
        return penalty(self.family._divergence(theta, self.reference, self.delta), self.strength, self.alpha)

    @pointwise(theta=POINT)
    def log_density(self, theta: Array) -> Array:
        """The unnormalised log-density in θ."""
        return self.family._log_volume(theta) - self._penalty(theta)
