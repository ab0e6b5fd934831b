"""The sample of rows on which starts are compared. Small data are their own sample."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from infogeo.fitting.layouts import SlicedRows
from infogeo.fitting.packing import pack
from infogeo.fitting.sources import SMALL_ROWS, DeviceSource, Source
from infogeo.fitting.survey import Survey
from infogeo.fitting.table import Table
from infogeo.fitting.threads import from_every_process
from infogeo.models.model import Model, Size
from infogeo.models.rows import Rows

_BLOCK_ROWS = 128
_MOST_CELLS = 2**23
_MOST_PADDING = 2**20  # cells, beyond which working on padding costs more than compiling for another size
_MINOR = 300
_GOLDEN = (5**0.5 - 1) / 2


class Sample(NamedTuple):
    source: DeviceSource
    """For passes."""
    rows: Rows
    """The same rows with no room to spare, for work on all of them at once."""
    whole: bool
    """Whether it holds all the rows, with their weights."""
    size: Size
    distinct: Any
    """How many rows differ, if it holds them all. Traced, they are counted only up to the number of components."""
    minor: bool = False
    """Whether it is so small a share of the rows that the time spent on it does not count."""


def _positions(count: int) -> np.ndarray:
    """Increasing points of [0, 1), one in each of `count` strata, with no period that data could share."""
    return (np.arange(count) + (np.arange(1, count + 1) ** 2 * _GOLDEN) % 1) / count


def _draw(source: Source, survey: Survey, count: int | None) -> Table:
    """`count` rows drawn by weight, or all that have weight. The draw does not depend on how rows are split."""

    def weights_of(table: Table) -> np.ndarray | None:
        return None if table.weights is None else np.asarray(table.weights, np.float64).reshape(-1)

    shared = isinstance(source, DeviceSource) and jax.process_count() > 1
    passed = 0.0
    if shared:
        own = sum(table.rows if table.weights is None else weights_of(table).sum() for _, table in source.tables())  # type: ignore
        passed = float(from_every_process(np.asarray(own, source.precision.dtype))[: jax.process_index()].sum())
    targets, parts = _positions(count or 1) * float(survey.weight), []
    for _, table in source.tables():
        weights = weights_of(table)
        weight = table.rows if weights is None else weights.sum()
        inside = targets[(targets >= passed) & (targets < passed + weight)] - passed
        passed += weight
        if count is None:
            chosen = np.arange(table.rows) if weights is None else np.flatnonzero(weights)
        else:
            chosen = (
                inside.astype(int) if weights is None else np.searchsorted(np.cumsum(weights)[:-1], inside, "right")
            )
        part = table.map(lambda field, rows=chosen: np.asarray(field[rows], source.precision.dtype))
        parts.append(part if count is None and weights is not None else part._replace(weights=np.ones(len(chosen))))
    drawn = jax.tree.map(lambda *fields: np.concatenate(fields), *parts)
    if not shared:
        return drawn
    room = count or int(survey.rows)
    padded = drawn.map(lambda field: np.pad(field, [(0, room - len(field))] + [(0, 0)] * (field.ndim - 1)))
    drawn = from_every_process(padded).map(lambda field: field.reshape(-1, *field.shape[2:]))
    return drawn.map(lambda field: field[drawn.weights.reshape(-1) > 0])


def _merged(table: Table) -> Table:
    """Distinct rows in a canonical order, so that neither row order nor repeats against weights move a start."""
    keys = np.column_stack(
        [field.reshape(table.rows, -1) for field in table._replace(weights=None) if field is not None]
    )
    keys = np.where(np.isnan(keys), np.inf, keys)
    order = np.argsort(keys[:, 0], kind="stable")
    if (np.diff(keys[order, 0]) > 0).sum() < table.rows - 1:
        order = np.lexsort(keys.T[::-1])
    firsts = np.flatnonzero(np.append(True, (keys[order[1:]] != keys[order[:-1]]).any(1)))
    weights = np.add.reduceat(table.weights.reshape(-1)[order].astype(np.float64), firsts)
    return table.map(lambda field: field[order[firsts]])._replace(weights=weights)


def _count_distinct(rows: Rows, most: int) -> Any:
    if most == 1:
        return None
    block = jax.lax.stop_gradient(rows.flat())
    keys = jnp.vstack([field for field in block._replace(weights=None) if field is not None])
    keys = jnp.where(jnp.isnan(keys), jnp.inf, keys)

    def strike_one(left: Any, _: None) -> tuple[Any, Any]:
        return left & (keys != keys[:, left.argmax(), None]).any(0), left.any()

    return jax.lax.scan(strike_one, block.weights > 0, length=most)[1].sum()


def take_sample(model: Model, source: Source, survey: Survey) -> Sample:
    layout, precision = source.layout, source.precision
    columns = int(np.prod(layout.shape)) + (layout.covariates or 0)
    # The odd size keeps round row counts away from the edge between two compiled programs.
    capacity = (min(model.sample_size(layout), _MOST_CELLS // columns) // _BLOCK_ROWS + 5) * _BLOCK_ROWS
    one = np.ones((), precision.dtype)
    if precision.traced:
        rows = source.resident
        assert isinstance(source, DeviceSource) and isinstance(rows, SlicedRows)
        if rows.table.rows <= capacity:
            return Sample(source, rows, True, survey.size, _count_distinct(rows, model.component_count))
        weights = rows.flat().weights
        chosen = jnp.searchsorted(
            jnp.cumsum(weights)[:-1], _positions(capacity).astype(weights.dtype) * survey.weight
        )
        drawn = SlicedRows(
            rows.table.map(lambda field: field[chosen])._replace(weights=None), rows.dtype, rows.block_rows
        )
        return Sample(DeviceSource(layout, precision, drawn), drawn, False, Size(capacity * one, one), None)

    whole = bool(survey.rows <= capacity)
    with np.errstate(invalid="ignore"):
        table = _merged(_draw(source, survey, None)) if whole else _draw(source, survey, capacity)
    capacity = SMALL_ROWS if survey.rows <= SMALL_ROWS else capacity
    if capacity * columns > _MOST_PADDING:
        capacity = min(capacity, _BLOCK_ROWS * 2 ** max(0, math.ceil(math.log2(table.rows / _BLOCK_ROWS))))
    rows = pack(table, precision.dtype, _BLOCK_ROWS, capacity // _BLOCK_ROWS, pad_all=True)
    size = survey.size if whole else Size(table.weights.sum() * one, one)
    size = Size(*(np.asarray(number, precision.dtype) for number in size))
    return Sample(
        DeviceSource(layout, precision, rows) if whole else source.companion(table, rows),
        rows,
        whole,
        size,
        table.rows if whole else None,
        bool(survey.rows > _MINOR * capacity),
    )
