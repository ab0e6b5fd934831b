"""Where the rows are, and one way to sum over them wherever that is."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import PyTree

from infogeo.fitting.layouts import SlicedRows, default_device
from infogeo.fitting.packing import pack
from infogeo.fitting.table import Table, as_table, is_chunked, rereadable
from infogeo.fitting.threads import in_threads, side_by_side
from infogeo.models.model import Layout, Model
from infogeo.models.rows import Rows
from infogeo.numerics.compiling import compiled
from infogeo.numerics.precision import Precision

SMALL_ROWS = 640  # up to here, programs are compiled for speed of compiling
_SINGLE_WEIGHTS = 1e-15, 1e15  # where float32 can still sum their squares
_THREAD_WORK = 2**19  # rows × width below which another thread is not worth waking
_HOST_WORK = 2**22  # rows × width that take as long as the return to the host which threads need at each step


@dataclasses.dataclass(eq=False)
class Source:
    layout: Layout
    precision: Precision

    @property
    def is_small(self) -> bool:
        """Whether a step is sure to be quick."""
        return False

    @property
    def resident(self) -> Rows | None:
        """All the rows, if one compiled program can take them, so that many steps can run in it."""
        return None

    def total(self, function: Callable[..., PyTree], *arguments: Any) -> PyTree:
        """The sum over all rows of the compiled `function(*arguments, rows)`."""
        raise NotImplementedError

    def companion(self, sample: Table, rows: Rows) -> "DeviceSource":
        """The source of a sample, which `rows` holds. Where it can, it shares this source's programs."""
        return DeviceSource(self.layout, self.precision, rows)

    def tables(self) -> Iterator[tuple[int, Table]]:
        """The rows that this process holds, in parts, each with the index of its first row."""
        raise NotImplementedError


@dataclasses.dataclass(eq=False)
class DeviceSource(Source):
    """Rows that are traced, or already on accelerators or on several devices."""

    rows: Rows
    by_steps: bool = False
    """Whether each step returns to the host."""

    @property
    def is_small(self) -> bool:
        return not isinstance(self.rows, SlicedRows)

    @property
    def resident(self) -> Rows | None:
        return None if self.by_steps else self.rows

    def total(self, function: Callable[..., PyTree], *arguments: Any) -> PyTree:
        return function(*arguments, self.rows)

    def tables(self) -> Iterator[tuple[int, Table]]:
        assert isinstance(self.rows, SlicedRows)
        table = self.rows.table
        for place, shard in enumerate(table.x.addressable_shards):
            if shard.replica_id == 0:
                yield (
                    shard.index[0].start or 0,
                    table.map(lambda field, at=place: field.addressable_shards[at].data),
                )


@dataclasses.dataclass(eq=False)
class HostSource(Source):
    """Rows on the host, or behind it, fed to the device in pieces of one fixed shape."""

    chunks: Callable[[], Iterator[Table]]
    in_memory: bool
    width: int
    first: Table
    """The first chunk, or its first row if it is not in memory."""
    rows: int | None = None
    """How many the first pass found."""

    def tables(self) -> Iterator[tuple[int, Table]]:
        start = 0
        for chunk in self.chunks():
            for first, last in self._cuts(chunk):
                yield start + first, chunk.read(first, last)
            start += chunk.rows
        if self.rows not in (None, start) or not start:
            raise ValueError(
                f"The source must give the same rows on every pass, but gave {self.rows} and then {start}."
            )
        self.rows = start

    @functools.cached_property
    def _piece_shape(self) -> tuple[int, int]:
        """The rows in a block, and the blocks in a piece."""
        device, first, dtype = default_device(), self.first, self.precision.dtype
        block_rows = device.rows_per_block(self.width, dtype)
        capacity = max(1, device.piece_bytes // (block_rows * first.columns * dtype.itemsize))
        if device.compiled_steps and self.in_memory:  # device memory is not free for being unused
            capacity = min(capacity, 2 ** int(np.ceil(np.log2(max(1, first.rows / block_rows)))))
        is_small = self.in_memory and first.rows <= SMALL_ROWS
        return (
            (SMALL_ROWS, 1) if is_small and SMALL_ROWS * self.width < device.piece_bytes else (block_rows, capacity)
        )

    def _cuts(self, chunk: Table) -> list[tuple[int, int]]:
        """Even pieces of whole blocks, as many as keeps every worker busy to the end."""
        device, (block_rows, capacity) = default_device(), self._piece_shape
        blocks = -(-chunk.rows // block_rows)
        work = chunk.rows * self.width
        workers = int(np.clip(work // _THREAD_WORK, 1, device.workers))
        if device.compiled_steps or work - work // workers < _HOST_WORK:
            workers = 1
        pieces = min(blocks, -(-blocks // (capacity * workers)) * workers)
        ends = [min(chunk.rows, int(blocks * index // pieces) * block_rows) for index in range(1, pieces + 1)]
        return list(zip([0, *ends], ends, strict=False))

    def _pack(self, table: Table) -> Rows:
        return pack(table, self.precision.dtype, *self._piece_shape)

    @functools.cached_property
    def _pieces(self) -> list[Rows]:
        return list(in_threads(lambda part: self._pack(part[1]), self.tables(), self.precision))

    @property
    def resident(self) -> Rows | None:
        return self._pieces[0] if self.in_memory and len(self._pieces) == 1 else None

    def companion(self, sample: Table, rows: Rows) -> DeviceSource:
        if default_device().compiled_steps:  # whose blocks are far larger than a sample
            return super().companion(sample, rows)
        if sample.rows <= math.prod(self._piece_shape):
            rows = self._pack(sample._replace(weights=None) if self.first.weights is None else sample)
        return DeviceSource(self.layout, self.precision, rows, by_steps=self.resident is None)

    def total(self, function: Callable[..., PyTree], *arguments: Any) -> PyTree:
        if not self.in_memory:
            parts = in_threads(
                lambda part: function(*arguments, self._pack(part[1])), self.tables(), self.precision
            )
        else:
            run = side_by_side if len(self._pieces) <= default_device().workers else in_threads
            parts = run(lambda rows: function(*arguments, rows), self._pieces, self.precision)
        sums, structure = None, None
        for part in parts:
            leaves, structure = jax.tree.flatten(part)
            leaves = [np.asarray(leaf, np.float64) for leaf in leaves]
            sums = leaves if sums is None else [total + leaf for total, leaf in zip(sums, leaves, strict=True)]
        assert sums is not None and structure is not None
        return structure.unflatten([np.asarray(total, self.precision.dtype) for total in sums])


def _with_filler(rows: SlicedRows) -> SlicedRows:
    return rows if rows.table.weights is None else dataclasses.replace(rows, filler=_heaviest_row(rows))


_heaviest_row = compiled(SlicedRows.heaviest_row)


def _require_float32_resolves(table: Table) -> None:
    """Refuse concrete data that a trace without x64 would round by a good part of their spread."""
    for field in (table.x, table.covariates):
        if isinstance(field, np.ndarray) and field.dtype != np.float32:
            columns = np.ma.masked_invalid(field.reshape(len(field), -1).astype(np.float64))
            loss, spread = np.abs(columns - columns.astype(np.float32)).max(0), columns.std(0)
            if np.any((loss > 0.01 * spread) & (columns.max(0) > columns.min(0))):
                raise ValueError(
                    "Under jit, vmap or grad without jax_enable_x64 the data become float32, which would lose "
                    "their digits. Turn x64 on, or subtract the columns' offset."
                )


def _device_rows(table: Table, precision: Precision, width: int) -> SlicedRows:
    block_rows = default_device().rows_per_block(width, precision.dtype)
    sharding = None if precision.traced else table.x.sharding
    if not isinstance(sharding, NamedSharding):
        on_device = table.map(
            lambda field: field if isinstance(field, jax.Array) else jnp.asarray(field, precision.dtype)
        )
        return SlicedRows(on_device, precision.dtype, block_rows)
    # The same devices with automatic axes, whichever kind the user's mesh has.
    mesh, axis = Mesh(np.asarray(sharding.mesh.devices), sharding.mesh.axis_names), (*sharding.spec, None)[0]

    def beside_the_data(field: Any) -> jax.Array:
        field = field if isinstance(field, jax.Array) else np.asarray(field, precision.dtype)
        return jax.device_put(field, NamedSharding(mesh, PartitionSpec(axis)))

    return SlicedRows(table.map(beside_the_data), precision.dtype, block_rows, mesh, axis)


def table_precision(table: Table, *others: PyTree) -> Precision:
    """Float32 if the data, the covariates and `others` all are; JAX's own rules if any array is JAX's."""
    fields = [field for field in (table.x, table.covariates) if field is not None]
    stand_ins = [field if isinstance(field, jax.Array) else np.empty(1, field.dtype) for field in fields]
    floats = [field for field in stand_ins if field.dtype.kind not in "biu"]
    return Precision.of((floats or stand_ins, others))


def open_source(model: Model, data: Any, extras: dict[str, Any], dtype: Any = None) -> Source:
    """The source of `fit`'s data and of the arrays that go with them. `dtype` overrides the data's own."""
    if is_chunked(model, data):
        if given := [name for name, value in extras.items() if value is not None]:
            raise ValueError(
                f'With a source of chunks, give {given[0]} in each chunk: {{"data": …, "{given[0]}": …}}.'
            )
        chunks, in_memory = rereadable(data), False
        table = next(chunks(), Table(np.empty(0))).read(0, 1)
    else:
        table = as_table(data, **extras)
        chunks = lambda: iter([table])  # noqa: E731
        in_memory = all(type(field) is np.ndarray or isinstance(field, jax.Array | None) for field in table)
    if not table.rows:
        raise ValueError(
            "The data are empty: they have 0 rows, fewer than any model or number of components needs."
        )
    precision = table_precision(table)
    if precision.to_numpy and precision.dtype == np.float32 and isinstance(table.weights, np.ndarray):
        dtype = (
            dtype if _SINGLE_WEIGHTS[0] < table.weights.max() < _SINGLE_WEIGHTS[1] or not in_memory else np.float64
        )
    precision = precision if dtype is None else dataclasses.replace(precision, dtype=np.dtype(dtype))
    width = model.adapted(table.layout).width(table.layout)
    if precision.traced or not is_on_host(table.x):
        if not in_memory:
            raise TypeError("Under jit, vmap or grad the data must be arrays in memory.")
        if precision.dtype == np.float32:
            _require_float32_resolves(table)
        with precision.scope():
            return DeviceSource(table.layout, precision, _with_filler(_device_rows(table, precision, width)))
    if in_memory:
        table = table.map(np.asarray)
    return HostSource(table.layout, precision, chunks, in_memory, width, table)


def is_on_host(array: Any) -> bool:
    return not isinstance(array, jax.Array) or [device.platform for device in array.sharding.device_set] == ["cpu"]
