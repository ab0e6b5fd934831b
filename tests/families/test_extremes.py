"""Built-in families at the edges of their supports and domains."""

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import infogeo as ig
from infogeo import families as f
from infogeo.families.subfamily import Subfamily
from infogeo.families.transformed import Transformed
from tests.families.computed import in_dtype, invert_each
from tests.potentials import from_psi


@pytest.mark.parametrize(
    "family, outside",
    [
        (f.Poisson(), [-1, 2.5]),
        (f.Bernoulli(), [2]),
        (f.Gamma(), [-3]),
        (f.Dirichlet(3), [[20, 30, 50]]),
        (f.VonMisesFisher(3), [[0, 0, 0], [0, 2, 0]]),
        (f.Chi(), [-1]),
        (f.InverseGamma(), [0, -1]),
        (f.LogNormal(), [0, -1]),
        (f.Rayleigh(), [0, -1]),
        (f.Pareto(2), [1.9, 0, -3]),
        (f.Logarithmic(), [0, 1.5]),
        (f.Multinomial(3, 2), [[1, 1], [4, -1]]),
        (f.InverseWishart(2), [[[1, 2], [2, 1]], [[1, 0.5], [0, 1]]]),
        (f.Ising(2), [[0, 1]]),
        (Transformed(f.Exponential(), jnp.sqrt, jnp.square), [-1]),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_no_density_outside_the_support(family, outside):
    assert np.all(family.log_prob(family.example, outside) == -np.inf)


def test_densities_at_zero():
    assert_allclose(f.Chi().log_prob([[-0.5], [0], [-0.75]], 0), stats.chi([1, 2, 0.5]).logpdf(0))
    assert_allclose(f.Weibull(1).log_prob([-2], 0), np.log(2))


@pytest.mark.parametrize(
    "family, params",
    [
        (f.MultivariateNormal(2), {"mean": [1e9, 0], "covariance": [[4, 0], [0, 1]]}),
        (f.MultivariateNormal(2, "spherical"), {"mean": [1e9, 0], "variance": 4}),
        (ig.Product(f.Normal(), from_psi("poisson")), {"mean_0": 1e9, "variance_0": 4, "theta_1": [0]}),
    ],
)
def test_a_row_with_a_gap_keeps_its_digits_far_from_the_origin(family, params):
    scores = family.log_prob(family.natural(**params), [[1e9 + 1, np.nan], [np.nan, np.nan], [np.inf, np.nan]])
    assert_allclose(scores, [stats.norm(0, 2).logpdf(1), 0, -np.inf], rtol=1e-12)


def test_a_missing_row_leaves_the_gradient_finite():
    for family, x in [(f.Beta(), [0.3, np.nan]), (f.Wishart(2), [np.eye(2), np.full((2, 2), np.nan)])]:
        total = jax.jit(jax.grad(lambda theta, x, family=family: family.log_prob(theta, x).sum()))
        theta, x = jnp.asarray(family.example), jnp.asarray(np.array(x))
        assert_allclose(total(theta, x), family._statistic(x[0]) - family.to_expectation(theta), rtol=1e-4)


@pytest.mark.parametrize("size", [2, 3, 4096])
def test_von_mises_fisher_concentrations_return(size):
    family, concentrations = f.VonMisesFisher(size), np.append(0, np.geomspace(1e-8, 1e8, 65))
    theta = np.outer(concentrations, np.ones(size) / np.sqrt(size))
    # The mean length is 1 − (size − 1)/2κ, so rounding it moves κ by a share of κ·eps.
    error = np.linalg.norm(family.to_natural(family.to_expectation(theta)) - theta, axis=1)
    assert np.all(error <= concentrations * (1e-13 + 4e-15 * concentrations))


def test_von_mises_fisher_forms_no_square_matrix():
    family = f.VonMisesFisher(4096)

    def steps(v):
        return family._legendre(v, v), family._contains(v), family._metric_product(v, v), family._log_volume(v)

    assert "4096,4096" not in str(jax.make_jaxpr(steps)(jnp.zeros(4096)))


def test_von_mises_fisher_is_smooth_at_zero():
    family = f.VonMisesFisher(3)
    assert_allclose(jax.jacrev(family.to_natural)(jnp.zeros(3)), 3 * np.eye(3), rtol=1e-5)


def test_a_unit_row_rounded_to_float32_is_accepted():
    family, row = f.VonMisesFisher(3), np.float32([1, 2, 3] / np.sqrt(14)).astype(float)
    assert_allclose(
        family.log_prob(1e8 * np.array([1, 2, 3]) / np.sqrt(14), row), np.log(1e8 / 2 / np.pi), rtol=1e-7
    )


def test_conway_maxwell_poisson_series_of_any_length():
    theta = np.array(
        [[0, 1], [14, 1], [-0.001, 1e-30], [0.02, 0.003], [0.3, 0.04], [-20, 2], [60, 20], [2e-4, 1e-4]]
    )
    counts = np.arange(1.3e6)
    logs = special.gammaln(counts + 1)
    assert_allclose(
        f.ConwayMaxwellPoisson().psi(theta),
        [special.logsumexp(a * counts - b * logs) for a, b in theta],
        rtol=1e-12,
    )


def test_conway_maxwell_poisson_limits():
    samples = [[0, 0, 0, 0, 1, 30], [0, 0, 0], [0, 1, 1], [3, 4, 4, 4], [5, 5]]
    eta = np.array([[np.mean(x), -special.gammaln(np.add(x, 1)).mean()] for x in samples] + [[2, 0], [-1, 0]])
    family = f.ConwayMaxwellPoisson()
    theta, status = in_dtype(np.float64, invert_each, family, eta)
    assert list(status) == [ig.Status.BOUNDARY] * 5 + [ig.Status.INFEASIBLE] * 2
    masses = np.exp(family.log_prob(theta[:5, None], np.arange(7)))
    assert_allclose(masses[0], stats.geom(1 / (1 + 31 / 6), loc=-1).pmf(np.arange(7)), rtol=1e-10)
    assert_allclose(masses[1:], [np.bincount(x, minlength=7) / len(x) for x in samples[1:]], atol=1e-7)


def test_generalized_inverse_gaussian_limits():
    shape, family = 4.0, f.GeneralizedInverseGaussian()
    mean_log, heavy = special.digamma(shape), 1.2 / (shape - 1)
    eta = np.array([[mean_log, shape, heavy], [-mean_log, heavy, shape], [0, 1, 1]])
    theta, status = in_dtype(np.float64, invert_each, family, eta)
    assert list(status) == [ig.Status.BOUNDARY, ig.Status.BOUNDARY, ig.Status.INFEASIBLE]
    assert_allclose(family.log_prob(theta[:2], 0.7), [stats.gamma(4).logpdf(0.7), stats.invgamma(4).logpdf(0.7)])


@pytest.mark.parametrize(
    "family, law",
    [
        (f.GeneralizedInverseGaussian(), stats.geninvgauss(1, 2)),
        (f.InverseGaussian(), stats.invgauss(1)),
        (f.NegativeBinomial(2), stats.nbinom(2, 1 - np.exp(-1))),
        (f.Logarithmic(), stats.logser(np.exp(-1))),
    ],
)
def test_quadratures_hold_in_a_large_batch(family, law):
    """XLA compiles large sums by another route than small ones."""
    assert_allclose(family.entropy(np.tile(family.example, (500, 1))), law.entropy(), rtol=1e-7)


def test_inverse_gaussian_distance():
    def exact(p, q):
        (x, s), (y, t) = ((2 * mpmath.root(a / b, 4), 1 / mpmath.sqrt(-2 * b)) for a, b in (p, q))
        return float(mpmath.sqrt(8) * mpmath.asinh(mpmath.sqrt(((x - y) ** 2 / 2 + (s - t) ** 2) / (4 * s * t))))

    pairs = np.array([[[-1, -2], [-30, -0.1]], [[-1, -2], [-1 - 2**-30, -2]], [[-1, -2], [-1, -2]]])
    with mpmath.workdps(40):
        expected = [exact(*mpmath.matrix(pair.tolist()).tolist()) for pair in pairs]
    family = f.InverseGaussian()
    assert_allclose(family.distance(pairs[:, 0], pairs[:, 1]), expected, rtol=1e-13)
    # The slope of a distance is a unit vector, also where the points share a coordinate.
    slope = np.asarray(jax.grad(family.distance)(jnp.array([-1.0, -2.0]), jnp.array([-30.0, -2.0])), float)
    assert_allclose(slope @ family.natural_gradient([-1, -2], slope), 1, rtol=1e-4)


def test_gradients_at_equal_points():
    family, theta = f.InverseGaussian(), jnp.array([-1.0, -2.0])
    for function in (family.kl, family.squared_distance):
        assert_allclose(jax.grad(function)(theta, theta), 0, atol=1e-6)


@pytest.mark.parametrize(
    "build, message",
    [
        (lambda: f.Weibull(0), "shape must be finite and positive"),
        (lambda: f.NegativeBinomial([1, 2]), "one number"),
        (lambda: f.NormalKnownVariance([[1, 2], [2, 1]]), "positive definite"),
        (lambda: Transformed(f.Poisson(), jnp.exp, jnp.log), "is discrete"),
        (lambda: f.Ising(40), "at most 16"),
        (lambda: f.Ising(3, [(0, 0)]), "distinct pairs"),
        (lambda: f.VonMisesFisher(3).natural(mean=[1, 1, 0], concentration=2), "length 1"),
        (lambda: f.InverseGaussian().natural(mean=-1, shape=2), "mean > 0"),
        (lambda: Subfamily(f.Gamma(), [0, 0], [[1, 2], [-1, -2]]), "dependent"),
        (lambda: Subfamily.constraining(f.Gamma(), fixed={1: 2.0}), "outside the domain"),
        (lambda: Subfamily.constraining(f.Gamma(), fixed={2: 2.0}), "distinct entries"),
    ],
)
def test_bad_arguments(build, message):
    with pytest.raises(ValueError, match=message):
        build()
