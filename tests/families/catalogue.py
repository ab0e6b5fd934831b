"""Every family of the suite, with its parameters and the outside references for it."""

import dataclasses
from typing import Any

import jax.numpy as jnp
import numpy as np
from scipy import special, stats

import infogeo as ig
from infogeo import families as f
from infogeo.families.integrated import Truncated
from infogeo.families.subfamily import Subfamily
from infogeo.families.supports import Integers, Interval
from infogeo.families.transformed import Transformed

S2 = np.array([[2.0, 0.6], [0.6, 0.5]])
S3 = np.array([[2.0, 0.6, -0.3], [0.6, 1.0, 0.1], [-0.3, 0.1, 0.7]])
TURN = np.array([[0.0, 0.4], [-0.4, 0.0]])
COUNTS = np.arange(400.0)


@dataclasses.dataclass
class Case:
    family: Any
    params: dict
    law: Any
    """A frozen SciPy distribution, or the log-density of one observation written from its definition."""
    support: Any = None
    """The ends of an interval or an array of states, where the density can be summed."""
    spread: float = 6.0
    """How far the unconstrained coordinates of the wide round trip reach."""


def normalised(log_kernel, states):
    total = special.logsumexp([log_kernel(state) for state in states])
    return lambda x: log_kernel(x) - total


def grid(*axes):
    return np.stack(np.meshgrid(*axes), -1).reshape(-1, len(axes)).astype(float)


def broken_stick(x):
    left = 1 - x[0]
    return stats.beta(2, 5).logpdf(x[0]) + stats.beta(3, 1.5).logpdf(x[1] / left) - np.log(left)


def complex_normal(x):
    gap, covariance = x[:2] + 1j * x[2:] - np.array([1 + 3j, 2 - 1j]), S2 + 1j * TURN
    return -(gap.conj() @ np.linalg.solve(covariance, gap) + np.log(np.linalg.det(np.pi * covariance))).real


def normal_over(matrix_law, covariance):
    return lambda x: (
        matrix_law.logpdf(x[1:]) + stats.multivariate_normal([1, -2], covariance(x[1:]) / 3).logpdf(x[0])
    )


def spins(x):
    return x @ [0.3, -0.5, 0.1] + 0.7 * x[0] * x[1] - 0.4 * x[1] * x[2]


LINE, HALF, UNIT = (-np.inf, np.inf), (0, np.inf), (0, 1)
TALLIES = np.array([row for row in grid(*[range(6)] * 3) if row.sum() == 5])
SPINS = grid(*[[-1, 1]] * 3)
JOINT = {"mean": [1, -2], "count": 3, "degrees_of_freedom": 7.5, "scale": S2}

CASES = {
    "Bernoulli": Case(f.Bernoulli(), {"probability": 0.3}, stats.bernoulli(0.3), COUNTS),
    "Beta": Case(f.Beta(), {"a": 2, "b": 3.5}, stats.beta(2, 3.5), UNIT),
    "Binomial": Case(f.Binomial(7), {"probability": 0.3}, stats.binom(7, 0.3), COUNTS),
    "Categorical": Case(
        f.Categorical(3),
        {"probability": [0.2, 0.5, 0.3]},
        stats.rv_discrete(values=([0, 1, 2], [0.2, 0.5, 0.3])),
        COUNTS,
    ),
    "Chi": Case(f.Chi(), {"degrees_of_freedom": 3.5}, stats.chi(3.5), HALF),
    "ChiSquare": Case(f.ChiSquare(), {"degrees_of_freedom": 3.5}, stats.chi2(3.5), HALF),
    "ComplexNormal": Case(
        f.ComplexNormal(2),
        {"mean": [1, 2, 3, -1], "covariance_real": S2, "covariance_imaginary": TURN},
        complex_normal,
        spread=1.5,
    ),
    "ContinuousBernoulli": Case(
        f.ContinuousBernoulli(),
        {"probability": special.expit(-3)},
        stats.truncexpon(3, scale=1 / 3),
        UNIT,
        spread=300,
    ),
    "ConwayMaxwellPoisson": Case(
        f.ConwayMaxwellPoisson(),
        {"rate": 2.5, "dispersion": 0.6},
        normalised(lambda x: x * np.log(2.5) - 0.6 * special.gammaln(x + 1), COUNTS),
        COUNTS,
        spread=1.5,
    ),
    "Dirichlet": Case(f.Dirichlet(3), {"concentration": [2, 0.7, 4]}, stats.dirichlet([2, 0.7, 4])),
    "Exponential": Case(f.Exponential(), {"rate": 2}, stats.expon(scale=0.5), HALF),
    "Gamma": Case(f.Gamma(), {"shape": 2.5, "rate": 2}, stats.gamma(2.5, scale=0.5), HALF),
    "GeneralizedDirichlet": Case(f.GeneralizedDirichlet(3), {"a": [2, 3], "b": [5, 1.5]}, broken_stick),
    "GeneralizedInverseGaussian": Case(
        f.GeneralizedInverseGaussian(),
        {"p": 1.3, "a": 4, "b": 1},
        stats.geninvgauss(1.3, 2, scale=0.5),
        HALF,
        spread=3,
    ),
    "Geometric": Case(f.Geometric(), {"probability": 0.3}, stats.geom(0.3, loc=-1), COUNTS, spread=4),
    "HalfNormal": Case(f.HalfNormal(), {"scale": 2}, stats.halfnorm(scale=2), HALF),
    "InverseGamma": Case(f.InverseGamma(), {"shape": 3.5, "scale": 2}, stats.invgamma(3.5, scale=2), HALF),
    "InverseGaussian": Case(f.InverseGaussian(), {"mean": 2, "shape": 5}, stats.invgauss(0.4, scale=5), HALF),
    "InverseWishart": Case(
        f.InverseWishart(2), {"degrees_of_freedom": 7.5, "scale": S2}, stats.invwishart(7.5, S2).logpdf, spread=2
    ),
    "Ising": Case(
        f.Ising(3, [(0, 1), (2, 1)]),
        {"field": [0.3, -0.5, 0.1], "coupling": [0.7, -0.4]},
        normalised(spins, SPINS),
        SPINS,
        spread=1.5,
    ),
    "Laplace": Case(f.Laplace(1), {"scale": 2}, stats.laplace(1, 2), LINE),
    "LogNormal": Case(f.LogNormal(), {"mean": 1, "variance": 0.25}, stats.lognorm(0.5, scale=np.e), HALF, spread=4),
    "Logarithmic": Case(f.Logarithmic(), {"probability": 0.8}, stats.logser(0.8), COUNTS, spread=2),
    "Multinomial": Case(
        f.Multinomial(5, 3), {"probability": [0.2, 0.5, 0.3]}, stats.multinomial(5, [0.2, 0.5, 0.3]), TALLIES
    ),
    "MultivariateNormal": Case(
        f.MultivariateNormal(2),
        {"mean": [1, -2], "covariance": S2},
        stats.multivariate_normal([1, -2], S2),
        spread=1.5,
    ),
    "NegativeBinomial": Case(
        f.NegativeBinomial(2.5), {"probability": 0.3}, stats.nbinom(2.5, 0.3), COUNTS, spread=4
    ),
    "Normal": Case(f.Normal(), {"mean": 1, "variance": 4}, stats.norm(1, 2), LINE, spread=4),
    "NormalGamma": Case(
        f.NormalGamma(),
        {"mean": 1, "count": 3, "shape": 2.5, "rate": 2},
        lambda x: stats.gamma(2.5, scale=0.5).logpdf(x[1]) + stats.norm(1, (3 * x[1]) ** -0.5).logpdf(x[0]),
        spread=2,
    ),
    "NormalInverseWishart": Case(
        f.NormalInverseWishart(2), JOINT, normal_over(stats.invwishart(7.5, S2), np.asarray), spread=1.2
    ),
    "NormalKnownMean": Case(
        f.NormalKnownMean([1, -2]), {"covariance": S2}, stats.multivariate_normal([1, -2], S2), spread=2
    ),
    "NormalKnownVariance": Case(
        f.NormalKnownVariance(S2), {"mean": [1, -2]}, stats.multivariate_normal([1, -2], S2)
    ),
    "NormalWishart": Case(
        f.NormalWishart(2), JOINT, normal_over(stats.wishart(7.5, S2), np.linalg.inv), spread=1.2
    ),
    "Pareto": Case(f.Pareto(2), {"shape": 3}, stats.pareto(3, scale=2), (2, np.inf)),
    "Poisson": Case(f.Poisson(), {"rate": 3.5}, stats.poisson(3.5), COUNTS),
    "Rayleigh": Case(f.Rayleigh(), {"scale": 2}, stats.rayleigh(scale=2), HALF),
    "SoftplusNormal": Case(
        f.SoftplusNormal(2.0),
        {"mean": 1},
        lambda x: stats.norm(1, 2**0.5).logpdf(np.log(np.expm1(x))) + x - np.log(np.expm1(x)),
        HALF,
    ),
    "VonMises": Case(
        f.VonMises(), {"mean": 1, "concentration": 3}, stats.vonmises(3, 1), (-np.pi, np.pi), spread=300
    ),
    "VonMisesFisher": Case(
        f.VonMisesFisher(3),
        {"mean": [0.6, 0, -0.8], "concentration": 4},
        stats.vonmises_fisher([0.6, 0, -0.8], 4),
        spread=300,
    ),
    "Weibull": Case(f.Weibull(1.7), {"scale": 2}, stats.weibull_min(1.7, scale=2), HALF),
    "Wishart": Case(f.Wishart(3), {"degrees_of_freedom": 5.5, "scale": S3}, stats.wishart(5.5, S3), spread=1.5),
    "Transformed": Case(
        Transformed(f.Gamma(), jnp.log, jnp.exp), {"shape": 2.5, "rate": 1}, stats.loggamma(2.5).logpdf, (-40, 6)
    ),
    "Subfamily": Case(
        Subfamily.constraining(f.Beta(), tied=[(0, 1)]), {"theta": [1.5]}, stats.beta(2.5, 2.5), UNIT
    ),
    "Truncated": Case(
        Truncated(f.Normal(), Interval(0, 3)), {"theta": [1, -0.5]}, stats.truncnorm(-1, 2, loc=1), (0, 3), spread=2
    ),
    "FromStatistic": Case(
        ig.ExponentialFamily.from_statistic(jnp.abs, Integers(-np.inf, terms=512)),
        {"theta": [-0.7]},
        stats.dlaplace(0.7),
        COUNTS - 200,
    ),
    "Product": Case(
        ig.Product(f.Rayleigh(), ig.Independent(f.Geometric(), 2)),
        {"scale_0": 2, "probability_1": [0.3, 0.6]},
        lambda x: stats.rayleigh(scale=2).logpdf(x[0]) + stats.geom([0.3, 0.6], loc=-1).logpmf(x[1:]).sum(),
        spread=4,
    ),
}
