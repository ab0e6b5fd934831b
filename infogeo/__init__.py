"""Information geometry on JAX: write a log-partition function, get its geometry, priors and fits."""

from infogeo import families
from infogeo.families.estimates import bayes_density, bayes_estimate, delta_project
from infogeo.families.exponential import ExponentialFamily
from infogeo.families.integrated import Truncated
from infogeo.families.max_entropy import max_entropy
from infogeo.families.mixture_family import MixtureFamily
from infogeo.families.products import Independent, Product
from infogeo.families.subfamily import Subfamily
from infogeo.families.supports import Integers, Interval
from infogeo.families.transformed import Transformed
from infogeo.fitting.contingency import fit_table
from infogeo.fitting.ending import CollapseError
from infogeo.fitting.evidence import choose_strength, laplace
from infogeo.fitting.fit import Interrupted, fit
from infogeo.fitting.online import Online
from infogeo.fitting.result import Fit
from infogeo.fitting.saving import load
from infogeo.fitting.selection import select
from infogeo.fitting.separated import separate
from infogeo.fitting.sharding import shard_rows
from infogeo.geometry.dually_flat import DuallyFlat
from infogeo.geometry.embedded import Embedded
from infogeo.geometry.manifold import Manifold
from infogeo.geometry.measures import PositiveMeasures
from infogeo.geometry.projection import alternate, e_project, m_project
from infogeo.geometry.submanifolds import Curved, EFlat, MFlat
from infogeo.models.columns import Columns
from infogeo.models.log_linear import LogLinear
from infogeo.models.mixture import Mixture
from infogeo.models.model import Model, Step
from infogeo.models.regression import Regression
from infogeo.models.separation import SourceSeparation
from infogeo.models.sets import Coarsened, SetValued
from infogeo.models.student import StudentT
from infogeo.numerics.status import DegenerateError, FitWarning, Status
from infogeo.priors.normalising import ImproperPriorError
from infogeo.priors.prior import Prior
from infogeo.priors.references import References

__all__ = [
    "Coarsened",
    "CollapseError",
    "Columns",
    "Curved",
    "DegenerateError",
    "DuallyFlat",
    "EFlat",
    "Embedded",
    "ExponentialFamily",
    "Fit",
    "FitWarning",
    "ImproperPriorError",
    "Independent",
    "Integers",
    "Interrupted",
    "Interval",
    "LogLinear",
    "MFlat",
    "Manifold",
    "Mixture",
    "MixtureFamily",
    "Model",
    "Online",
    "PositiveMeasures",
    "Prior",
    "Product",
    "References",
    "Regression",
    "SetValued",
    "SourceSeparation",
    "Status",
    "Step",
    "StudentT",
    "Subfamily",
    "Transformed",
    "Truncated",
    "alternate",
    "bayes_density",
    "bayes_estimate",
    "choose_strength",
    "delta_project",
    "e_project",
    "families",
    "fit",
    "fit_table",
    "laplace",
    "load",
    "m_project",
    "max_entropy",
    "select",
    "separate",
    "shard_rows",
]
