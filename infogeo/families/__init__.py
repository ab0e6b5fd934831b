"""The built-in exponential families."""

from infogeo.families.bounded import ContinuousBernoulli, GeneralizedDirichlet, Ising, Multinomial
from infogeo.families.conway_maxwell import ConwayMaxwellPoisson
from infogeo.families.directional import VonMises, VonMisesFisher
from infogeo.families.discrete import Bernoulli, Binomial, Categorical, Poisson
from infogeo.families.gamma_kin import Chi, ChiSquare, InverseGamma, Laplace, Pareto, Rayleigh, Weibull
from infogeo.families.inverse_gaussian import GeneralizedInverseGaussian, InverseGaussian
from infogeo.families.normal import MultivariateNormal, Normal
from infogeo.families.normal_kin import (
    ComplexNormal,
    HalfNormal,
    LogNormal,
    NormalKnownMean,
    NormalKnownVariance,
    SoftplusNormal,
)
from infogeo.families.positive import Exponential, Gamma
from infogeo.families.simplex import Beta, Dirichlet
from infogeo.families.unbounded_counts import Geometric, Logarithmic, NegativeBinomial
from infogeo.families.wishart import InverseWishart, NormalGamma, NormalInverseWishart, NormalWishart, Wishart

__all__ = [
    "Bernoulli",
    "Beta",
    "Binomial",
    "Categorical",
    "Chi",
    "ChiSquare",
    "ComplexNormal",
    "ContinuousBernoulli",
    "ConwayMaxwellPoisson",
    "Dirichlet",
    "Exponential",
    "Gamma",
    "GeneralizedDirichlet",
    "GeneralizedInverseGaussian",
    "Geometric",
    "HalfNormal",
    "InverseGamma",
    "InverseGaussian",
    "InverseWishart",
    "Ising",
    "Laplace",
    "LogNormal",
    "Logarithmic",
    "Multinomial",
    "MultivariateNormal",
    "NegativeBinomial",
    "Normal",
    "NormalGamma",
    "NormalInverseWishart",
    "NormalKnownMean",
    "NormalKnownVariance",
    "NormalWishart",
    "Pareto",
    "Poisson",
    "Rayleigh",
    "SoftplusNormal",
    "VonMises",
    "VonMisesFisher",
    "Weibull",
    "Wishart",
]
