"""Rows from the host, in buffers of a fixed size, so that a new row count does not recompile."""

import dataclasses
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from infogeo.fitting.table import Table
from infogeo.models.rows import Block, Rows

_ALIGNMENT = 64  # XLA's CPU runtime adopts a buffer aligned like this instead of copying it


class PackedRows(Rows):
    """Room for `capacity` blocks. The pass stops after the last row, so the rest costs nothing."""

    buffers: Table
    """Each field's rows, one after another, in a flat array."""
    starts: Table
    """Where in its buffer each field's first row is."""
    count: Any
    block_rows: int = eqx.field(static=True)
    capacity: int = eqx.field(static=True)

    @property
    def blocks(self) -> Any:
        return (self.count + self.block_rows - 1) // self.block_rows

    def _span(self, first: Any, size: int) -> Block:
        def read(buffer: Array, start: Array) -> Array:
            width = (len(buffer) - _ALIGNMENT) // (self.capacity * self.block_rows)
            return jax.lax.dynamic_slice(buffer, (start + first * width,), (size * width,)).reshape(size, width).T

        block = Block(*jax.tree.map(read, self.buffers, self.starts))
        weights = jnp.ones(size, block.x.dtype) if block.weights is None else block.weights[0]
        weights = jnp.where(first + jnp.arange(size, dtype=jnp.int32) < self.count, weights, 0)
        return block._replace(weights=weights, labels=None if block.labels is None else block.labels[0])

    def block(self, index: Any) -> Block:
        return self._span(index * self.block_rows, self.block_rows)

    def flat(self) -> Block:
        return self._span(0, self.capacity * self.block_rows)

    def labelled(self, labels: Array) -> Rows:
        buffers = self.buffers._replace(labels=jnp.pad(labels, (0, _ALIGNMENT)))
        return dataclasses.replace(self, buffers=buffers, starts=self.starts._replace(labels=np.int32(0)))


def _window(field: np.ndarray, length: int) -> tuple[np.ndarray, int] | None:
    """An aligned stretch of `length` numbers around `field` within the array that it is a view of, if one fits."""
    owner = field
    while isinstance(owner.base, np.ndarray):
        owner = owner.base
    if not (
        field.flags.c_contiguous and field.flags.aligned and owner.flags.c_contiguous and owner.dtype == field.dtype
    ):
        return None
    origin, here, size = owner.ctypes.data, field.ctypes.data, field.itemsize
    start = min(here, origin + owner.nbytes - length * size) // _ALIGNMENT * _ALIGNMENT
    if start < origin or start + length * size < here + field.nbytes:
        return None
    return np.asarray(owner).reshape(-1)[(start - origin) // size :][:length], (here - start) // size


def _aligned(length: int, dtype: np.dtype) -> np.ndarray:
    raw = np.empty(length + _ALIGNMENT, dtype)
    return raw[-raw.ctypes.data % _ALIGNMENT // dtype.itemsize :][:length]


def pack(table: Table, dtype: np.dtype, block_rows: int, capacity: int, pad_all: bool = False) -> PackedRows:
    """Rows of NumPy arrays, uncopied where they can be. With `pad_all`, the spare blocks are padded too."""
    dropped = np.zeros(0, int) if table.weights is None else np.flatnonzero(table.weights == 0)
    # Padding and rows of weight 0 repeat a row that counts, since 0 · log 0 or 0 · ∞ would be NaN.
    filler = int(np.argmax(table.weights != 0)) if len(dropped) else 0
    padded = capacity * block_rows if pad_all else -(-table.rows // block_rows) * block_rows

    def place(field: np.ndarray, is_weight: bool) -> tuple[np.ndarray, int]:
        field = field.reshape(table.rows, -1)
        length = capacity * block_rows * field.shape[1] + _ALIGNMENT
        if (
            field.dtype == dtype
            and padded == table.rows
            and not len(dropped)
            and (window := _window(field, length))
        ):
            return window
        buffer = _aligned(length, dtype)
        by_row = buffer[: padded * field.shape[1]].reshape(padded, -1)
        by_row[: table.rows], by_row[table.rows :] = field, field[filler]
        by_row[dropped] = 0 if is_weight else field[filler]
        return buffer, 0

    placed = {name: place(field, name == "weights") for name, field in table._asdict().items() if field is not None}
    buffers = Table(**{name: jax.device_put(buffer, may_alias=True) for name, (buffer, _) in placed.items()})
    starts = Table(**{name: np.int32(start) for name, (_, start) in placed.items()})
    return PackedRows(
        buffers, starts, np.int32(0 if len(dropped) == table.rows else table.rows), block_rows, capacity
    )
