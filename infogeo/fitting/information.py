"""The observed and the expected information of a fit, in the model's chart with its tangents made flat."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree
from jaxtyping import PyTree

from infogeo.models.family import FamilyModel
from infogeo.models.model import Model
from infogeo.models.rows import Block, Rows
from infogeo.numerics.compiling import briefly_compiled, compiled

_COLUMNS_AT_ONCE = 32
_DRAWS = 256, 1024  # blocks, and rows in each


class FlatChart:
    """A model's chart around a point, with each tangent as one vector."""

    def __init__(self, model: Model, state: PyTree):
        self.model, self.state = model, state
        flat, self.unravel = ravel_pytree(model.difference(state, state))
        self.origin = jnp.zeros_like(flat)

    def point(self, tangent: Array) -> PyTree:
        return self.model.displace(self.state, self.unravel(tangent))

    def tangent(self, point: PyTree) -> Array:
        return ravel_pytree(self.model.difference(self.state, point))[0]

    def matrix(self, product: Callable[[Array], Array]) -> Array:
        """A linear map on tangents, a few columns at a time, which bounds the memory that it takes."""
        size = len(self.origin)
        batch = min(size, _COLUMNS_AT_ONCE)
        # Whole batches, so that no second copy is compiled for the rest.
        units = jnp.eye(math.ceil(size / batch) * batch, size, dtype=self.origin.dtype)
        return jax.lax.map(product, units, batch_size=batch)[:size].T

    def metric(self, point: PyTree) -> Array:
        return self.matrix(lambda tangent: ravel_pytree(self.model.lower(point, self.unravel(tangent)))[0])

    def expand(self, function: Callable[[PyTree], Array]) -> tuple[Array, Array]:
        """The gradient and the Hessian of a function of the params."""
        slope, product = jax.linearize(jax.grad(lambda tangent: function(self.point(tangent))), self.origin)
        return slope, self.matrix(product)


class _OneBlock(Rows):
    """Unlike a pass over packed rows, a pass over these has a reverse-mode derivative."""

    only: Block

    @property
    def blocks(self) -> int:
        return 1

    def block(self, index: Any) -> Block:
        return self.only

    def flat(self) -> Block:
        return self.only

    def total(self, function: Callable[[Block], PyTree]) -> PyTree:
        return function(self.only)


def _log_likelihood(model: Model, block: Block) -> Callable[[PyTree], Array]:
    return lambda params: model.e_step(params, _OneBlock(block)).log_likelihood


@briefly_compiled
def _observed(model: Model, state: PyTree, rows: Rows) -> tuple[Array, Array]:
    chart = FlatChart(model, state)
    score, hessian = rows.total(lambda block: chart.expand(_log_likelihood(model, block)))
    return score, -hessian


@briefly_compiled
def _score(model: Model, state: PyTree, rows: Rows) -> Array:
    chart = FlatChart(model, state)
    return rows.total(
        lambda block: jax.grad(lambda tangent: _log_likelihood(model, block)(chart.point(tangent)))(chart.origin)
    )


@briefly_compiled
def _declared(model: Any, state: PyTree, rows: Rows) -> Array:
    return model.expected_information(state, rows)


@briefly_compiled
def _complete_weight(model: Model, rows: Rows) -> Array:
    """The weight of the rows, which must be a plain sample: complete, unlabelled and without covariates."""
    first = rows.block(0)
    has_gaps = any(getattr(part, "gaps", 0) for part in (model, *model.pilots[: len(model.pilots) == 1]))
    if has_gaps or first.labels is not None or first.covariates is not None:
        raise ValueError(
            "With missing cells, labels or covariates, the expected information of this model is not known. "
            'Use information="observed".'
        )
    return rows.total(lambda block: block.weights @ jnp.where(jnp.isnan(block.x).any(0), jnp.nan, 1))


@briefly_compiled
def _metric(model: Model, state: PyTree, weight: Array) -> Array:
    return weight * FlatChart(model, state).metric(state)


@compiled
def _simulated(model: Model, state: PyTree, weight: Array) -> Array:
    """The mean square of the score, over draws from the fit with a fixed seed."""
    chart, (blocks, rows) = FlatChart(model, state), _DRAWS

    def add(total: Array, key: Array) -> tuple[Array, None]:
        draws = model.draws(key, state, rows)
        block = Block(draws.reshape(rows, -1).T.astype(total.dtype), jnp.ones(rows, total.dtype))
        scores = chart.matrix(jax.linearize(lambda t: model.log_prob(chart.point(t), block), chart.origin)[1])
        return total + scores.T @ scores, None

    zeros = jnp.zeros(2 * chart.origin.shape, chart.origin.dtype)
    return weight / (blocks * rows) * jax.lax.scan(add, zeros, jax.random.split(jax.random.key(0), blocks))[0]


def score_and_information(model: Model, state: PyTree, total: Callable[..., Any], kind: str) -> tuple[Array, Array]:
    """The log-likelihood's gradient, and the information of this kind. `total` is a `Source.total`."""
    if kind == "observed":
        return total(_observed, model, state)
    if hasattr(model, "expected_information"):
        information = total(_declared, model, state)
    else:
        weight = total(_complete_weight, model)
        information = (_metric if isinstance(model, FamilyModel) else _simulated)(model, state, weight)
    return total(_score, model, state), information
