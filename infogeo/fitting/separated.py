"""Everything that a fitted separation says of some rows."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from infogeo.fitting.result import Fit
from infogeo.models.separation import SourceSeparation


class Separated(NamedTuple):
    """One row for each row of the data."""

    means: Any
    """The sources' posterior means, shape (rows, sources)."""
    variances: Any
    """Their posterior variances."""
    labels: Any
    """Each source's most likely component: the segmentation. Under `jit`, −1 for a row that cannot be scored."""
    denoised: Any
    """The posterior mean of the sensors without their noise, shape (rows, sensors)."""


def separate(fit: Fit, x: Any) -> Separated:
    """The sources behind the rows of `x`, their uncertainty and segmentation, and the denoised signals."""
    if not isinstance(getattr(fit, "model", None), SourceSeparation):
        raise TypeError("separate needs the result of fitting a SourceSeparation.")
    found = Separated(*fit._score("separated", x))
    arrays = jnp if isinstance(found.labels, jax.Array) else np
    return found._replace(labels=arrays.nan_to_num(found.labels, nan=-1).astype(np.int32))
