"""Data as users hold them: rows along the first axis, in any numeric dtype, in memory or not."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from infogeo.models.model import Layout, Model
from infogeo.numerics.precision import as_array, require_resolved


class Table(NamedTuple):
    """The fields of a `Block`, as arrays that can be sliced by rows."""

    x: Any
    weights: Any = None
    covariates: Any = None
    offset: Any = None
    labels: Any = None

    @property
    def rows(self) -> int:
        return self.x.shape[0]

    @property
    def layout(self) -> Layout:
        shape = tuple(self.x.shape[1:])
        covariates = None if self.covariates is None else int(np.prod(self.covariates.shape[1:]))
        return Layout(() if shape == (1,) else shape, covariates, self.offset is not None, self.labels is not None)

    @property
    def columns(self) -> int:
        """The numbers in one row, over all the fields."""
        return sum(int(np.prod(field.shape[1:])) for field in self if field is not None)

    def map(self, function: Callable[[Any], Any]) -> "Table":
        return Table(*(None if field is None else function(field) for field in self))

    def read(self, start: int, stop: int) -> "Table":
        return self.map(lambda field: np.asarray(field[start:stop]))


def _require_resolved_columns(integers: np.ndarray, name: str) -> None:
    if np.abs(integers[0].astype(float)).max() > 2**52:  # a column that fails is large in every row
        for column, (low, high) in enumerate(zip(integers.min(0), integers.max(0), strict=True)):
            require_resolved(int(low), int(high), f"Column {column} of {name}")


def _as_field(value: Any, name: str) -> Any:
    if isinstance(value, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(value), np.nan, as_array(value.data, name))
    if hasattr(value, "toarray"):
        raise TypeError(f"{name} is a sparse matrix, and a dense array is required. Pass its `.toarray()`.")
    if type(value) is np.ndarray and value.dtype.kind in "iu" and value.ndim and value.size:
        _require_resolved_columns(value.reshape(len(value), -1), name)
    is_sliceable = isinstance(getattr(value, "dtype", None), np.dtype) and not hasattr(value, "index")
    if isinstance(value, jax.Array) or (is_sliceable and value.dtype.kind in "biuf"):
        return np.asarray(value) if isinstance(value, np.matrix) else value
    return as_array(value, name)


def as_table(data: Any, **extras: Any) -> Table:
    """The data and the arrays that go with them, with their shapes checked. Nothing is read yet."""
    given = {"x": data} | {name: value for name, value in extras.items() if value is not None}
    fields = {name: _as_field(value, "data" if name == "x" else name) for name, value in given.items()}
    shape = fields["x"].shape
    if not shape:
        raise ValueError("data must have one row per observation, but is a single number.")
    if 0 in shape[1:]:
        raise ValueError(f"data have no columns: their shape is {shape}.")
    for name, field in fields.items():
        if tuple(field.shape[:1]) != tuple(shape[:1]):
            raise ValueError(
                f"{name} must have an entry for each of the {shape[0]} rows, but has shape {field.shape}."
            )
        if name in ("weights", "labels") and field.shape[1:] not in ((), (1,)):
            raise ValueError(f"{name} must have one number per row, but has shape {field.shape}.")
    return Table(**fields)


def _is_one_row(model: Model, item: Any) -> bool:
    try:
        model.adapted(Layout(() if item.shape == (1,) else tuple(item.shape)))
    except ValueError:
        return False
    return True


def is_chunked(model: Model, data: Any) -> bool:
    """Whether `data` is a source of chunks. A list of arrays is one unless the model can take each as a row."""
    if isinstance(data, Iterator):
        raise TypeError(
            "data is a one-shot iterator, but a fit passes over the rows many times. Pass a function that returns "
            "a new iterator, or use ig.Online for a stream that can be read only once."
        )
    if isinstance(data, list | tuple):
        first: Any = data[0] if data else None
        return isinstance(first, dict) or (
            np.ndim(first) > 0 and hasattr(first, "shape") and not _is_one_row(model, first)
        )
    if hasattr(data, "shape") or isinstance(data, dict | str | range):
        return False
    return callable(data) or isinstance(data, Iterable)


def _kept(field: Any) -> Any:
    return field.copy() if isinstance(field, np.ndarray) and field.flags.writeable else field


def rereadable(source: Any) -> Callable[[], Iterator[Table]]:
    """Passes over a source whose chunks are arrays, or dicts of `fit`'s arguments `data`, `weights`, …."""
    first: dict[str, Any] = {}

    def one_pass() -> Iterator[Table]:
        chunks: Any = source() if callable(source) else source
        tables = (as_table(**chunk) if isinstance(chunk, dict) else as_table(chunk) for chunk in chunks)
        for index, table in enumerate(table for table in tables if table.rows):
            if table.layout != first.setdefault("layout", table.layout):
                raise ValueError(f"Chunk {index} holds {table.layout}, but the first holds {first['layout']}.")
            for name in ("x", "covariates"):
                dtype = getattr(getattr(table, name), "dtype", np.float32)
                if first.setdefault(name, dtype) == np.float32 and not np.can_cast(dtype, np.float32):
                    raise ValueError(f"Chunk {index} is {dtype}, but the first is float32. Give them one dtype.")
            # Threads still read a chunk while the next is made, perhaps in the same buffer.
            yield table if isinstance(source, list | tuple) else table.map(_kept)

    return one_pass
