"""Information geometry on JAX: write a log-partition function, get its geometry, priors and fits."""

from infogeo import families
from infogeo.families.estimates import bayes_density, bayes_estimate, delta_project
from infogeo.families.exponential import ExponentialFamily
from infogeo.families.mixture_family import MixtureFamily
from infogeo.families.products import Independent, Product
from infogeo.families.supports import Integers, Interval
from infogeo.fitting.ending import CollapseError
from infogeo.fitting.fit import Interrupted, fit
from infogeo.fitting.online import Online
from infogeo.fitting.result import Fit
from infogeo.fitting.sharding import shard_rows
from infogeo.geometry.dually_flat import DuallyFlat
from infogeo.geometry.embedded import Embedded
from infogeo.geometry.manifold import Manifold
from infogeo.geometry.measures import PositiveMeasures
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
    "Embedded",
    "ExponentialFamily",
    "Fit",
    "FitWarning",
    "Independent",
    "Integers",
    "Interrupted",
    "Interval",
    "Manifold",
    "Mixture",
    "MixtureFamily",
    "Model",
    "Online",
    "PositiveMeasures",
    "Prior",
    "Product",
    "Regression",
    "Status",
    "bayes_density",
    "bayes_estimate",
    "delta_project",
    "families",
    "fit",
    "shard_rows",
]
