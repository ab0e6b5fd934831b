"""The coefficients of a hierarchical log-linear model, and which of them structural zeros leave identified.

A coefficient is named by a cell: it acts on the cells that agree with it on every axis where it is not at level 0.
It is held once, though several margins may contain it. No design matrix is ever formed.
"""

import math
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
import scipy
from jax import Array

from infogeo.numerics.module import Module

_MOST_WITH_ZEROS = 8192  # coefficients; finding those that zeros leave identified takes their Gram matrix


def _margin_cells(shape: tuple[int, ...], margin: tuple[int, ...]) -> np.ndarray:
    """The margin's entries as flat indices of the table, with the other axes at level 0."""
    levels = np.indices([shape[axis] for axis in margin], sparse=True)
    return sum(level * math.prod(shape[axis + 1 :]) for level, axis in zip(levels, margin, strict=True))  # type: ignore


def _gram(allowed: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """For each pair of coefficients, the number of allowed cells on which both act."""
    acted_on = allowed.astype(np.float64)
    for axis in range(allowed.ndim):
        np.moveaxis(acted_on, axis, 0)[0] = acted_on.sum(axis)
    joint, clash = np.zeros((len(cells),) * 2, np.int32), np.zeros((len(cells),) * 2, bool)
    for size, level in zip(allowed.shape, np.unravel_index(cells, allowed.shape), strict=True):
        level = level.astype(np.int32)
        clash |= (level != level[:, None]) & (level > 0) & (level[:, None] > 0)
        joint = joint * size + np.maximum(level, level[:, None])
    return np.where(clash, 0, acted_on.ravel()[joint])


def _aliasing(allowed: np.ndarray, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """An order of the coefficients after the constant, identified ones first, and the rest in terms of those."""
    if len(cells) > _MOST_WITH_ZEROS:
        raise ValueError(f"With structural zeros a model may have {_MOST_WITH_ZEROS} parameters, not {len(cells)}.")
    gram = _gram(allowed, cells)
    units = np.sqrt(np.maximum(np.diagonal(gram)[1:], 1))
    centred = (gram[1:, 1:] - np.outer(gram[0, 1:], gram[0, 1:]) / gram[0, 0]) / np.outer(units, units)
    root, pivots, rank, _ = scipy.linalg.lapack.dpstrf(centred, tol=1e-10)  # type: ignore
    order = pivots - 1
    shares = scipy.linalg.solve_triangular(root[:rank, :rank], root[:rank, rank:])
    return order, shares * units[order[rank:]] / units[order[:rank], None]


class Interactions(Module):
    """The linear maps between the free coefficients and one table of log-factors for each margin."""

    places: tuple[Any, ...]
    """For each margin's entries, the position of their coefficient: the free ones, the aliased, the constant."""
    owned: tuple[Any, ...]
    """Which of each margin's entries are free coefficients that no earlier margin holds."""
    aliases: Any
    """Shape (free, aliased)."""
    free: int = eqx.field(static=True)

    def __init__(self, shape: tuple[int, ...], margins: tuple[tuple[int, ...], ...], allowed: np.ndarray | None):
        entries = [_margin_cells(shape, margin) for margin in margins]
        listed = np.concatenate([entry.ravel() for entry in entries])
        cells, firsts, numbers = np.unique(listed, return_index=True, return_inverse=True)
        order, self.aliases = np.arange(len(cells) - 1), np.zeros((len(cells) - 1, 0))
        if allowed is not None and len(cells) > 1:
            order, self.aliases = _aliasing(allowed, cells)
        self.free = len(self.aliases)
        places = np.append(len(order), np.argsort(order)).astype(np.int32)[numbers]
        owned = (firsts[numbers] == np.arange(len(listed))) & (places < self.free)

        def by_margin(values: np.ndarray) -> tuple[np.ndarray, ...]:
            parts = np.split(values, np.cumsum([entry.size for entry in entries])[:-1])
            return tuple(part.reshape(entry.shape) for part, entry in zip(parts, entries, strict=True))

        self.places, self.owned = by_margin(places), by_margin(owned)

    def factors(self, coefficients: Array) -> list[Array]:
        """Tables, one for each margin, whose sum is the log-probability up to a constant."""
        padded = jnp.append(coefficients, 0)
        return [
            _add_level_zero(padded[jnp.where(owned, places, self.free)], 1)
            for places, owned in zip(self.places, self.owned, strict=True)
        ]

    def coefficients(self, factors: list[Array]) -> Array:
        """The coefficients of the sum of any such tables."""
        total = jnp.zeros(sum(self.aliases.shape) + 1, factors[0].dtype)
        for places, factor in zip(self.places, factors, strict=True):
            total = total.at[places].add(_add_level_zero(factor, -1))
        return total[: self.free] + self.aliases @ total[self.free : -1]


def _add_level_zero(table: Array, sign: int) -> Array:
    """Along each axis in turn, add `sign` times level 0 to the other levels. The two signs undo each other."""
    for _ in range(table.ndim):
        table = jnp.moveaxis(table.at[1:].add(sign * table[:1]), 0, -1)
    return table
