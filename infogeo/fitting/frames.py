"""The DataFrames that a fit is given, as numbers and a `Schema`."""

from typing import Any

import jax
import numpy as np

from infogeo.fitting.cells import Cells, array_cells, as_frame, listed, series_of
from infogeo.fitting.column_families import read_by, resolve
from infogeo.fitting.schema import (
    Column,
    Schema,
    as_numbers,
    chunks_of,
    design_matrix,
    has_frames,
    require_aligned,
    without_empty_rows,
)
from infogeo.models.columns import Columns
from infogeo.models.family import FamilyModel
from infogeo.numerics.precision import is_traced

_Found = dict[str, list[Cells]]


def _is_placeholder(part: Any) -> bool:
    return isinstance(part, Columns)


def _require_whole_header(data: Any) -> None:
    """Under a header with too few fields pandas moves the first columns into the index, and the rest look sound."""
    index: Any = getattr(data, "index", None)
    if not hasattr(index, "names") or any(index.names) or not len(index):
        return
    # A title or a code fence makes one column, and Excel's "sep=," two.
    if index.is_unique and not (index.nlevels > 1 and data.shape[1:] in ((1,), (2,))):
        return
    if isinstance(np.array(index[0], object).flat[0], str):
        raise ValueError(
            f"The frame's index holds text such as {index[0]!r}, as when a line stands above a file's header, "
            f"and its columns are {listed(data.columns)}. Skip that line or, if they are right, reset the index."
        )


def _covariate_columns(sources: list[Cells]) -> tuple[Column, ...]:
    """Indicators for categories. They leave one out, except for the first column of a design with no constant."""
    numeric = (cells.array[~np.isnan(cells.array)] for cells in sources if cells.values is None)
    has_constant, columns = any(len(values) and values.min() == values.max() != 0 for values in numeric), []
    for cells in sources:
        categories = None if cells.values is None else cells.inferred_categories()
        columns.append(Column(cells.name, categories, baseline=has_constant and categories is not None))
        has_constant |= categories is not None
    return tuple(columns)


def _label_column(sources: list[Cells], components: int | None) -> Column | None:
    """Labels that are text name the first components, in order."""
    cells = sources[0]
    if len(sources) > 1:
        raise ValueError(f"labels must be one column, but have {len(sources)}.")
    if cells.values is None:
        return None
    column = Column(cells.name, cells.inferred_categories())
    if components is not None and len(column.categories or ()) > components:
        raise ValueError(f"The labels name {listed(column.categories)}, more than the {components} components.")
    return column


def _read_data(model: Any, sources: list[Cells]) -> tuple[Any, tuple[Column, ...], tuple[int, ...]]:
    """The model with any `Columns` settled, how each column is read, and the order in which it takes them."""
    parts, structure = jax.tree.flatten(model, is_leaf=_is_placeholder)
    if placeholders := list(filter(_is_placeholder, parts)):
        if len(placeholders) > 1:
            raise ValueError("A model can hold only one Columns. For several components, use Mixture(columns, k).")
        family, readings = resolve(placeholders[0], sources)
        model = structure.unflatten([FamilyModel(family) if _is_placeholder(part) else part for part in parts])
    else:
        readings = read_by(model, sources)
    columns = tuple(
        Column(sources[position].name, categories, family and family.name)
        for position, family, categories in sorted(readings, key=lambda reading: reading.position)
    )
    return model, columns, tuple(reading.position for reading in readings)


def _counted_rows(found: _Found, extras: dict[str, Any]) -> tuple[Any, Any]:
    """The weights, with 0 for empty rows, and which rows count."""
    weights, lengths = as_numbers(extras.get("weights")), {name: len(own[0].array) for name, own in found.items()}
    if len(set(lengths.values())) > 1:
        raise ValueError(f"The numbers of rows differ: {lengths}.")
    unread = [name for name in ("covariates", "labels") if extras.get(name) is not None and name not in found]
    if unread or "data" not in found:
        return weights, np.True_
    # An intercept that was added to the covariates does not make an empty row any less empty.
    varying = [cells for cells in found.get("covariates", ()) if not (cells.array == 1).all()]
    return without_empty_rows(weights, [*found["data"], *varying, *found.get("labels", ())])


def _gather(model: Any, data: Any, extras: dict[str, Any]) -> tuple[_Found, str | None, Any, Any]:
    """The columns of each argument that has any, their library, the weights, and which rows count."""
    require_aligned(data, extras)
    given = {"data": data, "covariates": extras.get("covariates"), "labels": extras.get("labels")}
    frames = {name: frame for name, value in given.items() if (frame := as_frame(value)) is not None}
    found = {name: list(map(Cells.of_series, series_of(frame))) for name, frame in frames.items()}
    library = next((str(frame.implementation) for frame in frames.values()), None)
    if any(map(_is_placeholder, jax.tree.leaves(model, is_leaf=_is_placeholder))):
        _require_whole_header(data)
        if isinstance(data, np.ndarray | jax.Array | list) and not is_traced(data):
            found["data"], library = array_cells(data), None
    for name in (name for name, sources in found.items() if not sources):
        raise ValueError(f"The {name} have no columns.")
    weights, counted = _counted_rows(found, extras)
    found = {name: [cells.only(counted) for cells in sources] for name, sources in found.items()}
    return found, library, weights, counted


def _gather_chunks(model: Any, source: Any) -> tuple[_Found, str | None]:
    """The first chunk's columns and the values that later ones add, so that row order settles nothing."""
    gathered = (_gather(model, *chunk) for chunk in chunks_of(source))
    found, library, *_ = next(gathered)
    for later, *_ in gathered:
        for name, sources in found.items():
            by_name = {cells.name: cells for cells in later.get(name, ())}
            found[name] = [own.extended(by_name[own.name]) if own.name in by_name else own for own in sources]
    return found, library


def _settle(model: Any, found: _Found, library: str | None) -> tuple[Any, Schema]:
    model, columns, order = _read_data(model, found["data"]) if "data" in found else (model, (), ())
    labels = _label_column(found["labels"], getattr(model, "components", None)) if "labels" in found else None
    return model, Schema(columns, order, _covariate_columns(found.get("covariates", [])), labels, library)


def read_frames(model: Any, data: Any, extras: dict[str, Any]) -> tuple[Any, Any, dict[str, Any], Schema]:
    """`fit`'s model, data and the arrays that go with them, with DataFrames turned into numbers."""
    model = Columns(model) if isinstance(model, dict) else model
    if has_frames(data):
        model, schema = _settle(model, *_gather_chunks(model, data))
        return model, *schema.encode(data, extras), schema
    found, library, weights, counted = _gather(model, data, extras)
    model, schema = _settle(model, found, library)
    extras = extras | {"weights": weights, "offset": as_numbers(extras.get("offset"))}
    if "covariates" in found:
        extras["covariates"] = design_matrix(schema.covariates, found["covariates"], counted)
    if "labels" in found:
        extras["labels"] = (schema.labels or Column(None)).read(found["labels"][0])
    return model, schema.rows(found["data"]) if schema.columns else data, extras, schema
