"""Information geometry on JAX: write a log-partition function, get its geometry, priors and fits."""

from infogeo import families
from infogeo.families.exponential import ExponentialFamily
from infogeo.families.products import Independent, Product
from infogeo.fitting.ending import CollapseError
from infogeo.fitting.fit import Interrupted, fit
from infogeo.fitting.online import Online
from infogeo.fitting.result import Fit
from infogeo.fitting.sharding import shard_rows
from infogeo.geometry.dually_flat import DuallyFlat
from infogeo.geometry.manifold import Manifold
from infogeo.models.columns import Columns
from infogeo.models.mixture import Mixture
from infogeo.models.model import Model
from infogeo.models.regression import Regression
from infogeo.numerics.status import DegenerateError, FitWarning, Status
from infogeo.priors.prior import Prior

__all__ = [
    "CollapseError",
    "Columns",
    "DegenerateError",
    "DuallyFlat",
    "ExponentialFamily",
    "Fit",
    "FitWarning",
    "Independent",
    "Interrupted",
    "Manifold",
    "Mixture",
    "Model",
    "Online",
    "Prior",
    "Product",
    "Regression",
    "Status",
    "families",
    "fit",
    "shard_rows",
]
