"""The built-in exponential families."""

from infogeo.families.discrete import Bernoulli, Binomial, Categorical, Poisson
from infogeo.families.normal import MultivariateNormal, Normal
from infogeo.families.positive import Exponential, Gamma

__all__ = [
    "Bernoulli",
    "Binomial",
    "Categorical",
    "Exponential",
    "Gamma",
    "MultivariateNormal",
    "Normal",
    "Poisson",
]
