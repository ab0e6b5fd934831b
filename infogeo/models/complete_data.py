"""A mixture's pair (x, label) as a manifold, on which its priors are built."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from infogeo.families import naming
from infogeo.families.exponential import ExponentialFamily
from infogeo.families.overlap import LogPartition
from infogeo.families.products import Independent, Product
from infogeo.geometry.pointwise import poison
from infogeo.models.components import Copies
from infogeo.models.family import FamilyModel
from infogeo.numerics.special import log_sum_exp
from infogeo.priors.conjugate import Form, conjugate_form, dirichlet_form, members
from infogeo.priors.coordinates import constrain_log_jacobian


class CompleteData(LogPartition):
    """The exponential family of (x, label) whose marginal is a mixture.

    A point is ξ₁ … ξ_{K−1} and then each component's θ, where ξₖ = log(wₖ/w_K) − ψₖ + ψ_K. Use `natural` and
    `params`, which name the parameters as a fit does.
    """

    parts: Independent | Product

    def __init__(self, parts: Independent | Product):
        self.parts = parts

    @property
    def name(self) -> str:
        return "The mixture"

    @property
    def components(self) -> int:
        return len(members(self.parts))

    @property
    def dim(self) -> int:
        return self.components - 1 + self.parts.dim

    @property
    def example(self) -> Any:
        example = self.parts.example
        return (jnp if isinstance(example, jax.Array) else np).append(np.zeros(self.components - 1), example)

    @property
    def _exponents(self) -> np.ndarray:
        """The Fisher volume in the logits is ∏ w^exponent."""
        return np.array([(part.dim + 1) / 2 for part in members(self.parts)])

    def _psis(self, thetas: Array) -> Array:
        return self.parts._each(lambda part, theta: part._psi(theta)[None], self.parts._by_parameter(thetas))

    def _split(self, point: Array) -> tuple[Array, Array]:
        """The weights' logits, against the last, and the components' θ."""
        own, thetas = jnp.split(point, [self.components - 1])
        psis = self._psis(thetas)
        return own + (psis[:-1] - psis[-1]), thetas

    def _join(self, logits: Array, thetas: Array) -> Array:
        psis = self._psis(thetas)
        return jnp.concatenate([logits - (psis[:-1] - psis[-1]), thetas])

    def _psi(self, theta: Array) -> Array:
        own, thetas = jnp.split(theta, [self.components - 1])
        return log_sum_exp(jnp.append(own, 0) + self._psis(thetas))

    def _contains(self, p: Array) -> Array:
        return jnp.isfinite(p).all() & self.parts._contains(p[self.components - 1 :])

    def _why_outside(self, p: np.ndarray) -> str:
        return f"the weights must be positive and sum to 1, and {self.parts._why_outside(p[self.components - 1 :])}"

    def _log_volume(self, p: Array) -> Array:
        logits, thetas = self._split(p)
        return jnp.asarray(self._exponents, p.dtype) @ jax.nn.log_softmax(
            jnp.append(logits, 0)
        ) + self.parts._log_volume(thetas)

    def _params(self, theta: Array) -> dict[str, Array]:
        logits, thetas = self._split(theta)
        return {"weights": jax.nn.softmax(jnp.append(logits, 0)), **self.parts._params(thetas)}

    def _natural(self, weights: Array, **params: Array) -> Array:
        logits = jnp.log(weights[:-1] / weights[-1])
        valid = (jnp.abs(weights.sum() - 1) < 1e-4) & jnp.all(weights > 0)
        return poison(self._join(logits, self.parts._natural(**params)), valid)

    def _constrain(self, free: Array) -> Array:
        return self._join(free[: self.components - 1], self.parts._constrain(free[self.components - 1 :]))

    def _unconstrain(self, theta: Array) -> Array:
        logits, thetas = self._split(theta)
        return jnp.concatenate([logits, self.parts._unconstrain(thetas)])

    def _completed(self, params: dict[str, Any]) -> dict[str, Any]:
        return {"weights": np.full(self.components, 1 / self.components)} | params

    def natural(self, **params: Any) -> Any:
        """The point with these parameters. One value serves all components, and the weights default to equal."""
        return naming.natural(self, self._completed(params))

    params, constrain, unconstrain = (
        ExponentialFamily.params,
        ExponentialFamily.constrain,
        ExponentialFamily.unconstrain,
    )


@constrain_log_jacobian.register
def _(family: CompleteData, free: Array) -> Array:
    return constrain_log_jacobian(family.parts, free[family.components - 1 :])


@conjugate_form.register
def _(family: CompleteData) -> Form | None:
    """Dirichlet weights, and for each component a conjugate prior of strength c · its reference weight."""
    weights, parts = dirichlet_form(family._exponents), conjugate_form(family.parts)
    if parts is None:
        return None

    def log_mass(strength: Array, reference: Array) -> Array:
        logits, thetas = family._split(reference)
        return weights.log_mass(strength, logits) + parts.log_mass(
            strength * jax.nn.softmax(jnp.append(logits, 0)), thetas
        )

    def draw(key: Array, strength: Array, reference: Array) -> Array:
        (logits, thetas), keys = family._split(reference), jax.random.split(key)
        strengths = strength * jax.nn.softmax(jnp.append(logits, 0))
        return family._join(weights.draw(keys[0], strength, logits), parts.draw(keys[1], strengths, thetas))

    # At δ = 1 a component's strength is c · its own weight, which can be as small as any bound.
    return Form(log_mass, draw, np.inf if parts.entropic_least and family.components > 1 else parts.entropic_least)


def complete_data(mixture: Any) -> CompleteData:
    if not all(isinstance(model, FamilyModel) for model in mixture.parts.models):
        raise TypeError("A prior on a whole mixture needs components that are exponential families.")
    families = [model.family for model in mixture.parts.models]
    copies = isinstance(mixture.parts, Copies)
    return CompleteData(Independent(families[0], mixture.components) if copies else Product(*families))
