"""Priors on a mixture, as its m-step sees them."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jax import Array
from jaxtyping import PyTree

from infogeo.models.components import Components
from infogeo.models.model import Summary
from infogeo.numerics.module import Module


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


def bind_mixture_prior(parts: Components, prior: Any, like: Any) -> MixturePrior:
    """A user's prior on the component family, applied to each component."""
    stack = parts.each(lambda model, one: model.bind(prior, one), like.stack)
    return MixturePrior(jnp.zeros_like(like.log_weights), stack)
