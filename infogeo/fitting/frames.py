"""DataFrames: which columns a fit saw, and how later frames are matched to them."""

import dataclasses
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from infogeo.fitting.cells import Cells, array_cells, as_frame, listed, plain, series_of
from infogeo.fitting.column_families import read_by, resolve
from infogeo.models.columns import Columns
from infogeo.models.family import FamilyModel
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


def _design(columns: tuple[Column, ...], sources: list[Cells], counted: np.ndarray | bool = True) -> np.ndarray:
    terms = []
    for column, cells in zip(columns, sources, strict=True):
        values = column.read(cells)
        for row in np.flatnonzero(~np.isfinite(values) & counted):
            raise ValueError(
                f"Covariates must be finite, with no NaN or inf, but column {column.name!r} is "
                f"{'missing' if np.isnan(values[row]) else values[row]} in row {row}. Drop the row or fill the cell."
            )
        codes = range(column.baseline, len(column.categories or ()))
        terms += [values] if column.categories is None else [values == code for code in codes]
    return _side_by_side(terms, sources)


def _covariate_columns(sources: list[Cells]) -> tuple[Column, ...]:
    """Indicators for categories. They leave one out, except for the first column of a design with no constant."""
    numeric = (cells.array[~np.isnan(cells.array)] for cells in sources if cells.values is None)
    has_constant, columns = any(len(values) and values.min() == values.max() != 0 for values in numeric), []
    for cells in sources:
        categories = None if cells.values is None else cells.inferred_categories()
        columns.append(Column(cells.name, categories, baseline=has_constant and categories is not None))
        has_constant |= categories is not None
    return tuple(columns)


def _numbers(value: Any) -> Any:
    """A frame's numbers in its own order of columns. Anything else stays as it is."""
    if (frame := as_frame(value)) is None:
        return value
    sources = [Cells.of_series(series) for series in series_of(frame)]
    array = _side_by_side([cells.numbers() for cells in sources], sources)
    return array if hasattr(frame, "columns") else array[:, 0]


def _require_aligned(data: Any, extras: dict[str, Any]) -> None:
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


def _require_whole_header(data: Any) -> None:
    """Under a header with too few fields pandas moves the first columns into the index, and the rest look sound."""
    index = getattr(data, "index", None)
    if not hasattr(index, "names") or any(index.names) or index.is_unique:  # type: ignore
        return
    if isinstance(np.array(index[0], object).flat[0], str):  # type: ignore
        raise ValueError(
            f"The frame's index repeats text such as {index[0]!r}, as when a line stands above a file's header, and "  # type: ignore
            f"its columns are {listed(data.columns)}. Skip that line or, if they are right, reset the index."
        )


def _chunks(source: Any) -> Iterator[dict[str, Any]]:
    for chunk in source() if callable(source) else source:  # type: ignore
        yield chunk if isinstance(chunk, dict) else {"data": chunk}


def _first_frames(data: Any) -> dict[str, Any] | None:
    """The first chunk, if `data` is a source of chunks that hold DataFrames."""
    if (
        hasattr(data, "shape")
        or isinstance(data, Iterator | dict | str)
        or not (callable(data) or isinstance(data, Iterable))
    ):
        return None
    first = next(_chunks(data), {})
    return first if any(hasattr(value, "columns") for value in first.values()) else None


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

    def _rows(self, sources: list[Cells], codes_for_text: bool = False) -> np.ndarray:
        arrays = [
            cells.array if codes_for_text and column.has_text and cells.values is None else column.read(cells)
            for column, cells in zip(self.columns, sources, strict=True)
        ]
        return _side_by_side([arrays[position] for position in self.order], sources)

    def _encode_data(self, data: Any) -> Any:
        if self.columns and self.library and (frame := as_frame(data)) is not None:
            return self._rows(_matched(frame, self.columns, "data"))
        if self._is_plain:
            return _numbers(data)
        if isinstance(data, jax.Array) and data.ndim == 2 and data.shape[1] == len(self.columns):
            if all(column.has_text for column in self.columns if column.categories):
                return data[:, np.array(self.order)]
            if is_traced(data):
                raise TypeError("Numbers that stand for categories cannot be looked up under jit, vmap or grad.")
        return self._rows(array_cells(data, [column.name for column in self.columns]), codes_for_text=True)

    def encode(self, data: Any, extras: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        """New data and the arrays that go with them, as numbers in the fit's order of columns.

        An array has the data's columns in their order, and may hold codes in place of text.
        """
        if self.library and _first_frames(data):
            return (lambda: map(self._encode_chunk, _chunks(data))), extras
        _require_aligned(data, extras)
        extras = dict(extras)
        if self.covariates and (frame := as_frame(extras.get("covariates"))) is not None:
            extras["covariates"] = _design(self.covariates, _matched(frame, self.covariates, "covariates"))
        if self.labels and (frame := as_frame(extras.get("labels"))) is not None:
            extras["labels"] = self.labels.read(Cells.of_series(series_of(frame)[0]))
        encoded = None if data is None else self._encode_data(data)
        return encoded, {name: _numbers(value) for name, value in extras.items()}

    def _encode_chunk(self, chunk: dict[str, Any]) -> dict[str, Any]:
        x, extras = self.encode(chunk["data"], {name: chunk[name] for name in chunk if name != "data"})
        weights = extras.get("weights")
        return extras | {"data": x, "weights": _without_empty_rows(weights, array_cells(x))[0]}

    def decode(self, rows: Any) -> Any:
        """The model's rows, such as draws, as an array that `encode` takes: in the data's order of columns."""
        if self._is_plain:
            return rows
        xp = jnp if isinstance(rows, jax.Array) else np
        cells = rows[..., None] if len(self.columns) == 1 else rows

        def restored(column: Column, place: int) -> Any:
            if column.categories is None or column.has_text:
                return cells[..., place]
            codes = xp.nan_to_num(cells[..., place], nan=-1).astype(int)
            return xp.asarray([*column.categories, np.nan], xp.result_type(rows, 1.0))[codes]

        return xp.stack(list(map(restored, self.columns, np.argsort(self.order))), -1).reshape(rows.shape)

    def describe(self, layout: Layout) -> list[str]:
        """How messages refer to the columns of the data."""
        names = [column.name for column in self.modelled]
        count = int(np.prod(layout.shape))
        return [
            f"column {name!r}" for name in (names if len(names) == count and all(names) else self._places(count))
        ]

    def _places(self, count: int) -> Any:
        return self.order if len(self.order) == count else range(count)

    @property
    def terms(self) -> list[str]:
        """The names of the design's columns, where the covariates were a DataFrame."""
        return [term for column in self.covariates for term in column.terms]


def _is_placeholder(part: Any) -> bool:
    return isinstance(part, Columns)


def _without_empty_rows(weights: Any, sources: list[Cells]) -> tuple[Any, np.ndarray]:
    """The weights with 0 for a row that has no cell at all, as spreadsheets leave them, and which rows count."""
    filled = np.zeros(len(sources[0].array), bool)
    for cells in sources:
        filled |= ~np.isnan(cells.array)
    if weights is None:
        return (None if filled.all() else filled.astype(np.float64)), filled
    if is_traced(weights) or np.shape(weights) not in ((len(filled),), (len(filled), 1)):
        return weights, np.ones_like(filled)
    weights = weights if filled.all() else np.where(filled, np.ravel(weights), 0)
    return weights, np.ravel(weights) != 0


def read_frames(model: Any, data: Any, extras: dict[str, Any]) -> tuple[Any, Any, dict[str, Any], Schema]:
    """`fit`'s model, data and the arrays that go with them, with DataFrames turned into numbers."""
    if first := _first_frames(data):
        model, *_, schema = read_frames(
            model, first["data"], {name: first[name] for name in first if name != "data"}
        )
        return model, *schema.encode(data, extras), schema
    model = Columns(model) if isinstance(model, dict) else model
    placeholders = list(filter(_is_placeholder, jax.tree.leaves(model, is_leaf=_is_placeholder)))
    frames = {name: as_frame(value) for name, value in {"data": data, **extras}.items()}
    frames = {name: frame for name, frame in frames.items() if frame is not None}
    if not frames and not placeholders:
        return model, data, extras, Schema()
    if len(placeholders) > 1:
        raise ValueError("A model can hold only one Columns. For several such components, use Mixture(columns, k).")
    _require_aligned(data, extras)
    found = {name: [Cells.of_series(series) for series in series_of(frame)] for name, frame in frames.items()}
    if (
        placeholders
        and "data" not in found
        and isinstance(data, np.ndarray | jax.Array | list)
        and not is_traced(data)
    ):
        found["data"] = array_cells(data)
    for name in (name for name, sources in found.items() if not sources):
        raise ValueError(f"{name} have no columns.")
    lengths = {name: len(sources[0].array) for name, sources in found.items()}
    if len(set(lengths.values())) > 1:
        raise ValueError(f"The numbers of rows differ: {lengths}.")

    extras = {
        name: value if name in ("covariates", "labels") else _numbers(value) for name, value in extras.items()
    }
    library = next((str(frame.implementation) for frame in frames.values()), None)
    schema, counted = Schema(library=library if "data" in frames or not placeholders else None), True
    if "data" in found:
        # An intercept that was added to the covariates does not make an empty row any less empty.
        varying = [cells for cells in found.get("covariates", ()) if not (cells.array == 1).all()]
        everything = [*found["data"], *varying, *found.get("labels", ())]
        if all(name in found or extras.get(name) is None for name in ("covariates", "labels")):
            weights, counted = _without_empty_rows(extras.get("weights"), everything)
            extras |= {} if weights is None else {"weights": weights}
            found = {name: [cells.only(counted) for cells in found[name]] for name in found if name != "weights"}
        sources = found["data"]
        if placeholders:
            _require_whole_header(data)
            family, readings = resolve(placeholders[0], sources)
            model = jax.tree.map(
                lambda part: FamilyModel(family) if _is_placeholder(part) else part, model, is_leaf=_is_placeholder
            )
        else:
            readings = read_by(model, sources)
        columns = tuple(
            Column(sources[position].name, categories, family and family.name)
            for position, family, categories in sorted(readings, key=lambda reading: reading.position)
        )
        schema = dataclasses.replace(schema, columns=columns, order=tuple(one.position for one in readings))
        data = schema._rows(sources)
    if "covariates" in found:
        schema = dataclasses.replace(schema, covariates=_covariate_columns(found["covariates"]))
        extras["covariates"] = _design(schema.covariates, found["covariates"], counted)
    if "labels" in found:
        labels, extras["labels"] = _read_labels(found["labels"], getattr(model, "components", None))
        schema = dataclasses.replace(schema, labels=labels)
    return model, data, extras, schema


def _read_labels(sources: list[Cells], components: int | None) -> tuple[Column | None, np.ndarray]:
    """Labels that are text name the first components, in order."""
    cells = sources[0]
    if len(sources) > 1:
        raise ValueError(f"labels must be one column, but have {len(sources)}.")
    if cells.values is None:
        return None, cells.array
    column = Column(cells.name, cells.inferred_categories())
    if components is not None and len(column.categories or ()) > components:
        raise ValueError(f"The labels name {listed(column.categories)}, more than the {components} components.")
    return column, column.read(cells)
