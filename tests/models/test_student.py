import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import infogeo as ig
from infogeo.models.student import StudentT
from tests.models.traces import climbs

SCATTER = np.array([[2.0, 0.9, 0.0], [0.9, 1.0, -0.3], [0.0, -0.3, 0.5]])


def draws(degrees, size, seed=0):
    return stats.t.rvs(degrees, size=size, random_state=seed)


def triple(result):
    return np.array([result.params[name] for name in ("degrees", "mean", "scale")])


def simplex(function, start, args=(), disp=0):
    return optimize.fmin(function, start, args, xtol=1e-10, ftol=1e-12, maxiter=5000, maxfun=5000, disp=0)


@pytest.mark.parametrize("degrees", [0.4, 1, 3, 7])
def test_the_fit_matches_scipy(degrees):
    x = 3 + 2 * draws(degrees, 600)
    result = ig.fit(StudentT(), x)
    assert result.status is ig.Status.CONVERGED and climbs(result) and result.steps < 40
    assert_allclose(triple(result), stats.t.fit(x, degrees, loc=3, scale=2, optimizer=simplex), rtol=2e-5)
    assert_allclose(result.log_prob(x), stats.t.logpdf(x, *triple(result)), rtol=1e-12)
    assert stats.kstest(result.sample(jax.random.key(0), 2000), stats.t(*triple(result)).cdf).pvalue > 1e-3


def test_units_offsets_and_one_wild_row_do_not_matter():
    x = np.append(np.round(draws(3, 500) * 1024) / 1024, 1e12)
    degrees, mean, scale = triple(ig.fit(StudentT(), x))
    assert abs(mean) < 0.2 and 0.5 < scale < 1.2
    assert_allclose(triple(ig.fit(StudentT(), x + 1e9)) - [0, 1e9, 0], [degrees, mean, scale], atol=1e-6)
    assert_allclose(triple(ig.fit(StudentT(), x * 1e-30)) / [1, 1e-30, 1e-30], [degrees, mean, scale], atol=1e-6)


def test_light_tails_end_at_the_normal_limit():
    x = np.linspace(0, 1, 200)
    result = ig.fit(StudentT(), x)
    assert result.converged and result.status is ig.Status.BOUNDARY
    assert_allclose(triple(result), [1e6, x.mean(), x.std()], rtol=1e-5)


def test_too_many_ties_have_no_maximum():
    with pytest.warns(ig.FitWarning, match="tied"):
        assert np.isnan(triple(ig.fit(StudentT(), np.append(np.zeros(80), draws(3, 20))))).all()


def test_given_degrees_and_a_prior():
    x, prior = draws(3, 30), ig.Prior(ig.families.Normal(), {"mean": 2.0, "variance": 4.0}, strength=5.0)

    def cost(p):
        divergence = np.log(p[1] / 2) + (4 + (p[0] - 2) ** 2) / (2 * p[1] ** 2) - 0.5
        return 5 * divergence - stats.t.logpdf(x, 2.5, *p).sum()

    result = ig.fit(StudentT(degrees=2.5), x, prior=prior)
    assert climbs(result) and result.free_parameters == 2
    assert_allclose(triple(result), [2.5, *simplex(cost, [0, 1])], rtol=1e-6)


@pytest.mark.parametrize("missing", [0, 0.2])
@pytest.mark.sampled(2)
def test_a_multivariate_fit_is_a_stationary_point_of_scipys_density(missing):
    x = stats.multivariate_t([1, 2, 3], SCATTER, df=4, seed=1).rvs(300)
    x[np.random.default_rng(0).random(x.shape) < missing] = np.nan
    seen, pairs = ~np.isnan(x), np.tril_indices(3)

    def log_likelihood(p):
        scatter = np.zeros((3, 3))
        scatter[pairs] = scatter.T[pairs] = p[3:9]
        return sum(
            stats.multivariate_t(p[:3][own], scatter[own][:, own], df=p[9])
            .logpdf(x[(seen == own).all(1)][:, own])
            .sum()
            for own in np.unique(seen[seen.any(1)], axis=0)
        )

    result = ig.fit(StudentT(3), x)
    found = np.hstack([result.params["mean"], result.params["scatter"][pairs], result.params["degrees"]])
    assert result.converged and climbs(result)
    assert_allclose(result.log_likelihood, log_likelihood(found), rtol=1e-12)
    slopes = [(log_likelihood(found + step) - log_likelihood(found - step)) / 2e-5 for step in 1e-5 * np.eye(10)]
    assert_allclose(slopes, 0, atol=2e-4)


@pytest.mark.exhaustive
def test_a_mixture_resists_outliers_units_and_collapse():
    model = ig.Mixture(StudentT(), 2)
    x = np.round(np.hstack([draws(2, 350), 12 + 0.5 * draws(3, 200, 1), 1e7]) * 4096) / 4096
    result = ig.fit(model, x)
    assert result.converged and climbs(result)
    assert_allclose(result.params["mean"], [0, 12], atol=0.15)
    densities = stats.t.pdf(x[:, None], *triple(result)) @ result.params["weights"]
    assert_allclose(result.log_likelihood, np.log(densities).sum(), rtol=1e-12)
    moved = triple(ig.fit(model, 1e12 + 1e3 * x))
    assert_allclose((moved - [[0], [1e12], [0]]) / [[1], [1e3], [1e3]], triple(result), atol=1e-4)

    for seed in range(5):
        few = ig.fit(model, draws(3, 12, seed))
        assert few.converged and climbs(few) and few.params["scale"].min() > 0.02


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: StudentT(degrees=0), "positive"),
        (lambda: StudentT(degrees=[1, 2]), "one positive"),
        (lambda: ig.fit(StudentT(), np.ones((5, 2))), "Set its d"),
        (lambda: ig.fit(StudentT(), np.ones(20)), "one distinct row"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
