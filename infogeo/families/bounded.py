"""More families on bounded sets: tallies, the unit interval, broken sticks and spins."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from infogeo.families.counts import is_count, positive_count
from infogeo.families.discrete import Binomial, Categorical
from infogeo.families.exponential import NamedFamily
from infogeo.families.products import Independent
from infogeo.families.simplex import Beta, Dirichlet
from infogeo.families.transformed import ChangeOfVariable
from infogeo.numerics.newton import Root
from infogeo.numerics.scalar import polish_root
from infogeo.numerics.special import expm1_ratio, log1p_ratio, log_gamma, log_sum_exp
from infogeo.numerics.status import Status

_MOST_SPINS = 16


class Multinomial(NamedFamily):
    """The tally of n = `trials` draws over the classes, one column each. θᵢ = log(pᵢ / p_last).

    ψ = n log(1 + Σ exp θᵢ); T = x without its last entry.
    """

    trials: int = eqx.field(static=True)
    single: Categorical

    support: ClassVar[str] = "whole numbers from 0 up that sum to the number of trials"
    parameter_domain: ClassVar[str] = Categorical.parameter_domain

    def __init__(self, trials: int, classes: int):
        self.trials, self.single = positive_count(trials, "trials"), Categorical(classes)

    @property
    def example(self) -> np.ndarray:
        return self.single.example

    @property
    def event_shape(self) -> tuple[int, ...]:
        return (self.single.classes,)

    def _psi(self, theta: Array) -> Array:
        return float(self.trials) * self.single._psi(theta)

    def _log_volume(self, p: Array) -> Array:
        return self.single._log_volume(p) + self.dim * math.log(self.trials) / 2

    def _distance(self, p: Array, q: Array) -> Array:
        return math.sqrt(self.trials) * self.single._distance(p, q)

    def _metric_solve(self, p: Array, v: Array) -> Array:
        return self.single._metric_solve(p, v) / float(self.trials)

    def _path(self, p: Array, q: Array, delta: Any) -> Any:
        return self.single._path(p, q, delta)

    def _legendre(self, eta: Array, start: Array) -> Root:
        return self.single._legendre(eta / float(self.trials), start)

    def _params(self, theta: Array) -> dict[str, Array]:
        return self.single._params(theta)

    def _natural(self, **params: Array) -> Array:
        return self.single._natural(**params)

    def _statistic(self, x: Array) -> Array:
        return x[:-1]

    def _log_base(self, x: Array) -> Array:
        return math.lgamma(self.trials + 1) - log_gamma(x + 1).sum()

    def _supports(self, x: Array) -> Array:
        return is_count(x) & (x.sum() == float(self.trials))

    def _log_density(self, theta: Array, x: Array) -> Array:
        return self._log_base(x) + x @ self.single._log_probabilities(theta)

    def _landmarks(self, z: Array, gaps: bool = False) -> Array:
        return z

    def _logits(self, theta: Array, rivals: np.ndarray) -> Array:
        """The log-odds of each class against those marked in its row of `rivals`."""
        logits = jnp.append(theta, 0)
        return logits[: len(rivals)] - jax.vmap(log_sum_exp)(jnp.where(rivals, logits, -jnp.inf))

    def _entropy(self, theta: Array) -> Array:
        counts, marginal = jnp.arange(self.trials + 1, dtype=theta.dtype), Binomial(self.trials)
        logits = self._logits(theta, ~np.eye(self.columns, dtype=bool))
        masses = jnp.exp(jax.vmap(lambda logit: marginal._log_density(logit[None], counts))(logits))
        mean_log_base = math.lgamma(self.trials + 1) - masses.sum(0) @ log_gamma(counts + 1)
        return float(self.trials) * self.single._entropy(theta) - mean_log_base

    def _sample(self, key: Array, theta: Array) -> Array:
        def take(left: Array, step: tuple[Array, Array]) -> tuple[Array, Array]:
            taken = jax.random.binomial(step[0], left, jax.nn.sigmoid(step[1]), dtype=theta.dtype)
            return left - taken, taken

        logits = theta - jax.lax.cumlogsumexp(jnp.append(theta, 0), reverse=True)[1:]
        steps = jax.random.split(key, self.dim), logits
        left, taken = jax.lax.scan(take, jnp.asarray(float(self.trials), theta.dtype), steps)
        return jnp.append(taken, left)


class ContinuousBernoulli(NamedFamily):
    """The density in proportion to pˣ (1 − p)¹⁻ˣ on the unit interval, with p = `probability`.

    ψ = log((exp θ − 1)/θ); T = x.
    """

    support: ClassVar[str] = "0 ≤ x ≤ 1"
    parameter_domain: ClassVar[str] = "0 < probability < 1"

    @property
    def example(self) -> np.ndarray:
        return np.zeros(1)

    def _psi(self, theta: Array) -> Array:
        near, rising = jnp.abs(theta[0]) < 2, theta[0] > 0
        small, size = jnp.where(near, theta[0], 0), jnp.where(near, 2, jnp.abs(theta[0]))
        series = [1 / math.factorial(2 * k + 3) for k in reversed(range(11))]  # of (sinh(u)/u − 1)/u²
        square = small * small / 4
        centred = jnp.log1p(square * jnp.polyval(jnp.asarray(series, theta.dtype), square, unroll=len(series)))
        far = jnp.where(rising, theta[0], 0) + jnp.log1p(-jnp.exp(-size)) - jnp.log(size)
        return jnp.where(near, small / 2 + centred, far)

    def _legendre(self, eta: Array, start: Array) -> Root:
        feasible, high = (eta[0] > 0) & (eta[0] < 1), eta[0] > 0.5
        low = jnp.where(feasible, jnp.where(high, 1 - eta[0], eta[0]), 0.5)
        centred = 1 - 2 * low
        rough = -centred * (3 - centred**2) / (2 * low * (1 - low))  # Cohen's (1991) inverse Langevin function
        theta = polish_root(lambda t: 1 / self._to_expectation(t[None])[0] - 1 / low, rough, steps=5)
        return Root(jnp.where(high, -theta, theta)[None], jnp.where(feasible, Status.CONVERGED, Status.INFEASIBLE))

    def _params(self, theta: Array) -> dict[str, Array]:
        return Binomial(1)._params(theta)

    def _natural(self, **params: Array) -> Array:
        return Binomial(1)._natural(**params)

    def _statistic(self, x: Array) -> Array:
        return x[None]

    def _supports(self, x: Array) -> Array:
        return (x >= 0) & (x <= 1)

    def _sample(self, key: Array, theta: Array) -> Array:
        falling, level = jnp.where(theta[0] > 0, -theta[0], theta[0]), jax.random.uniform(key, (), theta.dtype)
        draw = level * expm1_ratio(falling) * log1p_ratio(level * jnp.expm1(falling))
        return jnp.clip(jnp.where(theta[0] > 0, 1 - draw, draw), 0, 1)


class GeneralizedDirichlet(ChangeOfVariable):
    """Compositions of d parts, each of which takes a Beta(aᵢ, bᵢ) share sᵢ of what the earlier ones left.

    ψ = Σ log B(aᵢ, bᵢ); T = (log sᵢ, log(1 − sᵢ)) for each i < d.
    """

    support: ClassVar[str] = Dirichlet.support
    parameter_domain: ClassVar[str] = Beta.parameter_domain

    def __init__(self, d: int):
        self.family = Independent(Beta(), positive_count(d, "The number of parts", least=2) - 1)

    @property
    def event_shape(self) -> tuple[int, ...]:
        return (self.family.columns + 1,)

    def _statistic(self, x: Array) -> Array:
        left = jnp.cumsum(x[::-1])[::-1]
        return jnp.log(jnp.stack([x[:-1], left[1:]], 1) / left[:-1, None]).reshape(-1)

    def _log_base(self, x: Array) -> Array:
        return -jnp.log(jnp.cumsum(x[::-1])[1:-1]).sum()

    def _mean_log_jacobian(self, theta: Array) -> Array:
        return -jnp.cumsum(self._to_expectation(theta)[1::2])[:-1].sum()

    def _supports(self, x: Array) -> Array:
        return Dirichlet(self.columns)._supports(x) & (x[-2:].sum() > 0)

    _log_density = NamedFamily._log_density

    def _sample(self, key: Array, theta: Array) -> Array:
        shares = jax.nn.log_softmax(jax.random.loggamma(key, theta.reshape(-1, 2) + 1, dtype=theta.dtype))
        logs = jnp.append(shares[:, 0], 0) + jnp.append(0, jnp.cumsum(shares[:, 1]))
        return jnp.maximum(jnp.exp(logs), jnp.finfo(theta.dtype).tiny)


class Ising(NamedFamily):
    """Up to 16 spins, each −1 or 1, with a `field` on each and a `coupling` on each of `edges` (all pairs i < j).

    ψ = log Σₓ exp θ·T(x); T = (x, xᵢxⱼ on each edge).
    """

    spins: int = eqx.field(static=True)
    edges: tuple[tuple[int, int], ...] = eqx.field(static=True)

    support: ClassVar[str] = "the values −1 and 1"
    parameter_domain: ClassVar[str] = "a finite field and coupling"

    def __init__(self, spins: int, edges: Sequence[Sequence[int]] | None = None):
        self.spins = positive_count(spins, "spins")
        if spins > _MOST_SPINS:
            raise ValueError(
                f"ψ sums over all 2^spins states, so spins must be at most {_MOST_SPINS}, not {spins}."
            )
        pairs = list(itertools.combinations(range(spins), 2))
        given = pairs if edges is None else [tuple(sorted(edge)) for edge in edges]
        if len(set(given)) < len(given) or not set(given) <= set(pairs):
            raise ValueError(f"edges must be distinct pairs of different spins from 0 to {spins - 1}, not {edges}.")
        self.edges = tuple((int(i), int(j)) for i, j in given)

    @property
    def example(self) -> np.ndarray:
        return np.zeros(self.spins + len(self.edges))

    @property
    def event_shape(self) -> tuple[int, ...]:
        return (self.spins,)

    def _states(self, dtype: Any) -> Array:
        """One state to a column."""
        return (2 * (jnp.arange(2**self.spins) >> jnp.arange(self.spins)[:, None] & 1) - 1).astype(dtype)

    def _psi(self, theta: Array) -> Array:
        return log_sum_exp(theta @ self._statistic(self._states(theta.dtype)))

    def _params(self, theta: Array) -> dict[str, Array]:
        return {"field": theta[: self.spins], "coupling": theta[self.spins :]}

    def _natural(self, **params: Array) -> Array:
        return jnp.concatenate([params["field"], params["coupling"]])

    def _statistic(self, x: Array) -> Array:
        first, second = np.array(self.edges, int).reshape(-1, 2).T
        return jnp.concatenate([x, x[first] * x[second]])

    def _supports(self, x: Array) -> Array:
        return jnp.all(jnp.abs(x) == 1)

    def _sample(self, key: Array, theta: Array) -> Array:
        states = self._states(theta.dtype)
        return jax.random.choice(key, states, p=jax.nn.softmax(theta @ self._statistic(states)), axis=1)
