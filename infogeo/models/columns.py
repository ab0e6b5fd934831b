"""A family for each column of a table, to be settled once the data are seen."""

from typing import Any

import equinox as eqx

from infogeo.families.discrete import Categorical
from infogeo.families.exponential import ExponentialFamily
from infogeo.models.model import Layout, Model


def _checked(family: Any, names: tuple[Any, ...]) -> Any:
    if not (family is None or family is Categorical or isinstance(family, ExponentialFamily)):
        raise TypeError(f"Expected a family for {list(names)}, such as ig.families.Poisson(), but got {family!r}.")
    if len(names) > 1 and not isinstance(family, ExponentialFamily):
        raise TypeError(f"The group of columns {list(names)} needs a family, such as MultivariateNormal(d).")
    return family


class Columns(Model):
    """Independent columns, each with its own family. `ig.fit` turns it into a `Product`.

    Args:
        families: A family by column name, or by position for an array. A tuple of names takes one family of
            that many columns. The class `Categorical`, uncalled, makes a category of each distinct value.
        rest: The family of every other column. By default text and categorical columns are `Categorical`,
            booleans and 0/1 `Bernoulli`, whole numbers from 0 to 30 `Poisson`, and other numbers `Normal`.
    """

    groups: tuple[tuple[Any, ...], ...] = eqx.field(static=True)
    families: tuple[Any, ...]
    rest: Any

    def __init__(self, families: dict[Any, Any] | None = None, rest: Any = None):
        if not isinstance(families, dict | None):
            raise TypeError(f"families must map column names to families, not be {families!r}.")
        families = families or {}
        self.groups = tuple(key if isinstance(key, tuple) else (key,) for key in families)
        self.families = tuple(map(_checked, families.values(), self.groups))
        self.rest = _checked(rest, ("rest",))
        names = [name for group in self.groups for name in group]
        for name in {name for name in names if names.count(name) > 1}:
            raise ValueError(f"Column {name!r} is given more than one family.")

    def adapted(self, layout: Layout) -> Model:
        raise ValueError("Columns needs a DataFrame or an array in memory. For other data, use ig.Product.")
