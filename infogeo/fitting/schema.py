"""Which columns a fit saw, and how later frames are matched to them."""

import dataclasses
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from infogeo.fitting.cells import Cells, array_cells, as_frame, listed, plain, series_of, with_cells
from infogeo.models.model import Layout
from infogeo.numerics.precision import is_traced


class Column(NamedTuple):
    name: Any
    categories: tuple[Any, ...] | None = None
    """What the codes 0, 1, … stand for. None for a column of numbers."""
    family: str | None = None
    baseline: bool = False
    """Whether a covariate's first category is left out of the design."""

    @property
    def has_text(self) -> bool:
        return any(isinstance(value, str) for value in self.categories or ())

    def read(self, cells: Cells) -> np.ndarray:
        return cells.numbers() if self.categories is None else cells.codes(self.categories)

    @property
    def terms(self) -> list[str]:
        """The names of a covariate's columns in the design."""
        if self.categories is None:
            return [str(self.name)]
        return [f"{self.name}[{value}]" for value in self.categories[self.baseline :]]


def _matched(frame: Any, columns: tuple[Column, ...], what: str) -> list[Cells]:
    """The frame's columns of these names. A lone column with no name to go by is taken as it is."""
    series = {plain(one.name): one for one in series_of(frame)}
    if len(columns) == len(series) == 1 and (columns[0].name in (None, "") or not hasattr(frame, "columns")):
        return [Cells.of_series(*series.values())._replace(name=columns[0].name)]
    names = [column.name for column in columns]
    if absent := [name for name in names if name not in series]:
        unknown = [name for name in series if name not in set(names)]
        others = f" They have {listed(unknown)}, unknown to the fit." if unknown else ""
        raise ValueError(f"The {what} are missing the column(s) {listed(absent)} that the fit has.{others}")
    return [Cells.of_series(series[name]) for name in names]


def _side_by_side(arrays: list[np.ndarray], sources: list[Cells]) -> np.ndarray:
    """One array of shape (rows, columns): float32 if the numbers among `sources` all are."""
    dtypes = {cells.array.dtype for cells in sources if cells.values is None}
    return np.array(arrays, np.float32 if dtypes == {np.dtype(np.float32)} else np.float64).T


def design_matrix(
    columns: tuple[Column, ...], sources: list[Cells], counted: np.ndarray | bool = True
) -> np.ndarray:
    terms = []
    for column, cells in zip(columns, sources, strict=True):
        values = column.read(cells)
        for row in np.flatnonzero(~np.isfinite(values) & counted):
            found = "missing" if np.isnan(values[row]) else values[row]
            raise ValueError(
                f"Covariates can hold no NaN or inf, but column {column.name!r} is {found} in row {row}. "
                "Drop the row or fill the cell."
            )
        codes = range(column.baseline, len(column.categories or ()))
        terms += [values] if column.categories is None else [values == code for code in codes]
    return _side_by_side(terms, sources)


def as_numbers(value: Any) -> Any:
    """A frame's numbers in its own order of columns. Anything else stays as it is."""
    if (frame := as_frame(value)) is None:
        return value
    sources = [Cells.of_series(series) for series in series_of(frame)]
    array = _side_by_side([cells.numbers() for cells in sources], sources)
    return array if hasattr(frame, "columns") else array[:, 0]


def require_aligned(data: Any, extras: dict[str, Any]) -> None:
    """Rows are paired by position, which pandas' users do not expect of a shuffled index."""
    indexes = {name: getattr(value, "index", None) for name, value in {"data": data, **extras}.items()}
    indexes = {name: index for name, index in indexes.items() if hasattr(index, "symmetric_difference")}
    for name, index in list(indexes.items())[1:]:
        first_name, first = next(iter(indexes.items()))
        if len(index) == len(first) and not index.equals(first) and index.isin(first).all():  # type: ignore
            raise ValueError(
                f"{name} and {first_name} have the same index in a different order. Align them, or pass "
                "`.to_numpy()` to pair the rows by position."
            )


def chunks_of(source: Any) -> Iterator[tuple[Any, dict[str, Any]]]:
    for chunk in source() if callable(source) else source:  # type: ignore
        extras = dict(chunk) if isinstance(chunk, dict) else {"data": chunk}
        yield extras.pop("data", None), extras


def has_frames(data: Any) -> bool:
    """Whether `data` is a source of chunks that hold DataFrames or Series."""
    is_source = callable(data) or isinstance(data, Iterable)
    if not is_source or hasattr(data, "shape") or isinstance(data, Iterator | dict | str):
        return False
    first, extras = next(chunks_of(data), (None, {}))
    is_rows = isinstance(data, list | tuple) and not extras  # where a Series may be one row
    return any(
        hasattr(value, "columns") or not (is_rows or as_frame(value) is None) for value in (first, *extras.values())
    )


@dataclasses.dataclass(frozen=True)
class Schema:
    """What a fit remembers of its data's columns. Plain arrays leave it empty."""

    columns: tuple[Column, ...] = ()
    """In the data's order."""
    order: tuple[int, ...] = ()
    """The position in the data of each of the model's columns."""
    covariates: tuple[Column, ...] = ()
    labels: Column | None = None
    """Where components were labelled by name."""
    library: str | None = None
    """Of the DataFrame, such as "pandas". None where columns are known by position."""

    @property
    def families(self) -> dict[Any, str | None]:
        """The name of each column's family."""
        return {column.name: column.family for column in self.columns}

    @property
    def categories(self) -> dict[Any, tuple[Any, ...]]:
        """For each categorical column, what its codes stand for."""
        return {column.name: column.categories for column in self.columns if column.categories is not None}

    @property
    def modelled(self) -> list[Column]:
        """The columns in the model's order."""
        return [self.columns[position] for position in self.order]

    @property
    def _is_plain(self) -> bool:
        return not self.categories and self.order == tuple(range(len(self.order)))

    def rows(self, sources: list[Cells], codes_for_text: bool = False) -> np.ndarray:
        """Columns in the data's order, as the model's rows."""
        arrays = [
            cells.array if codes_for_text and column.has_text and cells.values is None else column.read(cells)
            for column, cells in zip(self.columns, sources, strict=True)
        ]
        return _side_by_side([arrays[position] for position in self.order], sources)

    def _encode_data(self, data: Any) -> Any:
        if self.columns and self.library and (frame := as_frame(data)) is not None:
            return self.rows(_matched(frame, self.columns, "data"))
        if self._is_plain:
            return as_numbers(data)
        if isinstance(data, jax.Array) and data.ndim == 2 and data.shape[1] == len(self.columns):
            if all(column.has_text for column in self.columns if column.categories):
                return data[:, np.array(self.order)]
            if is_traced(data):
                raise TypeError("Numbers that stand for categories cannot be looked up under jit, vmap or grad.")
        return self.rows(array_cells(data, [column.name for column in self.columns]), codes_for_text=True)

    def encode(self, data: Any, extras: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        """New data and the arrays that go with them, as numbers in the fit's order of columns.

        An array has the data's columns in their order, and may hold codes in place of text.
        """
        if self.library and has_frames(data):
            return (lambda: (self._encode_chunk(*chunk) for chunk in chunks_of(data))), extras
        require_aligned(data, extras)
        extras = dict(extras)
        if self.covariates and (frame := as_frame(extras.get("covariates"))) is not None:
            extras["covariates"] = design_matrix(self.covariates, _matched(frame, self.covariates, "covariates"))
        if self.labels and (frame := as_frame(extras.get("labels"))) is not None:
            extras["labels"] = self.labels.read(Cells.of_series(series_of(frame)[0]))
        encoded = None if data is None else self._encode_data(data)
        return encoded, {name: as_numbers(value) for name, value in extras.items()}

    def _encode_chunk(self, data: Any, extras: dict[str, Any]) -> dict[str, Any]:
        x, extras = self.encode(data, extras)
        return extras | {"data": x, "weights": without_empty_rows(extras.get("weights"), array_cells(x))[0]}

    def decode(self, rows: Any) -> Any:
        """The model's rows, such as draws, as an array that `encode` takes: in the data's order of columns."""
        if self._is_plain:
            return rows
        xp = jnp if isinstance(rows, jax.Array) else np
        cells = rows[..., None] if len(self.columns) == 1 else rows

        def restored(column: Column, place: int) -> Any:
            if column.categories is None:
                return cells[..., place]
            codes = xp.round(cells[..., place])  # an imputed Bernoulli cell is a probability
            if column.has_text:
                return codes
            codes = xp.nan_to_num(codes, nan=-1).astype(int)
            return xp.asarray([*column.categories, np.nan], xp.result_type(rows, 1.0))[codes]

        return xp.stack(list(map(restored, self.columns, np.argsort(self.order))), -1).reshape(rows.shape)

    def filled(self, data: Any, rows: Any) -> Any:
        """`data` with its missing cells taken from the model's `rows`: a frame as a frame, all else as `decode`."""
        frame = as_frame(data)
        if frame is None or not (self.columns and self.library):
            return self.decode(rows)
        cells, given = np.reshape(rows, (len(frame), -1)), {plain(one.name): one for one in series_of(frame)}
        places, changed = np.argsort(self.order), []
        for column, own, place in zip(self.columns, _matched(frame, self.columns, "data"), places, strict=True):
            if (gaps := np.isnan(own.array)).any():
                series = given[column.name] if len(given) > 1 else series_of(frame)[0]
                changed.append(with_cells(series, gaps, cells[:, place], column.categories))
        return (frame.with_columns(*changed) if hasattr(frame, "columns") else [*changed, frame][0]).to_native()

    def describe(self, layout: Layout) -> list[str]:
        """How messages refer to the columns of the data."""
        count = int(np.prod(layout.shape))
        if len(self.columns) != count or self.columns[0].name in (None, ""):
            return [f"column {place}" for place in range(count)]
        return [f"column {column.name!r}" for column in self.modelled]

    @property
    def terms(self) -> list[str]:
        """The names of the design's columns, where the covariates were a DataFrame."""
        return [term for column in self.covariates for term in column.terms]


def without_empty_rows(weights: Any, sources: list[Cells]) -> tuple[Any, np.ndarray]:
    """The weights with 0 for a row that has no cell at all, as spreadsheets leave them, and which rows count."""
    filled = np.zeros(len(sources[0].array), bool)
    for cells in sources:
        filled |= ~np.isnan(cells.array)
    if weights is None:
        return (None if filled.all() else filled.astype(np.float64)), filled
    if is_traced(weights) or np.shape(weights) not in ((len(filled),), (len(filled), 1)):
        return weights, np.ones_like(filled)
    weights = weights if filled.all() else np.where(filled, np.ravel(weights), 0)
    counted = np.ravel(weights) != 0
    return weights, counted if counted.any() else ~counted  # the fit names weights that are all zero
