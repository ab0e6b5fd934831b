"""Families whose ψ is computed from the statistic, by summation or quadrature with a checked error."""

from collections.abc import Callable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from infogeo.families.exponential import ExponentialFamily, NamedFamily
from infogeo.families.observation import GivenObservation, statistic_size
from infogeo.families.products import _require_family
from infogeo.families.supports import Finite, Integers, Interval, Support, as_support
from infogeo.families.transformed import is_discrete
from infogeo.geometry.pointwise import as_vectors, poison
from infogeo.numerics.panels import Integrand
from infogeo.numerics.precision import as_leaf, is_tracing
from infogeo.numerics.special import log_sum_exp


def _integrand(family: Any, support: Support, theta: Array) -> Integrand:
    # Looking each of a family's own states up among them all would take quadratic time.
    listed = isinstance(support, Finite) and support is getattr(family, "over", None)
    supports = family._reads if listed else family._supports

    def integrand(points: Array) -> tuple[Array, Array]:
        statistics, log_bases = jax.vmap(family._statistic)(points), jax.vmap(family._log_base)(points)
        valid = jax.vmap(supports)(points) & jnp.isfinite(statistics).all(1)
        statistics = jnp.where(valid[:, None], statistics, 0)
        logs = statistics @ theta + log_bases
        return jnp.where(valid & ~jnp.isnan(logs), logs, -jnp.inf), statistics

    return integrand


def _weighted_terms(family: ExponentialFamily, support: Support, theta: Array) -> tuple[Array, Array, Array]:
    """The log of each term of exp ψ, its T and its log h. The logs are NaN unless the rule is accurate."""
    integrand = _integrand(family, support, jax.lax.stop_gradient(theta))
    points, log_weights, error = support.rule(integrand)
    logs, statistics = integrand(points)
    logs, limits = logs + log_weights, jnp.finfo(theta.dtype)
    # Terms too small to count may hold numbers that overflow in a derivative.
    counts = logs > logs.max() + np.log(limits.tiny) / 2
    rounding = 16 * limits.eps * jnp.abs(theta) @ jnp.abs(statistics[jnp.argmax(logs)])
    accurate = error <= 4 * np.sqrt(limits.eps) + jnp.minimum(rounding, 1e-3)
    logs = poison(jnp.where(counts, logs, -jnp.inf), accurate & jnp.isfinite(logs.max()))
    log_bases = jnp.where(counts, jax.vmap(family._log_base)(points), 0)
    return logs, jnp.where(counts[:, None], statistics, 0), log_bases


def log_partition(family: ExponentialFamily, support: Support, theta: Array) -> Array:
    """log ∫ h · exp(θ·T) over the support, with the family's T and h; NaN where that cannot be found."""
    logs, statistics, _ = _weighted_terms(family, support, theta)
    # The shift is 0, and carries the derivatives. Around the top term's T they do not cancel.
    shift, centre = theta - jax.lax.stop_gradient(theta), statistics[jnp.argmax(logs)]
    return centre @ shift + log_sum_exp(logs + (statistics - centre) @ shift)


class Integrated(NamedFamily):
    """A family on the set `over`. A subclass gives T, h and `start`."""

    over: Support
    start: Any

    parameter_domain: ClassVar[str] = "a theta at which the integral for psi is finite and can be found accurately"

    def __check_init__(self) -> None:
        if not is_tracing():
            self._require_inside(self.start, "example")

    @property
    def example(self) -> Any:
        return self.start

    @property
    def event_shape(self) -> tuple[int, ...]:
        return self.over.event_shape

    def _reads(self, x: Array) -> Array:
        """What the support asks of x, beyond that it is in `over`."""
        return super()._supports(x)

    def _supports(self, x: Array) -> Array:
        return self.over.holds(x) & self._reads(x)

    def _psi(self, theta: Array) -> Array:
        return log_partition(self, self.over, theta)

    def _contains(self, p: Array) -> Array:
        return jnp.isfinite(self._psi(p))

    def _admits(self, theta: Array) -> Array:
        return jnp.isfinite(theta).all()

    def _constrain(self, free: Array) -> Array:
        return free if self.over.is_bounded else ExponentialFamily._constrain(self, free)

    def _unconstrain(self, theta: Array) -> Array:
        return theta if self.over.is_bounded else ExponentialFamily._unconstrain(self, theta)

    def _entropy(self, theta: Array) -> Array:
        logs, statistics, log_bases = _weighted_terms(self, self.over, theta)
        masses = jax.nn.softmax(logs + statistics @ (theta - jax.lax.stop_gradient(theta)))
        return self._psi(theta) - masses @ (statistics @ theta + log_bases)

    def _sample(self, key: Array, theta: Array) -> Array:
        return self.over.sample(key, _integrand(self, self.over, theta))

    def _why_outside(self, p: np.ndarray) -> str:
        remedy = f", or needs more than terms={self.over.terms}" if isinstance(self.over, Integers) else ""
        return f"psi over {self.over} diverges there, or cannot be found accurately{remedy}"

    def _support_of(self, column: int) -> str:
        return f"{self.name} needs values among {self.over} with {self.support}"


class FromStatistic(Integrated):
    """What `ExponentialFamily.from_statistic` builds."""

    def __init__(
        self, statistic: Callable[..., Any], support: Any, log_base: Callable[..., Any] | None, example: Any
    ):
        self.over = as_support(support)
        dim = statistic_size(statistic, self.over.event_shape)
        self.observation = GivenObservation(statistic, log_base, None, dim, self.over.event_shape)
        self.start = np.zeros(dim) if example is None else as_leaf(as_vectors(example, dim, "example"))
        if example is None and not is_tracing():
            self.start = self._simple_point()

    def _simple_point(self) -> np.ndarray:
        # The last statistics are most often those that grow fastest.
        axes = [np.eye(1, self.dim, index)[0] for index in range(self.dim)[::-1][:8]]
        for theta in [np.zeros(self.dim), -np.ones(self.dim), *(0 - axis for axis in axes), *axes]:
            if self.contains(theta):
                return theta
        raise ValueError(f"No simple theta gives a finite and accurate psi over {self.over}. Pass an `example`.")


class Truncated(Integrated):
    """A family of single numbers, cut down to part of its support and normalised again.

    θ keeps its meaning, so `family.natural` and `family.params` translate it. The domain may be larger.

    Args:
        family: The whole family.
        support: `ig.Interval(lower, upper)`, or for counts `ig.Integers(lower, upper)` or a list of states.
        example: A θ of the domain. The family's by default.
    """

    family: ExponentialFamily

    def __init__(self, family: ExponentialFamily, support: Any, example: Any = None):
        self.family, self.over = _require_family(family), as_support(support)
        if family.event_shape != self.over.event_shape:
            shapes = f"{family.event_shape}, but the support's have shape {self.over.event_shape}"
            raise ValueError(f"The family's observations have shape {shapes}.")
        if isinstance(self.over, Interval) and is_discrete(family):
            raise ValueError(f"{family.name} is discrete, so truncate it to ig.Integers or a list of states.")
        self.start = as_leaf(as_vectors(family.example if example is None else example, family.dim, "example"))

    def _statistic(self, x: Array) -> Array:
        return self.family._statistic(x)

    def _log_base(self, x: Array) -> Array:
        return self.family._log_base(x)

    def _reads(self, x: Array) -> Array:
        return self.family._supports(x)

    def _support_of(self, column: int) -> str:
        return f"{self.family._support_of(column)}, truncated to {self.over}"
