"""Information geometry on JAX: write a log-partition function, get its geometry, priors and fits."""

from infogeo import families
from infogeo.families.exponential import ExponentialFamily
from infogeo.families.products import Independent, Product
from infogeo.geometry.dually_flat import DuallyFlat
from infogeo.geometry.manifold import Manifold
from infogeo.numerics.status import FitWarning, Status
from infogeo.priors.prior import Prior

__all__ = [
    "DuallyFlat",
    "ExponentialFamily",
    "FitWarning",
    "Independent",
    "Manifold",
    "Prior",
    "Product",
    "Status",
    "families",
]
