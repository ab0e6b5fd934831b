"""Rows as a model sees them: one block at a time, in a pass that stores nothing per row."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import PyTree

from infogeo.numerics.module import Internal


class Block(NamedTuple):
    """Some rows, along the last axis of every array. Padding repeats a real row, with weight 0."""

    x: Array
    """Shape (columns, rows). NaN marks a missing cell."""
    weights: Array
    covariates: Any = None
    """Shape (covariates, rows), if the fit was given any."""
    offset: Any = None
    labels: Any = None
    """Known components, as floats; negative where unknown."""


class Rows(Internal):
    """Rows on a device."""

    @property
    def blocks(self) -> Any:
        """How many blocks there are: an array, unless the pass must have a reverse-mode derivative."""
        raise NotImplementedError

    def block(self, index: Any) -> Block:
        raise NotImplementedError

    def flat(self) -> Block:
        """All the rows as one block. Only the small sample that starts are drawn from should be asked."""
        raise NotImplementedError

    def labelled(self, labels: Array) -> "Rows":
        """The same rows with other labels, one for each row of `flat()`."""
        raise NotImplementedError

    def total(self, function: Callable[[Block], PyTree]) -> PyTree:
        """The sum over blocks of `function(block)`."""
        # Traced once; under `grad`, each block is recomputed rather than stored.
        on_block = jax.jit(jax.checkpoint(function) if isinstance(self.blocks, int) else function, inline=True)
        shapes = jax.eval_shape(on_block, self.block(0))
        zeros = jax.tree.map(lambda shape: jnp.zeros(shape.shape, shape.dtype), shapes)
        if all(leaf.dtype != jnp.float32 for leaf in jax.tree.leaves(shapes)):
            return jax.lax.fori_loop(
                0,
                self.blocks,
                lambda index, total: jax.tree.map(jnp.add, total, on_block(self.block(index))),
                zeros,
            )

        def add_compensated(index: Array, carry: tuple[PyTree, PyTree]) -> tuple[PyTree, PyTree]:
            # Kahan's sum: plain float32 would lose digits over 10⁵ blocks.
            total, lost = carry
            term = jax.tree.map(jnp.add, on_block(self.block(index)), lost)
            new = jax.tree.map(jnp.add, total, term)
            return new, jax.tree.map(lambda term, new, old: term - (new - old), term, new, total)

        return jax.lax.fori_loop(0, self.blocks, add_compensated, (zeros, zeros))[0]


def weighted_spread(values: Array, weights: Array) -> tuple[Array, Array]:
    """The mean and standard deviation of each line of `values`, skipping NaN; 1 where there is no spread."""
    shares = jnp.where(jnp.isnan(values), 0, weights)
    shares /= jnp.maximum(shares.sum(-1, keepdims=True), jnp.finfo(values.dtype).tiny)
    values = jnp.where(shares > 0, values, 0)
    # From one of the values, so that a constant line has exactly no spread.
    anchor = jax.lax.stop_gradient(jnp.take_along_axis(values, shares.argmax(-1)[:, None], -1))
    mean = anchor[:, 0] + jnp.sum(shares * (values - anchor), -1)
    gaps = jnp.where(shares > 0, values - mean[:, None], 0)
    # In units of the mean deviation, so that the squares neither overflow nor underflow.
    unit = jax.lax.stop_gradient(jnp.sum(shares * jnp.abs(gaps), -1))
    varies = unit > 0
    unit = jnp.where(varies, unit, 1)
    square = jnp.sum(shares * (gaps / unit[:, None]) ** 2, -1)
    return mean, unit * jnp.sqrt(jnp.where(varies, square, 1))


def sorted_draws(values: Array, weights: Array, count: int = 512) -> Array:
    """Each line of `values` at `count` rows evenly spaced in weight, in increasing order, with NaN last."""
    cumulative = jnp.cumsum(weights)
    places = (jnp.arange(count, dtype=weights.dtype) + 0.5) / count * cumulative[-1]
    return jnp.sort(jax.lax.stop_gradient(values)[:, jnp.searchsorted(cumulative, places)], axis=-1)


def resolution(sample: Block, otherwise: Array) -> Array:
    """The least gap between a column's values, read from its two rows so that it has their derivatives."""
    draws = sorted_draws(sample.x, sample.weights)
    gaps = jnp.diff(draws)
    least = jnp.argmin(jnp.where(gaps > 0, gaps, jnp.inf), -1)
    ends = jnp.take_along_axis(draws, least[:, None] + jnp.arange(2), -1)
    rows = jnp.argmax((sample.x[:, None] == ends[..., None]) & (sample.weights > 0), -1)
    return jnp.where((gaps > 0).any(-1), jnp.diff(jnp.take_along_axis(sample.x, rows, -1))[:, 0], otherwise)


def repeats(sample: Block) -> Array:
    """The weight that a row and its copies have together, averaged by weight."""
    x = jax.lax.stop_gradient(sample.x)
    bits = jax.lax.bitcast_convert_type(jnp.where(jnp.isnan(x), jnp.inf, jnp.where(x == 0, 0, x)), jnp.uint32)
    words = jnp.moveaxis(bits, 1, -1).reshape(-1, x.shape[1])
    # A hash of each row, so that one sort brings its copies together.
    words = words * np.uint32(0x9E3779B1) + np.arange(len(words), dtype=np.uint32)[:, None]
    for _ in range(2):
        words = (words ^ (words >> 15)) * np.uint32(0x2C1B3C6D)
    keys, weights = jax.lax.sort_key_val(words.sum(0, dtype=jnp.uint32), sample.weights)
    groups = jnp.cumsum(jnp.append(False, keys[1:] != keys[:-1]), dtype=jnp.int32)
    totals = jnp.zeros_like(weights).at[groups].add(weights, indices_are_sorted=True)
    return totals @ (totals / weights.sum())
