"""Hierarchical log-linear models of contingency tables, fitted by iterative proportional scaling."""

import itertools
import math
import numbers
from collections.abc import Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from infogeo.families.counts import positive_count
from infogeo.families.discrete import Categorical
from infogeo.geometry.pointwise import poison
from infogeo.models.facets import Tally, on_boundary
from infogeo.models.interactions import Interactions
from infogeo.models.model import Layout, Model, Step, Summary
from infogeo.models.rows import Block, Rows
from infogeo.numerics.status import Status
from infogeo.priors.prior import Prior, penalty

_MOST_CELLS = 2**25
_PLACING_SWEEPS = 30

Margin = tuple[int, ...]


class LogLinearParams(NamedTuple):
    coefficients: Array
    log_normalizer: Array


class _Reference(NamedTuple):
    """A δ = 0 prior, with its reference conditioned on the cells that can occur."""

    margins: list[Array]
    entropy: Array
    strength: Array
    alpha: Any


def _read_margins(margins: Any, axes: int) -> tuple[Margin, ...]:
    """The margins that no other contains, each with its axes in order."""
    try:
        sets = [frozenset([margin] if isinstance(margin, numbers.Integral) else margin) for margin in margins]
    except TypeError:
        sets = []
    if not any(sets) or not all(margin <= set(range(axes)) for margin in sets):
        raise ValueError(
            f"margins must list groups of axes from 0 to {axes - 1}, as in [(0, 1), 2], not {margins!r}."
        )
    largest = [margin for margin in dict.fromkeys(sets) if not any(margin < other for other in sets)]
    return tuple(tuple(sorted(map(int, margin))) for margin in largest)  # type: ignore


def _read_zeros(zeros: Any, shape: tuple[int, ...]) -> np.ndarray | None:
    """Which cells are allowed, or None if all are."""
    zeros = np.asarray(False if zeros is None else zeros)
    if zeros.any() and (zeros.shape != shape or zeros.dtype != bool or zeros.all()):
        raise ValueError(
            f"structural_zeros must be a boolean array of shape {shape} that leaves some cell allowed."
        )
    return ~zeros if zeros.any() else None


class LogLinear(Model):
    """The table of greatest entropy that has the data's margins. A row holds a cell's level on each axis.

    `params` has `probability`, with the table's shape. A prior is a δ = 0 `Prior` on the `Categorical` family
    of all the cells, in C order. `ig.fit_table` takes a table of counts instead of rows, and tests the fit.

    Args:
        shape: The number of levels on each axis. The table may have 2²⁵ cells.
        margins: The groups of axes whose joint counts are matched, such as `[(0, 1), (1, 2)]`.
        structural_zeros: A boolean array of that shape, true for the cells that cannot occur.
    """

    shape: tuple[int, ...] = eqx.field(static=True)
    margins: tuple[Margin, ...] = eqx.field(static=True)
    allowed: Any
    interactions: Interactions
    lacks_maximum: Any
    """Whether the data's empty cells put the likelihood's maximum on the boundary."""

    def __init__(self, shape: Sequence[int], margins: Any, structural_zeros: Any = None):
        self.shape = tuple(positive_count(levels, "The number of levels") for levels in shape)
        if math.prod(self.shape) > _MOST_CELLS:
            raise ValueError(f"A table may have {_MOST_CELLS} cells, but this one has {math.prod(self.shape)}.")
        self.margins, self.allowed = (
            _read_margins(margins, len(self.shape)),
            _read_zeros(structural_zeros, self.shape),
        )
        self.interactions = Interactions(self.shape, self.margins, self.allowed)
        self.lacks_maximum = np.zeros((), bool)
        if not self.interactions.free:
            raise ValueError("These margins leave no parameter to fit.")

    @property
    def degrees_of_freedom(self) -> int:
        """The cells that can occur, less 1, less the parameters that those cells identify."""
        cells = math.prod(self.shape) if self.allowed is None else int(np.sum(self.allowed))
        return cells - 1 - self.interactions.free

    # Tables

    def _spread(self, factor: Array, margin: Margin) -> Array:
        return jnp.expand_dims(factor, [axis for axis in range(len(self.shape)) if axis not in margin])

    def _margin(self, table: Array, margin: Margin) -> Array:
        # Neighbouring axes are merged and summed one run at a time, which XLA does far faster than all at once.
        runs = [
            (kept, math.prod(self.shape[axis] for axis in run))
            for kept, run in itertools.groupby(range(len(self.shape)), margin.__contains__)
        ]
        table = table.reshape([size for _, size in runs])
        for axis, (kept, _) in enumerate(runs):
            table = table if kept else table.sum(axis, keepdims=True)
        return table.reshape([self.shape[axis] for axis in margin])

    def _logits(self, coefficients: Array) -> Array:
        parts = map(self._spread, self.interactions.factors(coefficients), self.margins)
        return sum(parts, jnp.zeros(self.shape, coefficients.dtype))

    def _masked(self, logits: Array) -> Array:
        return logits if self.allowed is None else jnp.where(self.allowed, logits, -jnp.inf)

    def _at(self, coefficients: Array) -> LogLinearParams:
        return LogLinearParams(coefficients, jax.nn.logsumexp(self._masked(self._logits(coefficients))))

    def _log_table(self, params: LogLinearParams) -> Array:
        return self._masked(self._logits(params.coefficients) - params.log_normalizer)

    def _table(self, params: LogLinearParams) -> Array:
        return jnp.exp(self._log_table(params))

    def _margins_of(self, table: Array) -> list[Array]:
        return [self._margin(table, margin) for margin in self.margins]

    # The data

    def adapted(self, layout: Layout) -> Model:
        if (layout.shape or (1,)) != (len(self.shape),) or layout.covariates is not None or layout.offset:
            raise ValueError(
                f"LogLinear expects only rows of {len(self.shape)} levels, but a row has shape {layout.shape}. "
                "For a table of counts, use ig.fit_table."
            )
        return super().adapted(layout)

    def _levels(self, block: Block, margin: Sequence[int]) -> tuple[Array, ...]:
        return tuple(block.x[axis].astype(jnp.int32) for axis in margin)

    def readable(self, block: Block) -> Array:
        valid = (block.x >= 0) & (block.x < np.array(self.shape)[:, None]) & (block.x % 1 == 0)
        if self.allowed is None:
            return valid
        return valid & (jnp.asarray(self.allowed)[self._levels(block, range(len(self.shape)))] | ~valid.all(0))

    def needs(self, column: int) -> str:
        return f"LogLinear needs levels from 0 to {self.shape[column] - 1}, in a cell that is no structural zero"

    # The two steps

    def log_prob(self, params: LogLinearParams, block: Block) -> Array:
        pairs = zip(self.interactions.factors(params.coefficients), self.margins, strict=True)
        return sum((factor[self._levels(block, margin)] for factor, margin in pairs), -params.log_normalizer)

    def statistics(self, params: LogLinearParams, block: Block) -> list[Array]:
        return [
            jnp.zeros(places.shape, block.weights.dtype).at[self._levels(block, margin)].add(block.weights)
            for places, margin in zip(self.interactions.places, self.margins, strict=True)
        ]

    def _sweep(self, table: Array, targets: list[Array]) -> Array:
        """The change of coefficients that scales the table to each margin in turn, forwards and then backwards.

        The way back makes the step symmetric in the Fisher metric, which extrapolation relies on.
        """
        floor, count = jnp.finfo(table.dtype).eps ** 2, len(self.margins)
        factors = [jnp.zeros_like(target) for target in targets]
        for index in (*range(count), *reversed(range(count - 1))):
            current, target = self._margin(table, self.margins[index]), targets[index]
            # An empty margin stops at a mass too small to move any sum, so that the coefficients stay finite.
            held = (target > 0) | (current > 2 * floor)
            held &= current > 0
            ratio = jnp.where(held, jnp.where(target > 0, target, floor), 1) / jnp.where(held, current, 1)
            table *= self._spread(ratio, self.margins[index])
            factors[index] += jnp.log(ratio)
        return self.interactions.coefficients(factors)

    def update(self, params: LogLinearParams, summary: Summary, prior: Any) -> Step:
        counts, added = summary.statistics, 0
        if prior is not None:
            added = jax.grad(penalty)(self._divergence(params, prior), prior.strength, prior.alpha)
            counts = [count + added * margin for count, margin in zip(counts, prior.margins, strict=True)]
        total, table = counts[0].sum(), self._table(params)
        targets = [count / jnp.where(total > 0, total, 1) for count in counts]
        change = jnp.where(total > 0, self._sweep(table, targets), 0)
        pairs = zip(targets, self._margins_of(table), strict=True)
        empty = jnp.stack([((target == 0) & (current > 0)).any() for target, current in pairs]).any()
        status = jnp.where(empty | (self.lacks_maximum & (added == 0)), Status.BOUNDARY, Status.CONVERGED)
        return Step(self._at(params.coefficients + change), status)

    # Starts

    @property
    def pilots(self) -> tuple[Model, ...]:
        return (Tally(self.shape),)

    def with_pilots(self, fits: tuple[Array, ...], sample: Rows) -> Model:
        return eqx.tree_at(
            lambda model: model.lacks_maximum, self, on_boundary(self.margins, fits[0], self.allowed)
        )

    def initial(self, sample: Rows, key: Array, attempt: Array) -> LogLinearParams:
        return self._at(jnp.zeros(self.interactions.free, sample.block(0).weights.dtype))

    # Priors

    def bind(self, prior: Any, like: LogLinearParams) -> _Reference:
        cells = math.prod(self.shape)
        if not (isinstance(prior, Prior) and isinstance(prior.family, Categorical) and prior.dim == cells - 1):
            raise ValueError(f"The prior of this table must be an ig.Prior on Categorical({cells}).")
        if prior.fixed_delta != 0 or not isinstance(prior.reference, Array) or prior.reference.ndim > 1:
            raise ValueError("The prior of a table must have one reference, and delta = 0.")
        logs = self._masked(prior.family._log_probabilities(prior.reference).reshape(self.shape))
        shares = jax.nn.softmax(logs, None)
        return _Reference(
            self._margins_of(shares), jax.scipy.special.entr(shares).sum(), prior.strength, prior.alpha
        )

    def _divergence(self, params: LogLinearParams, prior: _Reference) -> Array:
        fit = sum(map(jnp.vdot, self.interactions.factors(params.coefficients), prior.margins))
        return params.log_normalizer - fit - prior.entropy

    def penalty(self, params: LogLinearParams, summary: Summary, prior: _Reference) -> Array:
        return penalty(self._divergence(params, prior), prior.strength, prior.alpha)

    # The chart: the free coefficients

    def difference(self, base: LogLinearParams, params: LogLinearParams) -> Array:
        return params.coefficients - base.coefficients

    def displace(self, base: LogLinearParams, tangent: Array) -> LogLinearParams:
        return self._at(base.coefficients + tangent)

    def _covariance_product(self, table: Array, tangent: Array) -> Array:
        moves = self._logits(tangent)
        margins = self._margins_of(table * (moves - jnp.sum(table * moves)))
        return jax.vjp(self.interactions.factors, tangent)[1](margins)[0]

    def lower(self, base: LogLinearParams, tangent: Array) -> Array:
        # One tangent at a time, since each takes a whole table of memory.
        return jax.custom_batching.sequential_vmap(LogLinear._covariance_product)(self, self._table(base), tangent)

    def rounding(self, params: LogLinearParams) -> Array:
        size = jnp.abs(params.coefficients).max() + jnp.abs(params.log_normalizer) + 4 * len(self.margins)
        return jnp.finfo(size.dtype).eps * size

    # Results

    def expected_information(self, params: LogLinearParams, rows: Rows) -> Array:
        """The Fisher information in the coefficients, summed over the rows."""
        basis = jnp.eye(self.interactions.free, dtype=params.coefficients.dtype)
        return rows.total(lambda block: block.weights.sum()) * jax.vmap(lambda v: self.lower(params, v))(basis)

    def named(self, params: LogLinearParams) -> dict[str, Array]:
        return {"probability": self._table(params)}

    def placed(self, named: dict[str, Array], like: LogLinearParams) -> LogLinearParams:
        """Close to the member with this table's margins."""
        table = named["probability"] * (1 if self.allowed is None else self.allowed)
        targets = self._margins_of(table / table.sum())

        def improve(_: Array, params: LogLinearParams) -> LogLinearParams:
            return self.displace(params, self._sweep(self._table(params), targets))

        return poison(jax.lax.fori_loop(0, _PLACING_SWEEPS, improve, like), (table.min() >= 0) & (table.sum() > 0))

    def describe(self, status: Status, params: LogLinearParams) -> str | None:
        if status != Status.BOUNDARY:
            return None
        return (
            "The maximum is on the boundary: empty cells force some fitted counts to 0, and the degrees of freedom "
            "do not allow for that. Declare those cells structural zeros, or give a prior."
        )

    def draw(self, key: Array, params: LogLinearParams) -> Array:
        cell = jax.random.choice(key, math.prod(self.shape), p=self._table(params).ravel())
        return jnp.stack(jnp.unravel_index(cell, self.shape)).astype(params.coefficients.dtype)
