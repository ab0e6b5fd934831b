"""The first pass: add up the weights and the base measure, and refuse rows that cannot be fitted."""

import math
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from infogeo.fitting.packing import pack
from infogeo.fitting.sources import Source
from infogeo.fitting.table import Table
from infogeo.models.model import Model, Size
from infogeo.models.rows import Block, Rows
from infogeo.numerics.compiling import briefly_compiled
from infogeo.numerics.precision import Precision, is_traced

# Few enough that the number of missing cells seldom recompiles.
_GAP_LIMITS = (0, 1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64)


class Survey(NamedTuple):
    weight: Any
    square_weight: Any
    rows: Any
    """Of positive weight."""
    log_base: Any
    faults: Any
    observed: Any
    """The cells present in each column."""
    gappy: Any
    """The rows with more missing cells than each of `_GAP_LIMITS`."""
    vacant: Any
    """The weight of the rows with no cell and no label, which are no observations."""

    @property
    def size(self) -> Size:
        # Whole weights have Σw² ≥ Σw. Smaller ones are shares, and no prior should outweigh them.
        return Size(
            self.weight - self.vacant,
            (jnp if is_traced(self.weight) else np).minimum(1, self.square_weight / self.weight),
        )

    @property
    def gaps(self) -> int:
        """A bound on the missing cells in a row."""
        return _bound(self.gappy, len(self.observed))


def gap_bound(data: Any, missing: bool) -> int:
    """`Survey.gaps` of an array in memory. Traced data cannot be looked at, so `missing` says if they have any."""
    if is_traced(data):
        return math.prod(data.shape[1:]) * bool(missing)
    x = np.asarray(data)
    if x.dtype.kind != "f" or not np.isnan(x.min()):
        return 0
    gaps = np.isnan(x.reshape(len(x), -1))
    return _bound(gaps.sum(1).max() > np.array(_GAP_LIMITS), gaps.shape[1])


def _bound(exceeded: np.ndarray, columns: int) -> int:
    return min(columns, (*_GAP_LIMITS, columns)[np.count_nonzero(exceeded)])


def _faults(model: Model, block: Block) -> dict[str, Array]:
    """For each field, which of its cells are unusable."""
    faults = {"weights": ~(jnp.isfinite(block.weights) & (block.weights >= 0)), "x": ~model.readable(block)}
    faults |= {
        name: ~jnp.isfinite(cells)
        for name in ("covariates", "offset")
        if (cells := getattr(block, name)) is not None
    }
    if block.labels is not None:
        faults["labels"] = (block.labels >= model.component_count) | (block.labels % 1 > 0)
    return faults


def count_faults(model: Model, block: Block) -> Array:
    """The unusable cells in each row."""
    return sum(jnp.atleast_2d(cells).sum(0, dtype=block.x.dtype) for cells in _faults(model, block).values())  # type: ignore


@briefly_compiled
def _survey(model: Model, rows: Rows) -> Survey:
    def on_block(block: Block) -> Survey:
        weights, dtype = block.weights, block.weights.dtype
        counts = (weights != 0).astype(dtype)
        missing = jnp.isnan(block.x) * counts
        gappy = missing.sum(0) > jnp.asarray(_GAP_LIMITS, dtype)[:, None]
        log_base, faults = model.log_base(block) @ weights, count_faults(model, block) @ counts
        observed = counts.sum() - missing.sum(1)
        vacant = jnp.isnan(block.x).all(0) & (block.labels is None or ~(block.labels >= 0))
        sums = weights.sum(), weights @ weights, counts.sum(), log_base, faults, observed
        return Survey(*sums, gappy.sum(1, dtype=dtype), vacant.astype(dtype) @ weights)

    return rows.total(on_block)


@briefly_compiled
def _packed_faults(model: Model, rows: Rows) -> dict[str, Array]:
    return _faults(model, rows.flat())


def refuse_first_fault(model: Model, table: Table, start: int, precision: Precision, names: list[str]) -> None:
    """Raise a ValueError for the first unusable cell of a table on the host, if it has one."""
    table = table.map(np.asarray)
    faults = _packed_faults(model, pack(table, precision.dtype, table.rows, 1))
    counts = True if table.weights is None else table.weights.reshape(-1) != 0
    for field in ("weights", "labels", "x", "covariates", "offset"):
        places = np.argwhere((np.atleast_2d(faults.get(field, False)) & counts).T)
        if not len(places):
            continue
        row, column = places[0]
        value, where = getattr(table, field)[row].reshape(-1)[column], f"row {start + row}"
        if field == "weights":
            cause = "negative" if value < 0 else "not finite"
            raise ValueError(f"weights must be finite and at least 0, but that of {where} is {cause} ({value}).")
        if field == "labels":
            raise ValueError(f"labels must be component indices, or −1 or NaN if unknown, but {where} has {value}.")
        if field != "x":
            raise ValueError(
                f"{field} must be finite, with no NaN or inf, but {where}, column {column} is {value}."
            )
        where += f", {names[column]}"
        if np.isinf(value):
            raise ValueError(
                f"The data hold an infinite value: {where} is {value}. Drop it, or mark it missing with NaN."
            )
        if np.isnan(value):
            raise ValueError(f"{where} is missing (NaN), and this model cannot skip that cell. Drop the row.")
        raise ValueError(
            f"{where} is {value}, outside the support or on its boundary: {model.needs(int(column))}. "
            "Drop the row or pick another family."
        )


def take_survey(model: Model, source: Source, names: list[str], gaps: int = 0) -> Survey:
    """Survey the rows. Eagerly, raise for the first that cannot be fitted.

    Traced, a column with no values is a fault, and so is any missing cell unless `gaps` announces them.
    """
    survey = source.total(_survey, model)
    if source.precision.traced:
        return survey._replace(faults=survey.faults + survey.gappy[0] * (gaps == 0) + (survey.observed == 0).any())
    survey = Survey(*map(np.asarray, survey))
    if survey.faults != 0:
        for start, table in source.tables():
            refuse_first_fault(model, table, start, source.precision, names)
        raise ValueError("Another process holds a row that cannot be fitted.")
    if survey.weight == 0:
        raise ValueError("The weights are all zero, which leaves no rows to fit.")
    if not np.isfinite(survey.weight):
        raise ValueError("The sum of the weights overflows. Scale them down.")
    return survey
