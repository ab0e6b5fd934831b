import jax
import numpy as np
import pytest
from scipy import stats
from scipy.special import digamma

from infogeo.families.simplex import Beta, Dirichlet


@pytest.mark.parametrize("parts", [2, 10])
def test_inversion_over_nine_decades(parts):
    family, truth = Dirichlet(parts), 10 ** np.random.default_rng(0).uniform(-4, 5, (3000, parts))
    eta = family.to_expectation(truth - 1)
    np.testing.assert_allclose(eta, digamma(truth) - digamma(truth.sum(1, keepdims=True)), rtol=1e-10, atol=1e-14)
    np.testing.assert_allclose(family.to_natural(eta) + 1, truth, rtol=1e-8)


@pytest.mark.parametrize("eta", [[-0.5, -0.5], [0.1, -30], np.log([0.2, 0.8]), [-np.inf, -1], [0, -800]])
def test_unattainable_mean_logs(eta):
    with pytest.raises(ValueError, match="infeasible"):
        Beta().to_natural(eta)


def test_inversion_has_implicit_derivatives():
    family, theta = Beta(), np.array([-0.5, 6.0])
    with jax.enable_x64(True):
        slope = jax.jit(jax.jacrev(family.to_natural))(family.to_expectation(theta))
    np.testing.assert_allclose(slope, np.linalg.inv(family.metric(theta)), rtol=1e-9)


def test_density_matches_scipy_up_to_the_boundary():
    x = [0, 0.3, 1, 1.5]
    np.testing.assert_allclose(Beta().log_prob([0, 4], x), stats.beta(1, 5).logpdf(x))


@pytest.mark.parametrize("family", [Beta(), Dirichlet(3)], ids=["beta", "dirichlet"])
def test_draws_near_the_corners_score_finitely(family):
    theta = np.full(family.dim, 0.001 - 1)
    draws = family.sample(jax.random.key(0), theta, 1000)
    assert np.isfinite(family.log_prob(theta, draws)).all()
    assert np.mean(np.minimum(draws, 1 - draws) < 0.01) > 0.97
    np.testing.assert_allclose(draws.mean(0), 1 / family.dim, atol=0.06)
