"""From what users hand to `fit` to a `Model`."""

from typing import Any

from infogeo.families.exponential import ExponentialFamily
from infogeo.geometry.submanifolds import Curved
from infogeo.models.columns import Columns
from infogeo.models.curved import CurvedModel
from infogeo.models.family import FamilyModel
from infogeo.models.model import Model


def as_model(model: Any) -> Model:
    if isinstance(model, Model):
        return model
    if isinstance(model, ExponentialFamily):
        return FamilyModel(model)
    if isinstance(model, dict):
        return Columns(model)
    if isinstance(model, Curved):
        return CurvedModel(model)
    raise TypeError(f"Expected a family or a model, such as ig.families.Normal(), but got {model!r}.")
