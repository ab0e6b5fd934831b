import numpy as np
import pytest
from scipy import special, stats

import infogeo as ig

F = ig.families


def marginal_density(row, mean, covariance):
    seen = ~np.isnan(row)
    return (
        stats.multivariate_normal.pdf(row[seen], mean[seen], covariance[np.ix_(seen, seen)]) if seen.any() else 1.0
    )


def test_gaps_that_depend_on_another_column_do_not_bias_the_fit():
    z = np.random.default_rng(2).standard_normal((200, 2))
    x = np.column_stack([z[:, 0], np.where(z[:, 0] > 0, np.nan, z @ [0.8, 0.6])])
    fit = ig.fit(F.MultivariateNormal(2), x)
    np.testing.assert_allclose(fit.params["mean"], [0.0607526, 0.1090552], atol=3e-7)
    np.testing.assert_allclose(
        fit.params["covariance"], [[0.9517569, 0.9196837], [0.9196837, 1.3167244]], atol=3e-7
    )
    regression = 0.1090552 + 0.9196837 / 0.9517569 * (x[:, 0] - 0.0607526)
    np.testing.assert_allclose(fit.impute(x), np.where(np.isnan(x), regression[:, None], x), atol=2e-6)


@pytest.mark.parametrize("covariance", ["full", "diag", "spherical"])
def test_a_mixture_in_which_nearly_every_row_has_its_own_pattern(covariance):
    rng = np.random.default_rng(0)
    x = 1e7 + rng.normal(size=(300, 9)) @ (np.eye(9) + 0.2) + 4 * (np.arange(300) % 2)[:, None]
    x[rng.random(x.shape) < 0.25] = np.nan
    fit = ig.fit(ig.Mixture(F.MultivariateNormal(9, covariance), 2), x, prior=None, starts=3)
    spreads = fit.params["covariance"] if covariance == "full" else [np.eye(9) * v for v in fit.params["variance"]]

    def log_likelihood(shift=0.0, stretch=1.0):
        parts = list(zip(fit.params["weights"], fit.params["mean"] + shift, spreads, strict=True))
        return sum(np.log(sum(w * marginal_density(row, m, stretch * c) for w, m, c in parts)) for row in x)

    assert fit.converged and np.diff(fit.trace).min() > -1e-9
    assert fit.log_likelihood == pytest.approx(log_likelihood(), abs=1e-6)
    assert log_likelihood(shift=1e-3) == pytest.approx(log_likelihood(shift=-1e-3), abs=1e-5)
    assert log_likelihood(stretch=1.0001) == pytest.approx(log_likelihood(stretch=0.9999), abs=1e-6)


def test_a_product_fits_each_column_to_what_is_seen_of_it():
    rng = np.random.default_rng(0)
    x = np.column_stack([rng.normal(5, 2, 200), rng.poisson(3, (200, 2)), rng.choice(3, 200, p=[0.2, 0.6, 0.2])])
    x[rng.random(x.shape) < 0.3] = np.nan
    fit = ig.fit(ig.Product(F.Normal(), ig.Independent(F.Poisson(), 2), F.Categorical(3)), x)
    assert fit.params["variance_0"] == pytest.approx(np.nanvar(x[:, 0]))
    np.testing.assert_allclose(fit.params["rate_1"], np.nanmean(x[:, 1:3], 0), rtol=1e-6)
    assert fit.params["probability_2"][0] == pytest.approx(np.sum(x[:, 3] == 0) / np.sum(x[:, 3] >= 0))
    np.testing.assert_allclose(fit.impute(x), np.where(np.isnan(x), [*np.nanmean(x[:, :3], 0), 1], x), rtol=1e-6)


@pytest.mark.parametrize("gap", [1.0, 1e7], ids=["one frame", "own frames"])
def test_one_step_is_the_textbook_step_in_any_units(gap):
    rng, units = np.random.default_rng(0), 10.0 ** np.arange(-6, 9, 3)
    means = np.outer(gap * np.arange(4), units)
    covariances = np.array([np.eye(5) + share for share in (0.1, 0.5, 2, 300)]) * np.outer(units, units)
    x = np.repeat(means, 40, 0) + rng.normal(size=(160, 5)) * units
    x[:, 1:][rng.random((160, 4)) < 0.4] = np.nan
    start = {"weights": np.full(4, 0.25), "mean": means, "covariance": covariances}
    model = ig.Mixture(F.MultivariateNormal(5), 4)
    fit = ig.fit(model, x, prior=None, init=start, tol=0, max_steps=1, accelerate=False)

    def given(row, covariance):
        """The log-density of a centred row, and the mean and covariance of all its cells."""
        seen = ~np.isnan(row)
        gain = np.linalg.solve(covariance[np.ix_(seen, seen)], covariance[seen]).T
        density = stats.multivariate_normal.logpdf(row[seen], cov=covariance[np.ix_(seen, seen)])
        return density, gain @ row[seen], covariance - gain @ covariance[seen]

    scale = np.outer(units, units)
    each = [[given((row - m) / units, c / scale) for row in x] for m, c in zip(means, covariances, strict=True)]
    for index, shares in enumerate(special.softmax([[row[0] for row in rows] for rows in each], 0)):
        _, cells, spreads = map(np.array, zip(*each[index], strict=True))
        truth = np.cov(cells.T, aweights=shares, bias=True) + np.average(spreads, 0, shares)
        np.testing.assert_allclose(fit.params["covariance"][index] / scale, truth, atol=1e-7)
