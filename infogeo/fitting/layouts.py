"""How each kind of device is fed, and rows that are read where they already lie."""

import dataclasses
import functools
import os
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import PartitionSpec
from jaxtyping import PyTree

from infogeo.fitting.table import Table
from infogeo.models.rows import Block, Rows


class Device(NamedTuple):
    """How to feed a kind of device."""

    block_bytes: int
    """The working set of one block: a share of the cache on a CPU, and enough to fill every core on a GPU."""
    block_rows: tuple[int, int]
    piece_bytes: int
    """The most data that one call of a compiled pass takes."""
    workers: int
    """Host threads that run passes side by side. XLA runs a loop over small blocks on a single core."""
    compiled_steps: bool
    """Whether data that fit are kept in one piece, so that steps need no return to the host."""

    def rows_per_block(self, width: int, dtype: Any) -> int:
        fitting = self.block_bytes // (width * np.dtype(dtype).itemsize)
        least, most = self.block_rows
        return int(np.clip(2 ** int(np.log2(max(fitting, 1))), least if fitting > 1 else 32, most))


@functools.cache
def default_device() -> Device:
    if jax.default_backend() != "cpu":
        return Device(2**28, (1024, 2**19), 2**31, 2, True)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return Device(2**18, (128, 2048), 2**23, cores, False)


class SlicedRows(Rows):
    """JAX arrays, traced or on devices, read in place. Sharded by rows, each device sums its own."""

    table: Table
    dtype: np.dtype = eqx.field(static=True)
    block_rows: int = eqx.field(static=True)
    mesh: Any = eqx.field(static=True, default=None)
    axis: Any = eqx.field(static=True, default=None)
    filler: Table | None = None
    """A row that stands in for those of weight 0."""

    @property
    def blocks(self) -> int:
        return -(-self.table.rows // self.block_rows)

    def _as_block(self, table: Table, counts: Any) -> Block:
        block = Block(*table.map(lambda field: field.reshape(table.rows, -1).T.astype(self.dtype)))
        labels = None if block.labels is None else block.labels[0]
        if block.weights is None:
            return block._replace(weights=jnp.ones(table.rows, self.dtype) * counts, labels=labels)
        # A row of weight 0 may hold anything, and 0 · log 0 is NaN, so one that counts stands in for it.
        weights = block.weights[0]
        if self.filler is not None:
            stand_in = Block(*self.filler.map(lambda field: field.reshape(-1, 1).astype(self.dtype)))
            block = jax.tree.map(lambda own, other: jnp.where(weights == 0, other, own), block, stand_in)
            labels = None if labels is None else block.labels[0]
        return block._replace(weights=weights * counts, labels=labels)

    def block(self, index: Any) -> Block:
        # The last block overlaps the one before, and the overlap gets weight 0.
        size = min(self.block_rows, self.table.rows)
        start = jnp.minimum(index * size, self.table.rows - size)
        table = self.table.map(lambda field: jax.lax.dynamic_slice_in_dim(field, start, size))
        return self._as_block(table, start + jnp.arange(size) >= index * size)

    def flat(self) -> Block:
        return self._as_block(self.table, True)

    def by_row(self, function: Callable[[Block], PyTree]) -> PyTree:
        """`function(self.flat())`, a block at a time, for results with the rows first."""
        if self.blocks == 1:
            return function(self.flat())
        parts = jax.lax.map(lambda index: function(self.block(index)), jnp.arange(self.blocks, dtype=jnp.int32))
        overlap = self.blocks * self.block_rows - self.table.rows
        return jax.tree.map(
            lambda part: jnp.concatenate([jax.lax.collapse(part[:-1], 0, 2), part[-1, overlap:]]), parts
        )

    def labelled(self, labels: Array) -> Rows:
        filler = self.filler and self.filler._replace(labels=labels[0])
        return dataclasses.replace(self, table=self.table._replace(labels=labels), filler=filler)

    def heaviest_row(self) -> Table:
        is_heaviest = jnp.arange(self.table.rows) == jnp.argmax(self.table.weights.reshape(-1))

        def pick(field: Array) -> Array:  # as a sum, which needs no gather across devices
            return jnp.where(is_heaviest[:, None], field.reshape(len(field), -1), 0).sum(0, dtype=self.dtype)

        return jax.lax.stop_gradient(self.table.map(pick))

    def total(self, function: Callable[[Block], PyTree]) -> PyTree:
        if self.axis is None:
            return super().total(function)

        def on_shard(table: Table) -> PyTree:
            return jax.lax.psum(dataclasses.replace(self, table=table, axis=None).total(function), self.axis)

        sharded, whole = PartitionSpec(self.axis), PartitionSpec()
        return jax.shard_map(on_shard, mesh=self.mesh, in_specs=sharded, out_specs=whole, check_vma=False)(
            self.table
        )
