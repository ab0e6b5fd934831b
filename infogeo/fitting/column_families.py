"""Which family reads each column, and with which categories."""

from typing import Any, NamedTuple

import equinox as eqx
import numpy as np

from infogeo.families.discrete import Bernoulli, Categorical, Poisson
from infogeo.families.exponential import ExponentialFamily
from infogeo.families.normal import Normal
from infogeo.families.products import Independent, Product
from infogeo.fitting.cells import Cells, listed
from infogeo.models.columns import Columns
from infogeo.models.family import FamilyModel
from infogeo.models.mixture import Mixture
from infogeo.models.regression import Regression

_SMALL_COUNT = 30  # up to here, whole numbers are so often tied that normal components would shrink onto them


class Reading(NamedTuple):
    """How one column of the data is read."""

    position: int
    family: ExponentialFamily | None
    categories: tuple[Any, ...] | None


def family_of(model: Any) -> ExponentialFamily | None:
    """The family of a model's rows, if it has just one."""
    if isinstance(model, Mixture):
        return family_of(model.parts.models[0]) if len(model.parts.models) == 1 else None
    if isinstance(model, FamilyModel | Regression):
        return model.family
    return model if isinstance(model, ExponentialFamily) else None


def _width(family: ExponentialFamily, available: int) -> int:
    """A user's family may leave its number of columns to the data."""
    return available if family.observation and family.observation.event_shape is None else family.columns


def _owners(family: ExponentialFamily, available: int) -> list[Any]:
    """The innermost family of each column."""
    if isinstance(family, Independent):
        return _owners(family.family, available) * family.copies
    if isinstance(family, Product):
        return [owner for part in family.families for owner in _owners(part, available)]
    return [family] * _width(family, available)


def _categories(cells: Cells, family: Any) -> tuple[Any, ...] | None:
    """The categories that a family's codes stand for, or None if the column is read as numbers."""
    classes = family.classes if isinstance(family, Categorical) else 2 if isinstance(family, Bernoulli) else None
    if classes is None or cells.values is None:
        return None
    for candidate in (cells.seen(), cells.values if cells.declared else ()):
        if len(candidate) == classes:
            return candidate
    found = cells.categories()
    raise ValueError(
        f"Column {cells.name!r} has {len(found)} categories, {listed(found)}, but its {family.name} has {classes}."
    )


def read_by(model: Any, columns: list[Cells]) -> list[Reading]:
    """The readings of a model that takes the columns in order."""
    family = family_of(model)
    owners = [None] * len(columns) if family is None else _owners(family, len(columns))
    if len(owners) != len(columns):
        raise ValueError(
            f"The family takes {len(owners)} column(s), but the data have {len(columns)}: "
            f"{listed(cells.name for cells in columns)}. Select the columns, or give each a family with ig.Columns."
        )
    pairs = zip(columns, owners, strict=True)
    return [Reading(place, owner, _categories(cells, owner)) for place, (cells, owner) in enumerate(pairs)]


def _settled(cells: Cells, family: Any) -> tuple[ExponentialFamily, tuple[Any, ...] | None]:
    """The family of a column that was given None or the class `Categorical`, and its categories."""
    present = cells.array[~np.isnan(cells.array)]
    if not len(present):
        raise ValueError(f"Column {cells.name!r} has no values: it is missing in every row. Drop it.")
    if family is None and cells.values is None:
        if present.min() < 0 or present.max() > _SMALL_COUNT or (present % 1).any():
            return Normal(), None
        return Bernoulli() if present.max() <= 1 else Poisson(), None
    categories = cells.inferred_categories() if family is None else cells.categories()
    if len(categories) == 1:
        raise ValueError(f"Column {cells.name!r} is constant: it is {categories[0]!r} in every row. Drop it.")
    return Categorical(len(categories)), categories


def resolve(placeholder: Columns, columns: list[Cells]) -> tuple[ExponentialFamily, list[Reading]]:
    """The family that `Columns` means for these data, and its readings in its own order of columns.

    Columns of one family go side by side in an `Independent`, so the program grows only with the kinds.
    """
    place = {cells.name: position for position, cells in enumerate(columns)}
    given = dict(zip(placeholder.groups, placeholder.families, strict=True))
    named = {name for group in given for name in group}
    if absent := [name for name in named if name not in place]:
        raise ValueError(f"The data have no column {absent[0]!r}. Their columns are {listed(place)}.")
    given |= {(name,): placeholder.rest for name in place if name not in named}

    kinds: list[tuple[ExponentialFamily, list[list[Reading]]]] = []
    for group in sorted(given, key=lambda group: place[group[0]]):
        family, own = given[group], [columns[place[name]] for name in group]
        if isinstance(family, ExponentialFamily):
            family = family._reading((len(own),)) if len(own) > 1 else family
            readings = read_by(family, own)
        else:
            family, categories = _settled(own[0], family)
            readings = [Reading(0, family, categories)]
        copies = next((copies for kind, copies in kinds if eqx.tree_equal(kind, family) is True), None)
        if copies is None:
            kinds.append((family, copies := []))
        copies.append([reading._replace(position=place[group[reading.position]]) for reading in readings])
    parts = [family if len(copies) == 1 else Independent(family, len(copies)) for family, copies in kinds]
    readings = [reading for _, copies in kinds for copy in copies for reading in copy]
    return parts[0] if len(parts) == 1 else Product(*parts), readings
