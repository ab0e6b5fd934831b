"""One source seen through Gaussian noise: how much a row says of its density, and how far it is from Gaussian."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from infogeo.models.separation.point import Densities

_NODES = 29  # per component, over six standard deviations either side


class Blurred(NamedTuple):
    """For each source."""

    information: Array
    """The Fisher metric of its log-weights, means and log-variances, in that order."""
    location: Array
    """The Fisher information of a shift."""
    negentropy: Array
    """The KL divergence from the Gaussian of the same variance."""


@jax.vmap
def blurred(density: Densities, blur: Array) -> Blurred:
    """Integrals over standard sources plus noise of variance `blur`, on the union of the components' grids."""
    spreads = density.variances + blur
    grid = jnp.linspace(-6, 6, _NODES, dtype=blur.dtype)
    x = jnp.sort((density.means[:, None] + jnp.sqrt(spreads)[:, None] * grid).ravel())
    gaps = x - density.means[:, None]
    pulls = gaps / spreads[:, None]
    joint = (density.log_weights - jnp.log(2 * math.pi * spreads) / 2)[:, None] - pulls * gaps / 2
    log_density, shares = jax.nn.logsumexp(joint, 0), jax.nn.softmax(joint, 0)
    widths = jnp.diff(x, prepend=x[0]) / 2 + jnp.diff(x, append=x[-1]) / 2
    masses = widths * jnp.exp(log_density)

    stretches = density.variances[:, None] * (pulls**2 - 1 / spreads[:, None]) / 2
    scores = jnp.concatenate([shares - density.weights[:, None], shares * pulls, shares * stretches])
    log_gaussian = -(x**2 / (1 + blur) + jnp.log(2 * math.pi * (1 + blur))) / 2
    # Each term is at least 0, so the rule's error is relative.
    excess = masses * (log_density - log_gaussian - 1) + widths * jnp.exp(log_gaussian)
    return Blurred((scores * masses) @ scores.T, masses @ jnp.sum(shares * pulls, 0) ** 2, excess.sum())
