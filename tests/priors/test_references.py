import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

import infogeo as ig
from infogeo.families import Normal, Poisson
from infogeo.geometry.submanifolds import EFlat, MFlat
from infogeo.priors.references import References

RATES, WEIGHTS, COUNTS = np.array([1.0, 4.0, 9.0]), np.array([0.5, 0.3, 0.2]), np.arange(80)
INSIDE = References({"rate": RATES}, WEIGHTS)
OUTSIDE_MASSES = stats.nbinom.pmf(COUNTS, [[3], [5], [20]], [[0.5], [0.6], [0.8]])
OUTSIDE = References.from_densities(COUNTS, np.log(OUTSIDE_MASSES), WEIGHTS)
THETA = np.array([[-1.0], [0.5], [2.0]])
CONJUGATE = ig.Prior(Normal(), {"mean": 1.0, "variance": 2.0}, 5.0)


def divergence(p, q, delta):
    if delta in (0, 1):
        return special.kl_div(*((p, q) if delta else (q, p))).sum(-1)
    return np.sum(p / (1 - delta) + q / delta - p**delta * q ** (1 - delta) / (delta * (1 - delta)), -1)


@pytest.mark.parametrize(("references", "delta"), [(INSIDE, 0), (INSIDE, 1), (OUTSIDE, 0), (OUTSIDE, 0.3)])
@pytest.mark.sampled(3)
def test_set_splits_into_projection_accuracy_and_dispersion(references, delta):
    masses = OUTSIDE_MASSES if references is OUTSIDE else stats.poisson.pmf(COUNTS, RATES[:, None])
    prior = ig.Prior(Poisson(), references, 6.0, delta, alpha=0.5)
    mean = divergence(stats.poisson.pmf(COUNTS, np.exp(THETA))[:, None], masses, delta) @ WEIGHTS
    assert_allclose(prior.penalty(THETA), 2 * np.log1p(3 * mean), rtol=1e-10)

    summary = prior.summary(None if references is OUTSIDE else COUNTS)
    barycentre = (
        np.exp(WEIGHTS @ np.log(masses)) if delta == 1 else (WEIGHTS @ masses ** (1 - delta)) ** (1 / (1 - delta))
    )
    assert_allclose(
        np.exp(summary.log_barycentre(None if references is OUTSIDE else COUNTS)), barycentre, rtol=1e-10
    )
    gaps = divergence(
        stats.poisson.pmf(COUNTS, np.exp(summary.projection + [[0], [1e-5], [-1e-5]])), barycentre, delta
    )
    assert gaps.argmin() == 0
    assert_allclose(
        [1 / summary.accuracy, summary.dispersion], [gaps[0], WEIGHTS @ divergence(barycentre, masses, delta)]
    )
    if delta == 0.3:
        with pytest.raises(ValueError, match="No single reference"):
            summary.equivalent.log_density(THETA)
        return
    assert np.ptp(prior.log_density(THETA) - summary.equivalent.log_density(THETA)) < 1e-12
    assert_allclose(summary.equivalent.strength, 6 / (1 + 3 * (1 / summary.accuracy + summary.dispersion)))


def test_dispersion_from_draws_lies_within_its_error():
    prior = ig.Prior(Poisson(), INSIDE, 6.0, 0, alpha=0.5)
    drawn = prior.summary()
    assert abs(drawn.dispersion - prior.summary(COUNTS).dispersion) < 4 * drawn.error < 0.01


def test_normaliser_of_a_set():
    prior, grid = ig.Prior(Poisson(), INSIDE, 6.0, alpha=0.5), np.linspace(-70, 25, 2000)
    truth = integrate.trapezoid(np.exp(prior.log_density(grid[:, None])), grid)
    assert_allclose(prior.log_normalizer(), np.log(truth), atol=1e-9)


@pytest.mark.parametrize("mean", [1.0, -3.0])
def test_projection_on_a_fixed_mean_is_inverse_gamma_whatever_the_mean(mean):
    projected, variances = CONJUGATE.project(MFlat(Normal(), [1, 0], mean)), np.array([0.5, 2.0, 30.0])
    law = stats.invgamma(2.5, scale=5.0)
    density = projected.log_density((mean**2 + variances)[:, None]) - projected.log_normalizer()
    assert_allclose(density, law.logpdf(variances), rtol=1e-9)
    assert stats.kstest(projected.sample(jax.random.key(0), 2000)[:, 0] - mean**2, law.cdf).pvalue > 1e-3


def test_projected_posterior_on_a_fixed_variance_is_students_t_while_the_restriction_is_normal():
    unit, means = EFlat(Normal(), [0, -0.5], [1, 0]), np.array([[-4.0], [1.0], [2.5]])
    posterior = CONJUGATE.posterior([0.0, 2.0])
    projected, restricted = posterior.project(unit), posterior.restrict(unit)
    truth = stats.t.logpdf(means[:, 0], 7, 1, np.sqrt(12) / 7)
    assert_allclose(projected.log_density(means) - projected.log_normalizer(), truth, rtol=1e-9)
    truth = stats.norm.logpdf(means[:, 0], 1, 7**-0.5)
    assert_allclose(restricted.log_density(means) - restricted.log_normalizer(), truth, rtol=1e-9)


def test_bad_sets_are_refused():
    for call, cause in [
        (lambda: References([[0.0], [1.0]], [1, -1]), "not negative"),
        (lambda: References(np.zeros((0, 1))), "at least one"),
        (lambda: References.from_densities(COUNTS[:5], np.log(OUTSIDE_MASSES[:, :5])), "mass 1"),
        (lambda: ig.Prior(Poisson(), OUTSIDE, delta=0.3).penalty([5.0]), "nodes do not cover"),
    ]:
        with pytest.raises(ValueError, match=cause):
            call()
