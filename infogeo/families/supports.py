"""The sets over which ψ can be summed or integrated."""

from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from infogeo.families.counts import positive_count
from infogeo.geometry.measures import MOST_STATES, as_states
from infogeo.numerics.module import Module
from infogeo.numerics.panels import NODES, WEIGHTS, Integrand, Panels, refine_panels
from infogeo.numerics.precision import as_leaf, is_traced
from infogeo.numerics.rejection import first_accepted


class Rule(NamedTuple):
    """Points and log-weights that stand for a set under one density, with their relative error."""

    points: Array
    log_weights: Array
    error: Array


class Support(Module):
    """A set of observations with its counting or Lebesgue measure."""

    @property
    def event_shape(self) -> tuple[int, ...]:
        return ()

    @property
    def is_bounded(self) -> bool:
        return True

    def holds(self, x: Array) -> Array:
        raise NotImplementedError

    def rule(self, integrand: Integrand) -> Rule:
        raise NotImplementedError

    def sample(self, key: Array, integrand: Integrand) -> Array:
        points, log_weights, _ = self.rule(integrand)
        return jax.random.choice(key, points, p=jax.nn.softmax(integrand(points)[0] + log_weights))


class Finite(Support):
    """Distinct states, one to a row."""

    states: Any

    def __init__(self, states: Any):
        self.states = as_states(states)
        if self.states.ndim == 0 or len(self.states) < 2:
            raise ValueError(f"A finite support needs at least two states, but got {states!r}.")
        if not is_traced(self.states):
            distinct = len(np.unique(self.states, axis=0)) == len(self.states)
            if not (distinct and np.isfinite(self.states).all()):
                raise ValueError("The states of a finite support must be finite and distinct.")

    @property
    def event_shape(self) -> tuple[int, ...]:
        return self.states.shape[1:]

    def __str__(self) -> str:
        return f"the states {np.array2string(np.asarray(self.states), threshold=8, separator=', ')}"

    def holds(self, x: Array) -> Array:
        return (self.states == x).reshape(len(self.states), -1).all(1).any()

    def rule(self, integrand: Integrand) -> Rule:
        nothing = jnp.zeros((), self.states.dtype)
        return Rule(self.states, nothing, nothing)


class _Range(Support):
    lower: Any
    upper: Any
    bounded: bool = eqx.field(static=True)

    def __init__(self, lower: float, upper: float):
        self.lower, self.upper = as_leaf(lower), as_leaf(upper)
        known = not (is_traced(self.lower) or is_traced(self.upper))
        if self.lower.ndim or self.upper.ndim or (known and not self.lower < self.upper):
            raise ValueError(f"A support needs two numbers with lower < upper, but got {lower} and {upper}.")
        self.bounded = known and bool(np.isfinite(self.upper - self.lower))

    @property
    def is_bounded(self) -> bool:
        return self.bounded

    def holds(self, x: Array) -> Array:
        return (x >= self.lower) & (x <= self.upper) & jnp.isfinite(x)


class Integers(_Range):
    """The whole numbers from `lower` to `upper`, both included. Either may be infinite.

    ψ sums `terms` consecutive ones around the mode. A θ that leaves mass outside them is refused.
    """

    terms: int = eqx.field(static=True)

    def __init__(self, lower: float = 0, upper: float = np.inf, terms: int = 4096):
        super().__init__(lower, upper)
        if any(not is_traced(end) and end != np.floor(end) for end in (self.lower, self.upper)):
            raise ValueError(f"The ends of Integers must be whole numbers, but are {lower} and {upper}.")
        if positive_count(terms, "terms", least=2) > MOST_STATES:
            raise ValueError(f"terms must be at most {MOST_STATES}, but is {terms}.")
        self.terms = int(min(terms, upper - lower + 1) if self.bounded else terms)

    def __str__(self) -> str:
        return f"the whole numbers from {self.lower:g} to {self.upper:g}"

    def holds(self, x: Array) -> Array:
        return super().holds(x) & (x == jnp.floor(x))

    def rule(self, integrand: Integrand) -> Rule:
        lower, upper = jax.lax.stop_gradient((self.lower, self.upper))
        reaches = np.unique(np.round(2 ** np.arange(0, 50, 0.25))).astype(lower.dtype)

        def climb(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            probes = jnp.clip(state[0] + np.concatenate([reaches[:1] * 0, reaches, -reaches]), lower, upper)
            return probes[jnp.argmax(integrand(probes)[0])], state[0], state[2] + 1

        begun = jnp.clip(0, lower, upper), jnp.full_like(lower, jnp.nan), jnp.int32(0)
        mode = jax.lax.while_loop(lambda state: (state[0] != state[1]) & (state[2] < 16), climb, begun)[0]
        first = jnp.clip(jax.lax.stop_gradient(mode) - self.terms // 2, lower, upper - self.terms + 1)
        points = first + jnp.arange(self.terms, dtype=lower.dtype)

        beyond = jnp.concatenate([points[0] - reaches, points[-1] + reaches])
        logs = jax.lax.stop_gradient(integrand(jnp.append(points, beyond))[0])
        shares = jnp.exp(logs[self.terms :] - jax.nn.logsumexp(logs[: self.terms]))
        left_out = jnp.where(self.holds(beyond), shares, 0) @ np.tile(np.gradient(reaches), 2)
        # The tails weigh far more in the variance than in the mass.
        return Rule(points, jnp.zeros_like(first), jnp.where(jnp.diff(points).all(), 256 * left_out, jnp.inf))


class Interval(_Range):
    """The real numbers from `lower` to `upper`. Either may be infinite."""

    def __init__(self, lower: float = -np.inf, upper: float = np.inf):
        super().__init__(lower, upper)

    def __str__(self) -> str:
        return f"the interval from {self.lower:g} to {self.upper:g}"

    def _ends(self) -> tuple[Array, Array, Array]:
        """Which ends are finite, those ends (0 for the others), and the width (1 unless both are)."""
        ends = jnp.stack([self.lower, self.upper])
        finite = jnp.isfinite(ends)
        ends = jnp.where(finite, ends, 0)
        return finite, ends, jnp.where(finite.all(), ends[1] - ends[0], 1)

    def _chart(self, u: Array) -> tuple[Array, Array]:
        """x and log dx/du. Powers of x, and of the distance to an end, become exponentials in u."""
        finite, ends, width = self._ends()
        log_near = -jax.nn.softplus(jnp.abs(u))
        between = jnp.where(u < 0, ends[0] + width * jnp.exp(log_near), ends[1] - width * jnp.exp(log_near))
        cases = [finite.all(), finite[0], finite[1]]
        outward = jnp.select(cases, [0 * u, u, -u], jnp.abs(u))
        grown = jnp.exp(outward)
        x = jnp.select(cases, [between, ends[0] + grown, ends[1] - grown], jnp.sinh(jnp.sign(u) * outward))
        within = jnp.log(width) + 2 * log_near + jnp.abs(u)
        return x, jnp.select(cases, [within, outward, outward], jnp.log(jnp.cosh(outward)))

    def _in_chart(self, integrand: Integrand) -> Callable[[Array], tuple[Array, Array]]:
        def charted(u: Array) -> tuple[Array, Array]:
            x, log_slope = self._chart(u)
            logs, functions = integrand(x)
            return logs + log_slope, functions

        return charted

    def _panels(self, integrand: Integrand) -> tuple[Panels, Array]:
        """The panels in u, and the log of the mass that lies beyond the reach of floating point."""
        finite, ends, width = jax.lax.stop_gradient(self._ends())
        limits = jnp.finfo(width.dtype)
        nearest = jnp.log(jnp.maximum(limits.eps * jnp.abs(ends), limits.tiny**0.9) / width)
        reach = jnp.where(finite, -nearest, np.log(limits.max) / 8 + jnp.log1p(jnp.abs(ends).max()) / 2)
        charted, sides = self._in_chart(integrand), jnp.array([-1, 1], width.dtype)
        last, inner = charted(jnp.append(sides * reach, sides * (reach - 2)))[0].reshape(2, 2)
        tails = jnp.where(last == -jnp.inf, last, last - jnp.log(jnp.maximum(inner - last, 0) / 2))
        return refine_panels(charted, -reach[0], reach[1]), jax.lax.stop_gradient(tails.max())

    def rule(self, integrand: Integrand) -> Rule:
        panels, log_tail = self._panels(integrand)
        dtype, top = panels.top.dtype, panels.top.max()
        x, log_slope = self._chart((panels.start[:, None] + panels.width[:, None] * NODES.astype(dtype)).ravel())
        tail = jnp.exp(log_tail - top) / (jnp.exp(panels.top - top) @ panels.sizes[:, 0])
        log_weights = jnp.log(panels.width[:, None] * WEIGHTS.astype(dtype)).ravel() + log_slope
        return Rule(x, log_weights, panels.relative_errors().sum() + tail)

    def sample(self, key: Array, integrand: Integrand) -> Array:
        panels = self._panels(integrand)[0]
        chances = jax.nn.softmax(panels.top + jnp.log(panels.width))

        def propose(key: Array) -> tuple[Array, Array]:
            choosing, placing = jax.random.split(key)
            panel = jax.random.choice(choosing, len(chances), p=chances)
            u = panels.start[panel] + panels.width[panel] * jax.random.uniform(placing, (1,), chances.dtype)
            # The margin covers the density between the nodes.
            return self._chart(u)[0][0], self._in_chart(integrand)(u)[0][0] - panels.top[panel] - 0.1

        return first_accepted(key, propose)


def as_support(support: Any) -> Support:
    """A support as it is; a pair in a tuple as an interval; and a list, range or array as its states."""
    if isinstance(support, Support):
        return support
    if isinstance(support, str):
        raise TypeError(f"support must be ig.Interval(...), ig.Integers(...) or a list of states, not {support!r}.")
    return Interval(*support) if isinstance(support, tuple) and len(support) == 2 else Finite(support)
