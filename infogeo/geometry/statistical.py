"""The Fisher geometry of any model, from its log-density and a rule for expectations."""

from collections.abc import Callable
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from infogeo.geometry.given import Given
from infogeo.geometry.measures import as_cells, as_states, divergence_terms
from infogeo.numerics.detached import detached
from infogeo.numerics.precision import as_callable

_MOST_DRAWS = 10**7


class GivenDensity(Given):
    """See `Manifold.from_log_density`."""

    states: Any
    cells: Any
    adaptive: Any
    """A support whose `rule` places nodes to suit a density."""
    sampler: Callable[..., Any] | None
    key: Any
    draws: int = eqx.field(static=True)

    role: ClassVar[str] = "log_density"

    def __init__(
        self,
        log_density: Callable[..., Any],
        dim: int,
        domain: Any,
        example: Any,
        support: Any = None,
        weights: Any = None,
        sampler: Callable[..., Any] | None = None,
        draws: int = 10_000,
        key: Any = None,
    ):
        if (support is None) == (sampler is None):
            raise ValueError("Expectations need either a `support` or a `sampler`.")
        if isinstance(support, tuple) and len(support) == 2:
            raise TypeError("Write an interval as ig.Interval(lower, upper), and two states as a list.")
        if not 2 <= draws <= _MOST_DRAWS:
            raise ValueError(f"draws must be from 2 to {_MOST_DRAWS}, but is {draws}.")
        super().__init__(log_density, dim, domain, example)
        self.adaptive = support if hasattr(support, "rule") else None
        self.states = None if support is None or self.adaptive is not None else as_states(support)
        if self.states is None and weights is not None:
            raise ValueError("`weights` go with a support that is an array of nodes.")
        if self.states is not None and self.states.ndim == 0:
            raise ValueError("support must hold the values of x along its first axis.")
        self.cells = None if self.states is None else as_cells(weights, len(self.states), "weights")
        self.sampler, self.draws = None if sampler is None else as_callable(sampler), int(draws)
        self.key = None if sampler is None else jax.random.key(0) if key is None else key

    def _logs(self, p: Array, nodes: Array) -> Array:
        return jax.vmap(lambda x: self._call((), p, x))(nodes)

    def _scores(self, p: Array, nodes: Array) -> Array:
        return jax.vmap(lambda x: jax.grad(lambda p: self._call((), p, x))(p))(nodes)

    def _rule(self, points: Array) -> tuple[Array, Array, Array]:
        """Nodes that serve the distributions at all these points, the logs of their measures, and an error."""

        def pooled(points: Array, nodes: Array) -> Array:
            logs = jax.nn.logsumexp(jax.vmap(self._logs, (0, None))(points, nodes), 0) - np.log(len(points)).item()
            return jnp.where(jnp.isfinite(logs), logs, -jnp.inf)

        def place(points: Array) -> tuple[Array, Array, Array]:
            error = jnp.zeros((), points.dtype)
            if self.adaptive is not None:
                nodes, measures, error = self.adaptive.rule(
                    lambda x: (pooled(points, x), jnp.nan_to_num(self._scores(points[0], x) ** 2))
                )
            elif self.sampler is not None:
                draw = jax.vmap(jax.vmap(self.sampler, (0, None)), (None, 0))
                nodes = jnp.concatenate(draw(jax.random.split(self.key, self.draws), points)).astype(points.dtype)
                measures = -pooled(points, nodes) - np.log(len(nodes)).item()
            else:
                nodes, measures = self.states, jnp.log(self.cells)
            # A node without mass could still put NaN into a derivative, so the heaviest one stands in for it.
            masses = jnp.nan_to_num(pooled(points, nodes) + measures, nan=-jnp.inf)
            counts = masses > jnp.log(jnp.finfo(points.dtype).tiny)
            stand_ins = jnp.where(counts, jnp.arange(len(nodes)), jnp.argmax(masses))
            return nodes[stand_ins], jnp.where(counts, measures, -jnp.inf), error

        return detached(place, points)

    def _weighted_scores(self, p: Array) -> tuple[Array, Array]:
        nodes, measures, _ = self._rule(p[None])
        return jnp.exp(self._logs(p, nodes) + measures), self._scores(p, nodes)

    def _metric(self, p: Array) -> Array:
        masses, scores = self._weighted_scores(p)
        return (scores.T * masses) @ scores

    def _metric_product(self, p: Array, v: Array) -> Array:
        masses, scores = self._weighted_scores(p)
        return (masses * (scores @ v)) @ scores

    def _cubic_product(self, p: Array, u: Array, v: Array) -> Array:
        masses, scores = self._weighted_scores(p)
        return (masses * (scores @ u) * (scores @ v)) @ scores

    def _divergence(self, p: Array, q: Array, delta: Any) -> Array:
        nodes, measures, _ = self._rule(jnp.stack([p, q]))
        return divergence_terms(self._logs(p, nodes) + measures, self._logs(q, nodes) + measures, delta).sum()

    def _fault(self, p: Array) -> Array:
        nodes, measures, error = self._rule(p[None])
        missing = 1 - jnp.exp(self._logs(p, nodes) + measures).sum()
        return jnp.where(jnp.abs(missing) < error, error, missing)

    def _describe_fault(self, fault: float) -> str:
        return (
            f"the density's total mass there is off by {-fault:.3g}. Normalise log_density, or use a support or "
            "a quadrature that covers the distribution"
        )
