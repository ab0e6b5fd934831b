import jax
import mpmath
import numpy as np
import pytest
from scipy import optimize, stats
from scipy.spatial.distance import jensenshannon

from infogeo import families
from infogeo.families.estimates import bayes_density, bayes_estimate, delta_project
from infogeo.families.mixture_family import MixtureFamily
from infogeo.geometry.measures import PositiveMeasures

CELLS = np.array([0.5, 1, 2, 1])
SPACE, NORMAL = PositiveMeasures(4, CELLS), families.Normal()
MEASURES = np.exp(np.random.default_rng(0).normal(0, 2, (3, 4)))
GRID, WIDTH = np.linspace(-20, 20, 801, retstep=True)


@pytest.mark.parametrize("delta", [-2, 1e-12, 0.3, 0.9, 1 + 1e-12, 3])
@pytest.mark.parametrize("q", [MEASURES[1], MEASURES[0] * (1 + 1e-6)], ids=["far", "close"])
def test_divergence_against_mpmath(q, delta):
    with mpmath.workdps(60):
        d, rows = mpmath.mpf(delta), [map(mpmath.mpf, row) for row in zip(CELLS, MEASURES[0], q, strict=True)]
        truth = sum(c * (a / (1 - d) + b / d - a**d * b ** (1 - d) / (d * (1 - d))) for c, a, b in rows)
    assert SPACE.divergence(MEASURES[0], q, delta) == pytest.approx(float(truth), rel=1e-8, abs=0)


def test_empty_states():
    p, q = [0, 1, 0, 1], [2, 1, 0, 1]
    assert [SPACE.divergence(p, q, delta) for delta in (1, 0.25, 0, -1)] == [1, 4, np.inf, np.inf]
    np.testing.assert_allclose(SPACE.barycenter([p, q], delta=0.25), [2 / 16, 1, 0, 1])
    np.testing.assert_allclose(SPACE.barycenter([p, q], delta=-1), p)
    np.testing.assert_allclose(SPACE.barycenter([p, q], [0, 1], delta=-1), q)


@pytest.mark.parametrize("delta", [1e-9, 0.3, -1.5])
def test_geodesics_and_barycentres(delta):
    (p, q, _), weights = MEASURES, np.array([0.2, 0.5, 0.3])
    center = SPACE.barycenter(MEASURES, weights, delta)
    np.testing.assert_allclose(center, stats.pmean(MEASURES, delta, weights=weights[:, None]), rtol=1e-6)
    excess = weights @ (SPACE.divergence(MEASURES, q, delta) - SPACE.divergence(MEASURES, center, delta))
    assert excess == pytest.approx(SPACE.divergence(center, q, delta), rel=1e-11)
    np.testing.assert_allclose(SPACE.exp(p, 0.4 * SPACE.log(p, q, delta), delta), SPACE.geodesic(p, q, 0.4, delta))
    np.testing.assert_allclose(SPACE.transport(p, q, SPACE.log(p, q, delta), delta), -SPACE.log(q, p, delta))
    np.testing.assert_allclose(SPACE.riemann(p, delta), 0, atol=1e-9)
    np.testing.assert_allclose(np.einsum("iii->i", SPACE.christoffel(p, delta)), (delta - 1) / p)


@pytest.mark.parametrize("delta", [0, -0.7])
def test_geodesics_are_straight_in_delta_coordinates(delta):
    middle = SPACE.from_coordinates(SPACE.to_coordinates(MEASURES[:2], delta).mean(0), delta)
    np.testing.assert_allclose(middle, SPACE.geodesic(*MEASURES[:2], 0.5, delta))


def test_the_barycentre_is_differentiable_in_delta_at_zero():
    with jax.enable_x64(True):
        slope = np.array(jax.jit(jax.jacrev(lambda delta: SPACE.barycenter(MEASURES, None, delta)))(0.0))
    np.testing.assert_allclose(slope, stats.gmean(MEASURES) * np.log(MEASURES).var(0) / 2)


def test_projections_cover_both_modes_or_pick_one():
    density = 0.6 * stats.norm.pdf(GRID, -5, 0.8) + 0.4 * stats.norm.pdf(GRID, 5, 0.8)
    for delta, mean, variance in [(1, -1, 24.64), (1e-3, -5, 0.64), (0.2, -5, 0.64)]:
        params = NORMAL.params(delta_project(3 * density, NORMAL, GRID, delta, WIDTH))
        np.testing.assert_allclose([params["mean"], params["variance"]], [mean, variance], rtol=1e-4)


@pytest.mark.exhaustive
def test_the_best_estimate_in_the_model_is_the_projection_of_the_free_one():
    rng, delta = np.random.default_rng(0), 0.2
    draws, weights = NORMAL.natural(mean=rng.normal(0, 1, 50), variance=rng.uniform(0.5, 2, 50)), rng.random(50)
    free, within = (
        bayes_density(NORMAL, draws, GRID, weights, delta, WIDTH),
        bayes_estimate(NORMAL, draws, weights, delta),
    )
    assert free.sum() * WIDTH == pytest.approx(1)
    np.testing.assert_allclose(delta_project(free, NORMAL, GRID, delta, WIDTH), within, rtol=1e-8)
    loss = lambda theta: weights @ NORMAL.divergence(draws, theta, delta)  # noqa: E731
    np.testing.assert_allclose(optimize.fmin(loss, [0, -0.5], xtol=1e-8, disp=False), within, atol=1e-6)
    with pytest.raises(ValueError, match="hold a mass"):
        bayes_density(NORMAL, draws, GRID, weights, delta)


def test_the_posterior_predictive():
    rates, counts = np.array([1.0, 4.0]), np.arange(5)
    truth = [0.25, 0.75] @ stats.poisson.pmf(counts, rates[:, None])
    np.testing.assert_allclose(bayes_density(families.Poisson(), np.log(rates)[:, None], counts, [1, 3]), truth)


def test_a_mixture_of_point_masses_is_the_categorical_family_in_its_mean_chart():
    family, categorical = MixtureFamily(np.eye(4)[[2, 0, 1]]), families.Categorical(3)
    (p, q), chart = (
        np.array([[0.2, 0.3], [0.7, 0.1]]),
        categorical.reparametrize(categorical.to_natural, [0.3, 0.3]),
    )
    np.testing.assert_allclose(family.christoffel(p, 0.2), chart.christoffel(p, 0.2))
    np.testing.assert_allclose(family.cubic(p), chart.cubic(p))
    assert family.divergence(p, q, 0.2) == pytest.approx(chart.divergence(p, q, 0.2))
    np.testing.assert_allclose(family.geodesic(p, q, 0.5, 1), (p + q) / 2)
    middle = categorical.to_expectation(categorical.to_natural([p, q]).mean(0))
    np.testing.assert_allclose([family.geodesic(p, q, 0.5, 0), family.centroid([p, q])], [middle] * 2)


def test_a_mixture_of_densities():
    components = stats.norm.pdf(GRID, [[-1], [0], [3]], [[1], [0.3], [2]])
    family, p, q = MixtureFamily(components, WIDTH), [0.2, 0.3], [0.7, 0.1]
    assert family.kl(p, q) == pytest.approx(stats.entropy(*family.density([p, q])))
    assert family.jensen(p, q) == pytest.approx(jensenshannon(*family.density([p, q])) ** 2)
    with pytest.raises(ValueError, match="Component 0 is no distribution"):
        MixtureFamily(components)
    with pytest.raises(ValueError, match="linearly independent"):
        MixtureFamily(components[[0, 1, 0]], WIDTH)
