"""Whether a table's empty cells put a log-linear model's maximum on the boundary.

They do if some direction of the model leaves every occupied cell alone, lowers an empty one and raises none. That
depends only on which cells are occupied, so it is decided exactly, and not from how small the fitted counts get.
"""

import functools
import math

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax import Array

from infogeo.models.model import Model, Step, Summary
from infogeo.models.rows import Block, Rows

_FIRST_CELLS = 2**15  # so many occupied cells nearly always fix as much as all of them do

Margins = tuple[tuple[int, ...], ...]


class Tally(Model):
    """A log-linear model's pilot. Its fit is the table of counts."""

    shape: tuple[int, ...] = eqx.field(static=True)

    @property
    def rough_steps(self) -> int:
        return 1

    def _counts(self, block: Block) -> Array:
        cells = tuple(block.x.astype(jnp.int32))
        return jnp.zeros(self.shape, block.weights.dtype).at[cells].add(jax.lax.stop_gradient(block.weights))

    def pilot_fit(self, sample: Rows, key: Array) -> Step:
        return Step(self._counts(sample.flat()), jnp.int32(0))

    def summarise(self, params: Array, block: Block) -> Summary:
        return Summary(0 * block.weights.sum(), block.weights.sum(), self._counts(block))

    def update(self, params: Array, summary: Summary, prior: None) -> Array:
        return summary.statistics


def _design(cells: np.ndarray, shape: tuple[int, ...], margins: Margins) -> "scipy.sparse.csr_array":
    """For each of these flat cells, a 1 at its entry in every margin."""
    levels, parts = np.unravel_index(cells, shape), []
    for margin in margins:
        sizes = [shape[axis] for axis in margin]
        entries = np.ravel_multi_index([levels[axis] for axis in margin], sizes)
        parts.append(scipy.sparse.eye_array(math.prod(sizes), format="csr")[entries])
    return scipy.sparse.hstack(parts, format="csr")


def _moved(design: "scipy.sparse.csr_array", shape: tuple[int, ...], margins: Margins) -> np.ndarray:
    """Which cells move along a generic direction that leaves those of the design alone."""
    probe = np.random.default_rng(0).normal(size=design.shape[1])
    direction = probe - scipy.sparse.linalg.lsqr(design, design @ probe, atol=1e-13, btol=1e-13)[0]
    moves = np.zeros(shape)
    for margin in margins:
        sizes = [size if axis in margin else 1 for axis, size in enumerate(shape)]
        factor, direction = np.split(direction, [math.prod(sizes)])
        moves += factor.reshape(sizes)
    return np.abs(moves) > 1e-7


def _on_boundary(margins: Margins, occupied: np.ndarray, allowed: np.ndarray) -> np.bool_:
    occupied, allowed = np.asarray(occupied), np.asarray(allowed)
    shape, empty = occupied.shape, allowed & ~occupied
    if not empty.any():
        return np.False_
    for margin in margins:
        others = tuple(set(range(len(shape))) - set(margin))
        if (empty.any(others) & ~occupied.any(others)).any():
            return np.True_
    cells = np.random.default_rng(0).permutation(np.flatnonzero(occupied))[:_FIRST_CELLS]
    moved = _moved(_design(cells, shape, margins), shape, margins)
    if (moved & occupied).any():
        cells = np.union1d(cells, np.flatnonzero(moved & occupied))
        moved = _moved(_design(cells, shape, margins), shape, margins)
    if not (moved & empty).any():
        return np.False_
    loose = _design(np.flatnonzero(moved & empty), shape, margins)
    limits = (_design(cells, shape, margins), 0, 0), (loose, -1, 0)
    # Any such direction can be stretched until it lowers a cell by 1.
    return np.bool_(scipy.optimize.milp(loose.sum(0), constraints=limits, bounds=(-np.inf, np.inf)).fun < -0.5)


def on_boundary(margins: Margins, counts: Array, allowed: Array | None) -> Array:
    """Decided on the host by linear programming, whatever the counts' dtype."""
    decide, result = functools.partial(_on_boundary, margins), jax.ShapeDtypeStruct((), bool)
    cells = counts > 0, jnp.asarray(True if allowed is None else allowed)
    return jax.pure_callback(decide, result, *cells, vmap_method="sequential")
