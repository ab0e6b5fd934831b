"""Observations that are sets of outcomes: each row names one of a list of sets.

The rows' counts of each set are sufficient, so the m-step works on the likelihood itself, and needs no EM.
"""

from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from infogeo.families.counts import is_count
from infogeo.families.exponential import ExponentialFamily
from infogeo.families.frame import Frame
from infogeo.families.integrated import log_partition
from infogeo.families.supports import Finite, Support
from infogeo.geometry.embedded import Embedded
from infogeo.geometry.pointwise import poison
from infogeo.geometry.submanifolds import Curved
from infogeo.models.curved import CurvedModel
from infogeo.models.model import Layout, Model, Summary
from infogeo.models.rows import Block, Rows
from infogeo.numerics.module import Module
from infogeo.numerics.precision import as_leaf, evaluate, is_tracing


class _Same(Module):
    """The identity, which a saved fit can hold, as it cannot a function."""

    def __call__(self, theta: Array) -> Array:
        return theta


def _members(outcomes: Any, shape: tuple[int, ...], index: int) -> np.ndarray:
    outcomes = outcomes.states if isinstance(outcomes, Finite) else outcomes
    members = as_leaf(sorted(outcomes) if isinstance(outcomes, set | frozenset) else outcomes)
    members = members[None] if members.shape == shape else members
    if members.shape[1:] != shape or not members.size or len(np.unique(members, axis=0)) < len(members):
        raise ValueError(f"Set {index} must list distinct outcomes of shape {shape}, but is {outcomes!r}.")
    return members


def _supported(family: ExponentialFamily, members: Array) -> Array:
    return jax.vmap(family._supports)(members) & ~jnp.isnan(members).reshape(len(members), -1).any(1)


class _OnSets(CurvedModel):
    """Its statistics are the weight of the rows that name each set.

    It works in one frame amid the sets. A whole family's coordinates are θ within that frame.
    """

    members: Any
    """The outcomes of the listed sets, end to end."""
    owners: Any
    """The set that each of them belongs to."""
    ranges: tuple[tuple[Any, Support], ...]
    """For each kind of range: the positions of the sets of that kind, and their stack."""
    shift: Any
    count: int = eqx.field(static=True)
    is_curved: bool = eqx.field(static=True)

    def __init__(self, family: Any, sets: Sequence[Any]):
        if not isinstance(family, Curved | ExponentialFamily):
            raise TypeError(f"Expected a family or an ig.Curved one, but got {family!r}.")
        if not isinstance(sets, Sequence | np.ndarray) or not len(sets):
            raise ValueError(f"sets must be a list of sets of outcomes, but is {sets!r}.")
        self.is_curved, self.count = isinstance(family, Curved), len(sets)
        self.manifold = family if isinstance(family, Curved) else Curved(family, _Same(), family.example)
        shape, listed, kinds = self.family.event_shape, {}, {}
        for index, one in enumerate(sets):
            if not isinstance(one, Support) or isinstance(one, Finite):
                listed[index] = _members(one, shape, index)
            elif shape:
                raise ValueError(f"Set {index} is a range of numbers, but an observation has shape {shape}.")
            else:
                kinds.setdefault(jax.tree.structure(one), []).append(index)
        self.members = np.concatenate([np.zeros((0, *shape)), *listed.values()])
        self.owners = np.repeat(np.array(list(listed), np.int32), [len(members) for members in listed.values()])
        self.ranges = tuple(
            (np.array(places, np.int32), jax.tree.map(lambda *ends: np.stack(ends), *(sets[i] for i in places)))
            for places in kinds.values()
        )
        ends = [np.append(stack.lower, stack.upper)[:, None] for _, stack in self.ranges]  # pyright: ignore
        values = np.concatenate([self.members.reshape(-1, self.family.columns), *ends])
        values = values[np.isfinite(values).all(1)]
        self.shift = self.family._movable * (np.median(values, 0) if len(values) else 0.0)
        if listed and not is_tracing():
            for place in np.flatnonzero(~evaluate(_supported, self.family, self.members)):
                raise ValueError(
                    f"Set {self.owners[place]} holds {self.members[place]}, but {self.family._support_of(0)}."
                )

    def _frame(self, u: Array) -> Frame:
        return Frame(jnp.asarray(self.shift, u.dtype), jnp.ones(self.family.columns, u.dtype))

    def _around(self, u: Array) -> Embedded:
        return super()._around(u) if self.is_curved else self.manifold

    @property
    def _searches(self) -> int:
        return 1

    def _sum(self, values: Array) -> Array:
        return jax.ops.segment_sum(values, self.owners, self.count)

    def _of_listed(self, log_densities: Array) -> Array:
        """Each listed set's score, from the log-densities of all the members."""
        raise NotImplementedError

    def _of_range(self, theta: Array, support: Support) -> Array:
        raise NotImplementedError

    def _scores(self, theta: Array) -> Array:
        """What a row that names each set adds to the log-likelihood."""
        scores = jnp.zeros_like(theta, shape=self.count)
        if len(self.owners):
            members = self.members - self.shift.reshape(self.family.event_shape)
            scores = self._of_listed(jax.vmap(lambda x: self.family._log_density(theta, x))(members))
        for places, stack in self.ranges:
            moved = jax.tree.map(lambda ends: ends - self.shift[0], stack)
            scores = scores.at[places].set(jax.lax.map(lambda support: self._of_range(theta, support), moved))
        return scores

    def adapted(self, layout: Layout) -> Model:
        if layout.shape or layout.covariates is not None or layout.offset:
            raise ValueError(f"{type(self).__name__} expects only data of shape (rows,): each row's index in sets.")
        return Model.adapted(self, layout)

    def readable(self, block: Block) -> Array:
        return jax.vmap(lambda x: is_count(x, self.count - 1))(block.x[0])[None]

    def needs(self, column: int) -> str:
        return f"{type(self).__name__} needs positions in its list of sets, from 0 to {self.count - 1}"

    def width(self, layout: Layout) -> int:
        return 2

    def log_base(self, block: Block) -> Array:
        return jnp.zeros_like(block.weights)

    def _codes(self, block: Block) -> Array:
        return block.x[0].astype(jnp.int32)

    def log_prob(self, params: Array, block: Block) -> Array:
        return self._scores(self._point(params).theta)[self._codes(block)]

    def statistics(self, params: Array, block: Block) -> Array:
        return jax.ops.segment_sum(block.weights, self._codes(block), self.count)

    def e_step(self, params: Array, rows: Rows) -> Summary:
        counts = rows.total(lambda block: self.statistics(params, block))
        summary = Summary(0 * counts.sum(), counts.sum(), counts)
        return summary._replace(log_likelihood=self._fitness(self._point(params).theta, summary))

    def _fitness(self, theta: Array, summary: Summary) -> Array:
        scores = self._scores(theta)
        return summary.statistics @ jnp.where((summary.statistics == 0) & ~jnp.isfinite(scores), 0, scores)

    def landmarks(self, params: Array, block: Block) -> Array:
        return self.posterior(params, block)

    def _outcomes(self, sample: Rows) -> Block | None:
        x = jnp.asarray(self.members).reshape(len(self.owners), self.family.columns).T
        return Block(x, jnp.ones_like(x[0])) if x.size else None

    def posterior(self, params: Array, block: Block) -> Array:
        """The mean of the statistic T within each row's set."""
        point = self._point(params)
        means = jax.jacfwd(self._scores)(point.theta) + point.eta
        return jax.vmap(lambda eta: self.family._move_expectation(eta, point.frame))(means)[self._codes(block)].T

    def named(self, params: Array) -> dict[str, Array]:
        return super().named(params) if self.is_curved else self._unchecked(params).params(self.family)

    def placed(self, named: dict[str, Array], like: Array) -> Array:
        if not self.is_curved:
            named = {
                "coordinates": self.family._natural(**self.family._move_params(named, self._frame(like).inverse()))
            }
        return super().placed(named, like)

    def expected_cells(self, params: Array, block: Block) -> Array:
        return Model.expected_cells(self, params, block)


class Coarsened(_OnSets):
    """A family seen only through which set its outcome fell in. A row's probability is the sum over its set.

    Args:
        family: A `Curved` family, or a whole one.
        sets: Each is a list of outcomes, an `ig.Interval` or an `ig.Integers`. They may overlap. A row of the
            data is a position in this list.
    """

    def _of_listed(self, log_densities: Array) -> Array:
        top = jax.ops.segment_max(jax.lax.stop_gradient(log_densities), self.owners, self.count)
        total = self._sum(jnp.exp(log_densities - top[self.owners]))
        return top + jnp.log(jnp.where(total == 0, 1, total))

    def _of_range(self, theta: Array, support: Support) -> Array:
        return log_partition(self.family, support, theta) - self.family._psi(theta)

    def _chances(self, u: Array) -> Array:
        """The sets' probabilities, and NaN unless they partition the support."""
        chances = jnp.exp(self._scores(self._around(u)._embed(u)))
        return poison(chances, jnp.abs(chances.sum() - 1) < jnp.finfo(u.dtype).eps ** 0.5)

    def _information(self, params: Array) -> Array:
        slopes = jax.jacfwd(lambda u: self._scores(self._around(u)._embed(u)))(params)
        return slopes.T * self._chances(params) @ slopes

    def draw(self, key: Array, params: Array) -> Array:
        chances = self._chances(params)
        return jax.random.choice(key, self.count, p=chances).astype(params.dtype) + 0 * chances[0]


class SetValued(_OnSets):
    """A family fitted to observations that are each spread evenly over a set.

    The fit is the m-projection of the mean statistic, averaged over each set, and a row's `log_prob` is the mean
    log-density on its set. For an outcome that is only known to lie in a set, use `Coarsened`.

    Args:
        family: A `Curved` family, or a whole one.
        sets: Each is a list of outcomes, or a bounded `ig.Interval` or `ig.Integers`. A row of the data is a
            position in this list.
    """

    def __check_init__(self) -> None:
        for places, stack in self.ranges:
            if not stack.is_bounded:
                raise ValueError(f"Set {places[0]} is unbounded, so nothing is spread evenly over it.")

    def _of_listed(self, log_densities: Array) -> Array:
        return self._sum(log_densities) / jnp.maximum(self._sum(jnp.ones_like(log_densities)), 1)

    def _of_range(self, theta: Array, support: Support) -> Array:
        def flat(points: Array) -> tuple[Array, Array]:
            return jnp.zeros_like(points), jax.vmap(self.family._statistic)(points)

        points, log_weights, error = support.rule(flat)
        shares = jax.nn.softmax(log_weights + jnp.zeros_like(points))
        mean = shares @ jax.vmap(lambda x: self.family._log_density(theta, x))(points)
        return poison(mean, error < jnp.finfo(theta.dtype).eps ** 0.4)
