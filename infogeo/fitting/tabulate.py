"""A fit's parameters as a labelled table."""

import importlib.util
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from infogeo.families.discrete import Bernoulli, Categorical
from infogeo.families.exponential import NamedFamily
from infogeo.families.products import Independent, Product
from infogeo.fitting.column_families import family_of
from infogeo.fitting.schema import Column, Schema
from infogeo.models.components import Copies
from infogeo.models.family import FamilyModel
from infogeo.models.mixture import Mixture

_AXES_OVER_COLUMNS = {"mixing": 1, "mean": 1, "scatter": 2, "noise_variance": 1, "noise_covariance": 2}


class _Line(NamedTuple):
    column: str
    family: str
    parameter: str
    values: np.ndarray
    """One per component."""


def _entries(name: str, values: np.ndarray, labels: list[Any]) -> Iterator[tuple[tuple[int, ...], str, np.ndarray]]:
    """Each entry of a parameter with a leading axis over components. `labels` name its first axes, or are None."""
    for index in np.ndindex(values.shape[1:]):
        named = [own[place] if own else place for place, own in zip(index, [*labels, *[None] * 8], strict=False)]
        yield index, f"{name}[{', '.join(map(str, named))}]" if index else name, values[(slice(None), *index)]


def _family_lines(family: Any, params: dict[str, Any], columns: list[Column]) -> Iterator[_Line]:
    if isinstance(family, Independent):
        width = family.family.columns
        for copy in range(family.copies):
            own = {name: values[:, copy] for name, values in params.items()}
            yield from _family_lines(family.family, own, columns[copy * width : (copy + 1) * width])
        return
    if isinstance(family, Product):
        for part, own, part_columns in zip(
            family.families,
            family._by_name(params),
            _split(columns, family),
            strict=True,  # type: ignore
        ):
            yield from _family_lines(part, own, part_columns)
        return
    names = [str(column.name) for column in columns]
    for name, values in params.items():
        by_column = isinstance(family, NamedFamily) and name != "theta" and len(columns) > 1
        if by_column and values.shape[1:] in ((len(columns),), (len(columns),) * 2):
            for place, column in enumerate(names):
                for _, label, own in _entries(name, values[:, place], [names]):
                    yield _Line(column, family.name, label, own)
            continue
        categories = columns[0].categories
        name = f"{name}[{categories[1]}]" if isinstance(family, Bernoulli) and categories else name
        for _, label, own in _entries(name, values, [categories] if isinstance(family, Categorical) else []):
            yield _Line(", ".join(names), family.name, label, own)


def _split(columns: list[Column], family: Product) -> list[list[Column]]:
    ends = np.cumsum([part.columns for part in family.families])
    return [columns[end - part.columns : end] for part, end in zip(family.families, ends, strict=True)]


def _model_lines(model: Any, params: dict[str, np.ndarray], schema: Schema) -> Iterator[_Line]:
    family = family_of(model)
    columns = [column._replace(name="") if column.name is None else column for column in schema.modelled]
    if isinstance(model, FamilyModel):
        columns = columns or [Column(place) for place in range(model.family.columns)]
        lines = list(_family_lines(model.family, params, columns))
        places = {str(column.name): place for place, column in enumerate(schema.columns)}
        yield from sorted(lines, key=lambda line: places.get(line.column, len(places)))
        return
    names, owner = (
        [str(column.name) for column in columns],
        type(model).__name__.removesuffix("Model") if family is None else family.name,
    )
    for name, values in params.items():
        labels = [schema.terms] if name == "coefficients" else [names] * _AXES_OVER_COLUMNS.get(name, 0)
        labels = [own for own in labels if values.shape[1:2] == (len(own),)]
        for _, label, own in _entries(name, values, labels):
            yield _Line(names[0] if len(names) == 1 else "", owner, label, own)


def as_dataframe(columns: dict[str, Any], library: str | None) -> Any:
    import narwhals as nw

    installed = [name for name in (library, "pandas", "polars") if name and importlib.util.find_spec(name)]
    if not installed:
        raise ImportError("A table needs pandas or Polars. Install either, or read `params`.")
    return nw.from_dict(columns, backend=installed[0]).to_native()  # type: ignore


def _has_copies(model: Any) -> bool:
    return isinstance(model, Mixture) and isinstance(model.parts, Copies)


def component_names(model: Any, schema: Schema) -> list[str]:
    """What the labels called each of a mixture's components, or else its number."""
    named = (schema.labels and schema.labels.categories) or ()
    count = model.components if isinstance(model, Mixture) else 1
    return [*map(str, named), *(f"component {place}" for place in range(len(named), count))]


def component_lines(model: Any, params: dict[str, Any], schema: Schema) -> list[_Line]:
    """A line for each number in `params`, with a value for each of a mixture's components."""
    names = sorted(params, key=lambda name: not name.startswith("mean"))
    params = {name: np.asarray(params[name], np.float64) for name in names}
    if not _has_copies(model):
        return list(_model_lines(model, {name: values[None] for name, values in params.items()}, schema))
    lines = [_Line("", "Mixture", "weights", params.pop("weights"))] if "weights" in params else []
    return [*lines, *_model_lines(model.parts.model, params, schema)]


def tabulate(model: Any, params: dict[str, Any], schema: Schema) -> Any:
    """`component_lines` as a DataFrame, of the library that the data came in."""
    lines = component_lines(model, params, schema)
    table: dict[str, Any] = {field: [getattr(line, field) for line in lines] for field in _Line._fields[:3]}
    headings = component_names(model, schema) if _has_copies(model) else ["value"]
    headings = [f"component {name}" if name in table else name for name in headings]
    values = np.array([line.values for line in lines]).T
    return as_dataframe(table | dict(zip(headings, values, strict=True)), schema.library)
