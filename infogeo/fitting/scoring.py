"""A fitted model's log-density and posterior for each of some rows."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import PyTree

from infogeo.families.frame import Frame
from infogeo.fitting.layouts import SlicedRows, default_device
from infogeo.fitting.packing import PackedRows, pack
from infogeo.fitting.sources import is_on_host, table_precision
from infogeo.fitting.survey import count_faults, gap_bound, refuse_first_fault
from infogeo.fitting.table import Table
from infogeo.fitting.threads import rows_in_pieces
from infogeo.models.model import Model
from infogeo.models.rows import Block
from infogeo.numerics.compiling import briefly_compiled

_CAPACITIES = (1, 8, 64)  # in blocks; any number of rows compiles at most this many programs


def _by_row(model: Model, score: Any, block: Block, wanted: str) -> tuple[PyTree, Array]:
    """What is wanted of each row, with the rows first, and whether the row can be scored."""
    found, usable = score(block), count_faults(model, block) == 0
    if wanted == "log_prob":
        # A usable row gives NaN only when it is so far out that its statistic overflows.
        found = jnp.where(jnp.isnan(found), -jnp.inf, found + model.log_base(block))
    return jax.tree.map(lambda leaf: jnp.moveaxis(jnp.where(usable, leaf, jnp.nan), -1, 0), found), usable


@briefly_compiled
def _score_packed(model: Model, params: PyTree, rows: PackedRows, wanted: str) -> tuple[PyTree, Array]:
    def over_blocks(score: Any) -> PyTree:
        on_block = jax.jit(lambda index: _by_row(model, score, rows.block(index), wanted), inline=True)
        shapes, capacity = jax.eval_shape(on_block, rows.blocks), rows.capacity
        blank = jax.tree.map(lambda shape: jnp.zeros((capacity, *shape.shape), shape.dtype), shapes)

        def fill(index: Array, done: PyTree) -> PyTree:
            return jax.tree.map(
                lambda old, new: jax.lax.dynamic_update_index_in_dim(old, new, index, 0), done, on_block(index)
            )

        return jax.lax.fori_loop(0, rows.blocks, fill, blank)

    found = model.scorer(params, over_blocks, wanted)
    return jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), found)


@briefly_compiled
def _score_sliced(model: Model, params: PyTree, rows: SlicedRows, wanted: str) -> PyTree:
    return model.scorer(params, lambda score: rows.by_row(lambda b: _by_row(model, score, b, wanted)[0]), wanted)


def _require_float32_reaches(params: PyTree) -> None:
    for frame in jax.tree.leaves(params, is_leaf=lambda part: isinstance(part, Frame)):
        is_double = isinstance(frame, Frame) and isinstance(frame.shift, np.ndarray) and frame.shift.itemsize == 8
        if is_double and (np.abs(frame.shift) * np.finfo(np.float32).eps > frame.scale / 4).any():
            raise ValueError(
                "Precision would be lost: these rows are JAX's float32, which cannot resolve the fitted spread at "
                "the fitted mean. Score NumPy rows outside jit, or turn on jax_enable_x64."
            )


def _refuse_nan(found: PyTree, start: int, wanted: str) -> None:
    for leaf in jax.tree.leaves(found):
        if np.isnan(leaf.min(initial=0)):
            cause = "it is so far out that its density overflows"
            cause += ", or a missing cell's family has no known mean" if wanted == "impute" else ""
            row = start + np.argwhere(np.isnan(leaf))[0, 0]
            raise ValueError(f"Cannot compute `{wanted}` for row {row}: {cause}.")


def score_rows(model: Model, params: PyTree, table: Table, wanted: str, names: list[str], missing: bool) -> PyTree:
    """The model's method `wanted`, of each row. Eagerly, a row that cannot be scored raises; traced, it is NaN.

    A traced row with a missing cell can be scored only with `missing`.
    """
    if not table.rows:
        raise ValueError("The data are empty: there are 0 rows to score.")
    precision = table_precision(table, params)
    if precision.dtype == np.float32:
        _require_float32_reaches(params)
    layout = table.layout._replace(gaps=gap_bound(table.x, missing))
    model = model.adapted(layout)
    with precision.scope():
        model, params = precision.cast((model, params))
        if precision.traced or not is_on_host(table.x):
            table = table.map(lambda field: jnp.asarray(field, precision.dtype))
            if not layout.gaps:  # as an unreadable cell, or its row would pass for one that overflows
                table = table._replace(x=jnp.where(jnp.isnan(table.x), jnp.inf, table.x))
            # Eagerly the rows may be sharded, and blocks would cut across the shards.
            size = default_device().rows_per_block(model.width(layout), precision.dtype) if precision.traced else 0
            return _score_sliced(model, params, SlicedRows(table, precision.dtype, size or table.rows), wanted)

        device = default_device()
        block_rows = device.rows_per_block(model.width(layout), precision.dtype)
        most = max(1, device.piece_bytes // (block_rows * table.columns * precision.dtype.itemsize))
        enough = (size for size in _CAPACITIES if size * block_rows * 2 >= table.rows)
        capacity = min(most, next(enough, _CAPACITIES[-1]))

        def score_piece(start: int) -> PyTree:
            piece = table.read(start, start + capacity * block_rows)
            found = _score_packed(model, params, pack(piece, precision.dtype, block_rows, capacity), wanted)
            found, usable = jax.tree.map(lambda leaf: np.asarray(leaf)[: piece.rows], found)
            if not usable.all():
                refuse_first_fault(model, piece, start, precision, names)
            _refuse_nan(found, start, wanted)
            return found

        return rows_in_pieces(score_piece, table.rows, capacity * block_rows, precision)
