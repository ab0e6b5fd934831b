"""Adaptive quadrature of a density known by its log: the worst panel is halved until the error is small."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

_FIRST_PANELS, _MOST_PANELS = 32, 160

# The Clenshaw–Curtis rule on [0, 1]. It has nodes at the ends, so no peak hides between two panels.
NODES = (1 - np.cos(np.linspace(0, np.pi, 17))) / 2
_TO_CHEBYSHEV = np.linalg.inv(np.polynomial.chebyshev.chebvander(2 * NODES - 1, 16))
WEIGHTS = 1 / (1 - np.arange(0, 17, 2) ** 2) @ _TO_CHEBYSHEV[::2]

Integrand = Callable[[Array], tuple[Array, Array]]
"""From a vector of points to the log-density at each, and a row of the functions whose means are wanted."""


class Panels(NamedTuple):
    """One entry to a panel. `sizes` and `errors` are in units of exp(top), for the mass and each mean."""

    start: Array
    width: Array
    top: Array
    """The highest log-density that the nodes show or suggest."""
    sizes: Array
    errors: Array

    def relative_errors(self) -> Array:
        scale = jnp.exp(self.top - self.top.max())[:, None]
        totals = (scale * self.sizes).sum(0) + jnp.finfo(self.top.dtype).tiny
        return (scale * self.errors / totals).max(1)


def _summit(logs: Array) -> Array:
    """The top of the parabola through the highest node and its neighbours, which finds a peak between nodes."""
    near = jnp.clip(jnp.argmax(logs), 1, len(logs) - 2) + jnp.arange(-1, 2)
    nodes, values = jnp.asarray(NODES, logs.dtype)[near], logs[near]
    slopes = jnp.diff(values) / jnp.diff(nodes)
    bend = (slopes[1] - slopes[0]) / (nodes[2] - nodes[0])
    place = jnp.clip((nodes[0] + nodes[1] - slopes[0] / bend) / 2, nodes[0], nodes[2])
    summit = values[0] + (place - nodes[0]) * (slopes[0] + bend * (place - nodes[1]))
    return jnp.where(jnp.isfinite(summit), jnp.maximum(summit, logs.max()), logs.max())


def _measure(integrand: Integrand, start: Array, width: Array) -> Panels:
    logs, functions = integrand(start + width * NODES.astype(start.dtype))
    top = _summit(logs)
    density = jnp.where(logs > -jnp.inf, jnp.exp(logs - top), 0)[:, None]
    values = jnp.where(density > 0, density * jnp.pad(functions, ((0, 0), (1, 0)), constant_values=1), 0)
    errors = jnp.abs(_TO_CHEBYSHEV[-2:].astype(start.dtype) @ values).sum(0)
    errors = errors.at[0].add(top > logs.max() + 1)
    return Panels(start, width, top, width * (WEIGHTS.astype(start.dtype) @ jnp.abs(values)), width * errors)


def refine_panels(integrand: Integrand, lower: Array, upper: Array) -> Panels:
    """Panels over the range on which the rule is accurate, as far as their number allows. Spare ones are empty.

    The first panels are about as wide as they are far from 0. Nothing here has a derivative.
    """
    measure = jax.vmap(lambda start, width: _measure(integrand, start, width))
    edges = jnp.sinh(jnp.linspace(jnp.arcsinh(lower), jnp.arcsinh(upper), _FIRST_PANELS + 1))
    first = measure(edges[:-1], jnp.diff(edges))
    spare = _MOST_PANELS - _FIRST_PANELS
    panels = Panels(
        *(jnp.concatenate([leaf, jnp.zeros_like(leaf, shape=(spare, *leaf.shape[1:]))]) for leaf in first)
    )
    panels = panels._replace(top=panels.top.at[_FIRST_PANELS:].set(-jnp.inf))
    eps = jnp.finfo(edges.dtype).eps

    def unfinished(state: tuple[Panels, Array]) -> Array:
        panels, count = state
        aim = eps**0.7 + jnp.minimum(4 * eps * jnp.abs(panels.top.max()), 1e-4)
        return (count < _MOST_PANELS) & (panels.relative_errors().sum() > aim)

    def halve_worst(state: tuple[Panels, Array]) -> tuple[Panels, Array]:
        panels, count = state
        worst = jnp.argmax(panels.relative_errors())
        half = jnp.full(2, panels.width[worst] / 2)
        halves = measure(panels.start[worst] + half * jnp.arange(2), half)
        places = jnp.stack([worst, count])
        return jax.tree.map(lambda leaf, new: leaf.at[places].set(new), panels, halves), count + 1

    return jax.lax.stop_gradient(jax.lax.while_loop(unfinished, halve_worst, (panels, jnp.int32(_FIRST_PANELS)))[0])
