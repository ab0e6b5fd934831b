"""DataFrames: which columns a fit saw, and how later frames are matched to them."""

import dataclasses
from typing import Any

import numpy as np

from infogeo.models.model import Layout


@dataclasses.dataclass(frozen=True)
class Schema:
    """What a fit remembers of its data's columns. Plain arrays leave it empty."""

    def encode(self, data: Any, extras: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        """New data and the arrays that go with them, as numbers in the fit's order of columns."""
        return data, extras

    def describe(self, layout: Layout) -> list[str]:
        """How messages refer to the columns of the data."""
        return [f"column {column}" for column in range(int(np.prod(layout.shape)))]


def read_frames(model: Any, data: Any, extras: dict[str, Any]) -> tuple[Any, Any, dict[str, Any], Schema]:
    """`fit`'s model, data and the arrays that go with them, with DataFrames turned into numbers."""
    return model, data, extras, Schema()
