"""What must hold for every model, and through every interface."""

import dataclasses
import functools
import re
import warnings
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from scipy import special, stats

import infogeo as ig
from infogeo.numerics.precision import evaluate
from tests.families import catalogue
from tests.samples import BLOB_COVARIANCES, BLOBS, by_second_mean, quantiles

F = ig.families
ROWS = 160
GROUP = np.arange(ROWS) % 2


@dataclasses.dataclass
class Case:
    model: Any
    draw: Any
    """rng ↦ the data, or the data and the covariates."""
    scales: int = 0
    """How many leading columns may change their units."""
    copies: int = 0
    """How many of those are copies of others, as in a symmetric matrix."""
    truth: Any = None
    """Rows, and any covariates ↦ their log-densities under the member that drew them, which no maximum is below."""


def with_design(respond):
    def draw(rng):
        design = np.column_stack([np.ones(ROWS), rng.uniform(-2, 2, ROWS)])
        return respond(rng, design @ [0.3, 0.8]), design

    return draw


def regression(family, law, scales=0):
    """`law` maps a linear function of the covariates to a SciPy distribution."""
    draw = with_design(lambda rng, at: law(at).rvs(random_state=rng))
    return Case(ig.Regression(family), draw, scales, truth=lambda y, x: log_density(law(x @ [0.3, 0.8]), y))


def two_lines(family, law, scales=0, **options):
    draw = with_design(lambda rng, at: law(np.where(GROUP, at, 3 - at / 2)).rvs(random_state=rng))
    return Case(ig.Mixture(ig.Regression(family), 2, **options), draw, scales)


def log_density(law, x):
    return law.logpmf(x) if hasattr(law, "logpmf") else law.logpdf(x)


def mixed_sources(mixing, source):
    return lambda rng: source(rng, (ROWS, len(mixing))) @ mixing + rng.normal(0, 0.2, (ROWS, len(mixing[0])))


def bimodal(rng, shape):
    return rng.normal(rng.choice([-1, 1], shape), 0.4)


def proportional(u):
    return {"mean": u[0], "variance": u[0] ** 2 / 16}


def phenotypes(u):
    return {"probability": jnp.array([2 + u[0], 1 - u[0], 1 - u[0], u[0]]) / 4}


def cells(rng):
    return (rng.random((ROWS, 3)) < 0.3 + 0.4 * GROUP[:, None]) + [0, 0, 1] * rng.integers(2, size=(ROWS, 1))


TWO_IN_THREE = np.array([[1, 0.3, 0.7], [0.5, 1, -0.6]])
EVERY_RUN = {
    "normals": Case(
        ig.Mixture(F.MultivariateNormal(2), 2), lambda rng: rng.normal(4 * GROUP[:, None], 1, (ROWS, 2)), 2
    ),
    "poissons": Case(ig.Mixture(F.Poisson(), 2), lambda rng: rng.poisson(2 + 9 * GROUP)),
    "gammas": Case(ig.Mixture(F.Gamma(), 2), lambda rng: rng.gamma(3 + 30 * GROUP), 1),
    "product": Case(
        ig.Mixture(ig.Product(F.Normal(), F.Categorical(3)), 2),
        lambda rng: np.column_stack([rng.normal(5 * GROUP), rng.binomial(2, 0.3 + 0.4 * GROUP)]),
        1,
    ),
    "student": Case(ig.StudentT(degrees=4), lambda rng: rng.standard_t(4, ROWS), 1, truth=stats.t(4).logpdf),
    "logistic": regression(F.Bernoulli(), lambda at: stats.bernoulli(special.expit(at))),
    "linear": regression(F.Normal(), stats.norm, 1),
    "separation": Case(ig.SourceSeparation(2, components=2), mixed_sources(TWO_IN_THREE, bimodal), 3),
}

BINS = np.diff(stats.binom(7, 0.4).cdf([-1, 1, 2, 4, 7]))
LINKAGE = np.array([2.4, 0.6, 0.6, 0.4]) / 4
PLANE_T = stats.multivariate_t([0, 0], catalogue.S2, df=3)
MODELS = {
    "poisson line": regression(F.Poisson(), lambda at: stats.poisson(np.exp(at))),
    "binomial line": regression(F.Binomial(7), lambda at: stats.binom(7, special.expit(at))),
    "gamma line": regression(F.Gamma(), lambda at: stats.gamma(5, scale=1 / (5 * (2 + at))), 1),
    "wald line": regression(F.InverseGaussian(), lambda at: stats.invgauss((2 + at) ** -0.5 / 4, scale=4), 1),
    "exponential line": regression(F.Exponential(), lambda at: stats.expon(scale=1 / (2 + at)), 1),
    "softmax line": Case(
        ig.Regression(F.Categorical(3)), with_design(lambda rng, at: rng.binomial(2, special.expit(at)))
    ),
    "normal lines": two_lines(F.Normal(), lambda at: stats.norm(at, 0.3), 1),
    "tied lines": two_lines(F.Normal(), lambda at: stats.norm(at, 0.3), 1, shared=("variance",)),
    "poisson lines": two_lines(F.Poisson(), lambda at: stats.poisson(np.exp(at))),
    "binomial lines": two_lines(F.Binomial(20), lambda at: stats.binom(20, special.expit(at - 1))),
    "gamma lines": two_lines(F.Gamma(), lambda at: stats.gamma(30, scale=1 / (30 * (2 + at))), 1),
    "free student": Case(ig.StudentT(), lambda rng: rng.standard_t(2, ROWS), 1, truth=stats.t(2).logpdf),
    "plane student": Case(ig.StudentT(2), lambda rng: PLANE_T.rvs(ROWS, rng), 2, truth=PLANE_T.logpdf),
    "students": Case(ig.Mixture(ig.StudentT(), 2), lambda rng: 12 * GROUP + rng.standard_t(3, ROWS), 1),
    "curved": Case(
        ig.Curved(F.Normal(), proportional, 1.0), lambda rng: rng.normal(4, 1, ROWS), 1, truth=stats.norm(4).logpdf
    ),
    "curves": Case(
        ig.Mixture(ig.Curved(F.Normal(), proportional, 1.0), 2),
        lambda rng: rng.normal(4, 1, ROWS) * (1 + 5 * GROUP),
        1,
    ),
    "linkage": Case(
        ig.Curved(F.Categorical(4), phenotypes, 0.5),
        lambda rng: rng.choice(4, ROWS, p=LINKAGE),
        truth=lambda x: np.log(LINKAGE[x]),
    ),
    "coarsened": Case(
        ig.Coarsened(F.Binomial(7), [[0, 1], [2], [3, 4], ig.Integers(5, 7)]),
        lambda rng: rng.choice(4, ROWS, p=BINS),
        truth=lambda x: np.log(BINS[x]),
    ),
    "set-valued": Case(ig.SetValued(F.Poisson(), [[0], [1, 2], [2, 5, 9]]), lambda rng: rng.choice(3, ROWS)),
    "log-linear": Case(
        ig.LogLinear((2, 2, 3), [(0, 1), (0, 2), (1, 2)]), cells, truth=lambda x: np.full(len(x), -np.log(12))
    ),
    "uneven noise": Case(ig.SourceSeparation(2, 2, "diagonal"), mixed_sources(TWO_IN_THREE, bimodal), 3),
    "factorised": Case(ig.SourceSeparation(2, 2, method="factorised"), mixed_sources(TWO_IN_THREE, bimodal), 3),
    "overcomplete": Case(
        ig.SourceSeparation(3, 2),
        mixed_sources(TWO_IN_THREE.T, lambda rng, shape: rng.normal(0, 5, shape) * (rng.random(shape) < 0.25)),
        2,
    ),
}

# For each family that a change of units maps to itself: its `scales` and `copies`.
UNITS = {"ComplexNormal": (4, 0), "MultivariateNormal": (2, 0), "NormalGamma": (2, 0)}
UNITS |= {"Wishart": (9, 3), "InverseWishart": (4, 1), "NormalWishart": (6, 1), "NormalInverseWishart": (6, 1)}
UNITS |= dict.fromkeys(["Exponential", "Gamma", "GeneralizedInverseGaussian", "HalfNormal", "InverseGamma"], (1, 0))
UNITS |= dict.fromkeys(["InverseGaussian", "LogNormal", "Normal", "Product", "Rayleigh", "Weibull"], (1, 0))


def of_family(name, components):
    entry = catalogue.CASES[name]
    family, law = entry.family, entry.law

    @functools.cache
    def pool():
        theta = family.natural(**entry.params)
        return np.asarray(family.sample(jax.random.key(0), np.stack([theta, 3 * theta]), 2000))

    def draw(rng):
        return pool()[rng.integers(2000, size=ROWS), GROUP % components]

    def truth(x):
        return np.array(
            [law(row) if callable(law) and not hasattr(law, "rvs") else log_density(law, row) for row in x]
        )

    alone = Case(family, draw, *UNITS.get(name, ()), truth=truth)
    return (
        alone if components == 1 else dataclasses.replace(alone, model=ig.Mixture(family, components), truth=None)
    )


CASES = (
    EVERY_RUN
    | MODELS
    | {f"{name} x{count}": of_family(name, count) for name in catalogue.CASES for count in (1, 2)}
)
CAUSES = re.compile(r"distinct rows?|only \d+ rows|constant|dependent|rank|equal|the same|tied|exactly")


def outcome(case, x, design, weights=None):
    """A fit, once it is checked to be right or flagged."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ig.FitWarning)
        fit = ig.fit(case.model, x, covariates=design, weights=weights)
    if any(one.category is ig.FitWarning for one in caught):
        assert fit.status is not ig.Status.CONVERGED
        return fit
    assert fit.converged
    assert all(np.isfinite(value).all() for value in fit.params.values())
    fall = -np.diff(fit.trace).min(initial=0)
    # On the way to a boundary θ can be far larger than at the end, and so can its rounding.
    least = 1e-7 if fit.status is ig.Status.BOUNDARY else 1e-9
    assert fall < least or fall < 16 * fit.rows * evaluate(type(fit.model).rounding, fit.model, fit.state)
    return fit


def assert_scores_are_right(case, fit, x, design, weights):
    x, design, weights = (part if part is None else part[weights > 0] for part in (x, design, weights))
    assert fit.log_likelihood == pytest.approx(weights @ fit.log_prob(x, covariates=design), rel=1e-7, abs=1e-7)
    if case.truth:
        truth = case.truth(x) if design is None else case.truth(x, design)
        assert fit.log_likelihood > weights @ np.ravel(truth) - 1e-9


def assert_same(fit, other, rel=1e-9, rtol=1e-5):
    assert fit.status is other.status and fit.bic == pytest.approx(other.bic, rel=rel)
    for key, value in fit.params.items():
        np.testing.assert_allclose(other.params[key], value, rtol=rtol, atol=rtol / 100)


def drawn(case, seed):
    rng = np.random.default_rng(seed)
    data, weights = case.draw(rng), rng.integers(0, 4, ROWS)
    return rng, *(data if isinstance(data, tuple) else (data, None)), weights


def taken(rows, x, design):
    return x[rows], None if design is None else design[rows]


def check_invariances(case, seed, power):
    rng, x, design, weights = drawn(case, seed)
    # A row of weight 0 may hold anything.
    spoiled = np.where((weights > 0).reshape(-1, *[1] * (x.ndim - 1)), x, -np.inf)
    weighted = outcome(case, spoiled, design, weights)
    assert weighted.converged or weighted.status is ig.Status.BOUNDARY
    assert_same(weighted, outcome(case, *taken(rng.permutation(np.repeat(np.arange(ROWS), weights)), x, design)))

    scaled = x.reshape(ROWS, -1).astype(float)
    scaled[:, : case.scales] *= 10**power
    jacobian = weights.sum() * (case.scales - case.copies) * power * np.log(10)
    rescaled = outcome(case, scaled.reshape(x.shape), None if design is None else design * [1, 0.1**power], weights)
    assert rescaled.converged == weighted.converged
    assert rescaled.log_likelihood + jacobian == pytest.approx(weighted.log_likelihood, abs=1e-4)
    return weighted, x, design, weights


def seeded(test):
    quiet = settings(max_examples=8, deadline=None, derandomize=True, phases=[Phase.generate], database=None)
    return quiet(given(seed=st.integers(0, 2**31), power=st.floats(-9, 9))(test))


@pytest.mark.parametrize("name", EVERY_RUN)
@seeded
@pytest.mark.sampled(3)
def test_weights_are_repeats_and_order_and_units_are_nothing_and_the_objective_never_falls(name, seed, power):
    check_invariances(CASES[name], seed, power)


@pytest.mark.exhaustive
@pytest.mark.timeout(1200)
@pytest.mark.parametrize("name", CASES)
def test_every_model_has_the_invariances_and_is_right_or_says_why_on_few_rows(name):
    # One test for both, since they share the programs that it takes so long to compile.
    case = CASES[name]
    jax.clear_caches()
    seeded(lambda seed, power: assert_scores_are_right(case, *check_invariances(case, seed, power)))()
    for seed, count in enumerate([1, 1, 2, 2, 3, 3, 5, 5, 8, 12]):
        _, x, design, weights = drawn(case, seed)
        few = *taken(np.arange(count), x, design), 1 + weights[:count] * (seed % 2)
        try:
            fit = outcome(case, *few)
        except ValueError as error:
            assert CAUSES.search(str(error))
        else:
            if fit.status is ig.Status.CONVERGED:
                assert_scores_are_right(case, fit, *few)


def traced(model, x):
    with jax.enable_x64(x.dtype == np.float64):
        return jax.device_get(jax.jit(lambda x: ig.fit(model, x, prior=None))(jax.numpy.asarray(x, x.dtype)))


INTERFACES = {
    "traced": traced,
    "chunks": lambda model, x: ig.fit(model, lambda: iter(np.array_split(x, 3)), prior=None),
    "online": lambda model, x: ig.Online(model, prior=None).update(x),
}


@pytest.mark.parametrize("interface", INTERFACES)
@pytest.mark.parametrize("dtype, offset, atol", [(np.float64, 1e9, 1e-7), (np.float32, 1e4, 2e-4)])
@pytest.mark.exhaustive
def test_units_and_offsets_through_every_interface(interface, dtype, offset, atol):
    for shift, scale in [(offset, [1, 1]), (0, [1e-8, 1e-8]), (0, [1e8, 1e8]), (0, [1e6, 1e-6])]:
        fit = INTERFACES[interface](CASES["normals"].model, (BLOBS * scale + shift).astype(dtype))
        assert fit.converged
        np.testing.assert_allclose(
            by_second_mean(fit)["covariance"] / np.outer(scale, scale), BLOB_COVARIANCES, atol=atol
        )


@pytest.mark.parametrize("interface", INTERFACES)
@pytest.mark.sampled(3)
def test_tight_distant_clusters_through_every_interface(interface):
    x = np.append(1e-3 * quantiles(100), 1e6 + 1e-3 * quantiles(100))
    np.testing.assert_allclose(
        INTERFACES[interface](ig.Mixture(F.Normal(), 2), x).params["variance"], 9.873096e-7, rtol=1e-6
    )
