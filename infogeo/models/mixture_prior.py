"""Priors on a mixture, as its m-step sees them."""

import dataclasses
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import PyTree

from infogeo.geometry.measures import divergence_terms
from infogeo.models import proximal
from infogeo.models.assignment import cheapest_assignment
from infogeo.models.complete_data import CompleteData
from infogeo.models.components import Components, Copies
from infogeo.models.family import FamilyModel
from infogeo.models.model import Summary
from infogeo.models.placed import Placed
from infogeo.numerics.module import Module
from infogeo.priors.conjugate import members
from infogeo.priors.prior import Named, Prior, effective_strength, penalty


class MixturePrior(Module):
    """Pseudo-counts on the weights, and a prior on each component."""

    counts: Array
    stack: PyTree
    exchangeable: bool = eqx.field(static=True, default=True)
    """Whether it treats all components alike."""

    def penalty(self, parts: Components, params: Any, summaries: Summary) -> Array:
        def own(model: Any, one: PyTree, count: Array, statistics: PyTree, prior: Any) -> Array:
            return 0 * count if prior is None else model.penalty(one, Summary(0 * count, count, statistics), prior)

        penalties = parts.gather(own, params.stack, parts.split(summaries.weight), summaries.statistics, self.stack)
        return penalties.sum() - self.counts @ (params.log_weights + jnp.log(parts.count))

    def pseudo(self, parts: Components, params: Any, summaries: Summary) -> tuple[Array, PyTree]:
        """The masses that the next weights are proportional to, and the priors for the components' m-step."""
        return summaries.weight + self.counts, self.stack

    def aligned(self, parts: Components, params: Any) -> Any:
        """Copies of one family, relabelled so that each has the reference that suits it."""
        (model,) = parts.models
        if not isinstance(model, FamilyModel):
            return params

        def misfit(pull: Any, one: Placed, log_weight: Array) -> Array:
            single = hasattr(pull, "reference")
            reference = pull.reference if single else jax.tree.map(lambda leaf: leaf[0], pull.references)
            return jnp.exp(log_weight) * reference.cross_entropy(model.family, one)

        costs = jax.vmap(lambda pull: jax.vmap(misfit, (None, 0, 0))(pull, params.stack, params.log_weights))(
            self.stack
        )
        costs -= jnp.log(self.counts + jnp.all(self.counts == 0))[:, None] * jnp.exp(params.log_weights)
        order = cheapest_assignment(costs)
        return jax.tree.map(lambda leaf: leaf[order], params)


class CompleteDataPrior(MixturePrior):
    """A prior on the pair (x, label). `counts` are the reference's weights, and `stack` pulls on the components.

    D = D_δ(w, w⁰) + Σ wₖ^δ (w⁰ₖ)^(1−δ) Dₖ. So each component has a prior of α = 1, whose strength is that factor
    times P′(D).
    """

    def _numbers(self, parts: Components) -> tuple[Array, Any, Any]:
        """The strength, δ and α, of which every component's pull holds a copy."""
        pull = jax.tree.map(lambda leaf: leaf[0], self.stack) if isinstance(parts, Copies) else self.stack[0]
        return pull.strength, pull.delta, 1.0 if pull.alpha is None else pull.alpha

    def _divergence(self, log_weights: Array, each: Array, delta: Any) -> tuple[Array, Array]:
        """D from the components' divergences, and their factors in it."""
        own, reference = jax.nn.log_softmax(log_weights), jnp.log(self.counts)
        weights = divergence_terms(own, reference, jnp.asarray(delta, own.dtype)).sum()
        factors = jnp.exp(delta * own + (1 - delta) * reference)
        return weights + factors @ each, factors

    def _each_divergence(self, parts: Components, params: Any) -> Array:
        return parts.gather(lambda model, one, pull: pull.divergence(model.family, one), params.stack, self.stack)

    def penalty(self, parts: Components, params: Any, summaries: Summary) -> Array:
        strength, delta, alpha = self._numbers(parts)
        return penalty(
            self._divergence(params.log_weights, self._each_divergence(parts, params), delta)[0], strength, alpha
        )

    def pseudo(self, parts: Components, params: Any, summaries: Summary) -> tuple[Array, PyTree]:
        strength, delta, alpha = self._numbers(parts)
        (divergence, factors), slope = jax.value_and_grad(self._divergence, has_aux=True)(
            params.log_weights, self._each_divergence(parts, params), delta
        )
        pull, counts, weights = (
            effective_strength(divergence, strength, alpha),
            summaries.weight,
            jnp.exp(params.log_weights),
        )
        if isinstance(delta, float) and delta == 0:
            masses = counts + pull * self.counts
        else:
            # A multiplicative step, which keeps every weight positive however hard the prior pushes it.
            push = pull * slope / weights
            masses = (counts + weights * (pull + jnp.maximum(-push, 0))) / (
                counts.sum() + pull + jnp.maximum(push, 0)
            )
        # From outside the support: the reference's weights, and each component within the whole allowance.
        outside = jnp.isinf(penalty(divergence, strength, alpha))

        def own(_: Any, one: proximal.Proximal, factor: Array) -> proximal.Proximal:
            tails = None if one.alpha is None else jnp.where(outside, one.alpha, 1)
            return dataclasses.replace(
                one, strength=jnp.where(outside, strength, pull * factor), alpha=tails, recalled=outside
            )

        return jnp.where(outside, self.counts, masses), parts.each(own, self.stack, parts.split(factors))


def _bind_complete_data(parts: Components, prior: Prior, like: Any) -> CompleteDataPrior:
    geometry = prior.family
    if geometry.components != parts.count or isinstance(parts, Copies) != hasattr(geometry.parts, "copies"):
        raise ValueError(f"The prior is on another mixture, of {geometry.components} components.")
    if getattr(prior.reference, "ndim", 0) != 1:
        raise ValueError("A fit takes a prior on the whole mixture around one reference mixture only.")
    for model, family in zip(parts.models, members(geometry.parts), strict=False):
        proximal.require_on(getattr(model, "family", model), family)
    named = dict(prior.named_reference or geometry._params(prior.reference))
    weights, thetas = named.pop("weights"), geometry.parts._by_parameter(prior.reference[parts.count - 1 :])

    def own(model: FamilyModel, one: Placed, named: dict[str, Array], theta: Array) -> proximal.Proximal:
        reference = proximal.place_references(model.family, named, theta, one)
        return proximal.pull_of(prior, jax.tree.map(lambda leaf: leaf[None], reference))

    stack = parts.each(
        own, like.stack, named if isinstance(parts, Copies) else geometry.parts._by_name(named), thetas
    )  # pyright: ignore
    return CompleteDataPrior(weights / weights.sum(), stack, exchangeable=False)


def bind_mixture_prior(parts: Components, prior: Any, like: Any) -> MixturePrior:
    """A user's prior: on the whole mixture, or on the component family with one reference or one for each."""
    if isinstance(prior, Prior) and isinstance(prior.family, CompleteData):
        return _bind_complete_data(parts, prior, like)

    def bind(model: Any, one: PyTree, prior: Any) -> Any:
        if not isinstance(model, FamilyModel):
            return model.bind(prior, one)
        if isinstance(prior, str) and prior == "firth":
            raise ValueError('prior="firth" has no mode for a mixture: an unused component gains without limit.')
        # A constrained m-step could not make the leap that exploring proposes.
        return proximal.bind(model.family, prior, one, explores=False)

    counts = jnp.zeros_like(like.log_weights)
    if not (isinstance(prior, Prior) and prior.is_batch):
        return MixturePrior(counts, parts.each(lambda model, one: bind(model, one, prior), like.stack))
    if len(prior.reference) != parts.count:
        raise ValueError(
            f"The prior has {len(prior.reference)} references, but the mixture {parts.count} components."
        )

    def bind_own(model: Any, one: PyTree, own: tuple[Array, Any]) -> Any:
        point, named = own
        return bind(model, one, prior._with(reference=point, named=named and Named(named, point)))

    stack = parts.each(bind_own, like.stack, parts.split((prior.reference, prior.named_reference)))
    return MixturePrior(counts, stack, exchangeable=False)
