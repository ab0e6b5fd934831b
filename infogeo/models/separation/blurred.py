"""One standard source seen through Gaussian noise, as a table for quadrature."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from infogeo.models.separation.point import Densities

_NODES = 25  # per component, over five standard deviations either side


def hermite(u: Array, orders: int) -> Array:
    """Heₚ(u) for p below `orders`, along a new first axis."""
    polynomials = [jnp.ones_like(u), u]
    for order in range(1, orders - 1):
        polynomials.append(u * polynomials[-1] - order * polynomials[-2])
    return jnp.stack(polynomials)


class Blurred(NamedTuple):
    """The density of source plus noise at the nodes of a trapezoidal rule."""

    nodes: Array
    widths: Array
    blur: Array
    """The variance of the noise."""
    log_density: Array
    shares: Array
    """Each component's, shape (components, nodes)."""
    residuals: Array
    """The nodes in each component's standard units."""
    spreads: Array
    """Each component's variance, with the noise."""

    @classmethod
    def of(cls, density: Densities, blur: Array) -> "Blurred":
        """On the union of the components' own grids, which resolves a narrow one within a wide one."""
        grid = jnp.linspace(-5, 5, _NODES, dtype=blur.dtype)
        nodes = jnp.sort((density.means[:, None] + jnp.sqrt(density.variances + blur)[:, None] * grid).ravel())
        widths = (jnp.diff(nodes, prepend=nodes[0]) + jnp.diff(nodes, append=nodes[-1])) / 2
        return cls.on(nodes, widths, blur, density)

    @classmethod
    def on(cls, nodes: Array, widths: Array, blur: Array, density: Densities) -> "Blurred":
        spreads = density.variances + blur
        residuals = (nodes - density.means[:, None]) / jnp.sqrt(spreads)[:, None]
        joint = (density.log_weights - jnp.log(2 * math.pi * spreads) / 2)[:, None] - residuals**2 / 2
        masses = jnp.exp(joint - joint.max(0))
        return cls(
            nodes, widths, blur, joint.max(0) + jnp.log(masses.sum(0)), masses / masses.sum(0), residuals, spreads
        )

    @property
    def masses(self) -> Array:
        masses = self.widths * jnp.exp(self.log_density)
        return masses / masses.sum()

    def location_information(self) -> Array:
        return self.masses @ (self.spreads**-0.5 @ (self.shares * self.residuals)) ** 2

    def negentropy(self) -> Array:
        """The KL divergence from the Gaussian of the same variance."""
        log_gaussian = -(self.nodes**2 / (1 + self.blur) + jnp.log(2 * math.pi * (1 + self.blur))) / 2
        # Each term is at least 0, so the rule's error is relative.
        excess = jnp.exp(self.log_density) * (self.log_density - log_gaussian - 1) + jnp.exp(log_gaussian)
        return self.widths @ excess


blurred = jax.vmap(Blurred.of)
