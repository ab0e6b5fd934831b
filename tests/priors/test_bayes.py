import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import infogeo as ig
from infogeo.families import Bernoulli, MultivariateNormal, Normal, Poisson
from infogeo.priors.normalising import ImproperPriorError
from tests.potentials import from_psi

COUNTS = np.array([2, 0, 5, 3])


def test_poisson_posterior_evidence_and_predictive():
    prior = ig.Prior(Poisson(), {"rate": 2.0}, 3.0)
    posterior = prior.posterior(COUNTS)
    assert_allclose([posterior.strength, posterior.reference_params["rate"]], [7, 16 / 7])
    truth = special.gammaln(16.5) - 16.5 * np.log(7) - special.gammaln(6.5) + 6.5 * np.log(3)
    assert_allclose(prior.log_evidence(COUNTS), truth - special.gammaln(COUNTS + 1).sum(), rtol=1e-12)
    assert_allclose(prior.log_evidence([2, 5], [2, 1]), prior.log_evidence([2, 2, 5]), rtol=1e-12)
    assert_allclose(
        posterior.log_predictive([0, 3, 20, -1]), stats.nbinom.logpmf([0, 3, 20, -1], 16.5, 7 / 8), rtol=1e-12
    )


@pytest.mark.parametrize("offset", [0, 1e9])
def test_gaussian_predictive_is_students_t_at_any_offset(offset):
    x = np.round(np.random.default_rng(0).standard_normal((6, 2)) * 64) / 64
    prior = ig.Prior(MultivariateNormal(2), {"mean": np.full(2, offset), "covariance": np.eye(2)}, 3.0)
    mean = x[:4].sum(0) / 7
    scale = (3 * np.eye(2) + x[:4].T @ x[:4] - 7 * np.outer(mean, mean)) * 8 / (7 * 6)
    predictive = prior.posterior(x[:4] + offset).log_predictive(x[4:] + offset)
    assert_allclose(predictive, stats.multivariate_t.logpdf(x[4:], mean, scale, df=6), rtol=1e-12 + 1e-16 * offset)
    assert_allclose(
        prior.log_evidence(x[:5] + offset) - prior.log_evidence(x[:4] + offset), predictive[0], rtol=1e-6
    )


def test_jeffreys_posterior_on_the_boundary():
    posterior = ig.Prior.jeffreys(Bernoulli()).posterior(np.ones(10))
    assert_allclose(np.exp(posterior.log_predictive(1)), 10.5 / 11, rtol=1e-10)


def test_evidence_from_psi_alone_matches_the_closed_form():
    x = np.array([0.3, 1.2, 2.0])
    found, truth = (
        ig.Prior(family, [-2.0], 3.0).log_evidence(x)
        for family in (from_psi("exponential"), ig.families.Exponential())
    )
    assert_allclose(found, truth, rtol=1e-9)


def test_evidence_is_differentiable_in_the_strength():
    def evidence(strength):
        return ig.Prior(Poisson(), [0.0], strength).log_evidence(COUNTS)

    assert_allclose(jax.grad(evidence)(3.0), (evidence(3.0001) - evidence(2.9999)) / 2e-4, rtol=1e-4)


def test_refusals():
    with pytest.raises(ValueError, match="closed form only"):
        ig.Prior(Poisson(), [0.0], delta=1).posterior(COUNTS)
    with pytest.raises(ValueError, match="Row 1 is -1"):
        ig.Prior(Poisson(), [0.0]).posterior([2, -1, 0, 0])
    with pytest.raises(ImproperPriorError):
        ig.Prior.jeffreys(Poisson()).log_evidence(COUNTS)
    with pytest.raises(ImproperPriorError, match="posterior is improper"):
        ig.Prior.jeffreys(Normal()).posterior([1.0])
