"""Shared and frozen parameters, labels, unlike components, and the two forms of the pass."""

import jax
import numpy as np
import pytest
from scipy import optimize, stats
from scipy.special import logsumexp

import infogeo as ig
from tests.potentials import from_psi
from tests.samples import BLOBS, quantiles

F = ig.families


def best_nearby(log_likelihood, start):
    """The maximum by SciPy, from beside the fit."""
    options = {"xatol": 1e-9, "fatol": 1e-11, "maxfev": 9000}
    return -optimize.minimize(
        lambda v: -log_likelihood(*v), np.array(start) * 1.02, method="Nelder-Mead", options=options
    ).fun


def two(weight, first, second):
    return np.log(weight * first + (1 - weight) * second).sum()


@pytest.mark.parametrize("family, shared", [(F.Gamma(), "shape"), (from_psi("gamma"), (0,))])
@pytest.mark.sampled(2)
def test_gammas_with_a_shared_shape(family, shared):
    x = np.random.default_rng(0).gamma(6, np.repeat([1, 4], 150))
    fit = ig.fit(ig.Mixture(family, 2, shared=shared), x, prior=None)
    truth = best_nearby(
        lambda w, a, s, t: two(w, stats.gamma.pdf(x, a, scale=s), stats.gamma.pdf(x, a, scale=t)), [0.5, 6, 1, 4]
    )
    assert fit.log_likelihood == pytest.approx(truth, abs=1e-7)
    assert fit.free_parameters == 4


@pytest.mark.parametrize(
    "frozen, density, start",
    [
        ({"variance": 1.0}, lambda x, w, a, b: two(w, stats.norm.pdf(x, a), stats.norm.pdf(x, b)), [0.5, 0.1, 4]),
        (
            {"mean": [0, 4.5]},
            lambda x, w, s, t: two(w, stats.norm.pdf(x, 0, s), stats.norm.pdf(x, 4.5, t)),
            [0.5, 1, 1],
        ),
        (
            {"weights": [0.5, 0.5], "variance": [1, 2]},
            lambda x, a, b: two(0.5, stats.norm.pdf(x, a), stats.norm.pdf(x, b, 2**0.5)),
            [0.1, 4],
        ),
    ],
)
@pytest.mark.sampled(3)
def test_frozen_parameters(frozen, density, start):
    x = np.append(quantiles(120), 4 + 1.4 * quantiles(80))
    fit = ig.fit(ig.Mixture(F.Normal(), 2, frozen=frozen), x, prior=None)
    assert fit.log_likelihood == pytest.approx(best_nearby(lambda *v: density(x, *v), start), abs=1e-7)
    assert fit.free_parameters == len(start)
    for name, value in frozen.items():
        np.testing.assert_allclose(fit.params[name], value, atol=1e-12)


def test_what_cannot_be_shared_is_refused():
    with pytest.raises(ValueError, match="no parameter 'scale'"):
        ig.Mixture(F.Gamma(), 2, shared=("scale",))
    with pytest.raises(ValueError, match="cannot share or freeze"):
        ig.Mixture(F.Normal(), 2, shared=("mean",))


def test_partly_known_labels_fix_the_order_and_enter_the_likelihood():
    x, labels = np.append(quantiles(100), 3 + quantiles(100)), np.full(200, np.nan)
    labels[[10, 60, 90]], labels[[120, 190]] = 1, 0
    fit = ig.fit(ig.Mixture(F.Normal(), 2), x, labels=labels, prior=None)
    assert fit.params["mean"][0] > fit.params["mean"][1]
    joint = fit.params["weights"] * stats.norm.pdf(x[:, None], fit.params["mean"], fit.params["variance"] ** 0.5)
    allowed = np.isnan(labels)[:, None] | (labels[:, None] == [0, 1])
    assert fit.log_likelihood == pytest.approx(np.log((joint * allowed).sum(1)).sum())


def test_components_of_different_families_with_different_supports():
    x = np.append(stats.expon.ppf(np.linspace(0.005, 0.995, 150)), -3 + quantiles(100))
    fit = ig.fit(ig.Mixture([F.Exponential(), F.Normal()]), x, prior=None)
    truth = best_nearby(
        lambda w, r, m, s: two(w, stats.expon.pdf(x, scale=1 / r), stats.norm.pdf(x, m, s)), [0.6, 1, -3, 1]
    )
    assert fit.log_likelihood == pytest.approx(truth, abs=1e-7)
    assert set(fit.params) == {"weights", "rate_0", "mean_1", "variance_1"}
    assert fit.posterior([-1.0])[0].tolist() == [0, 1]


@pytest.mark.parametrize(
    "columns, covariance, count", [(2, "full", 2), (3, "full", 4), (35, "full", 2), (1, "diag", 4), (50, "diag", 2)]
)
@pytest.mark.parametrize("gap", [0.5, 1e7])
def test_one_step_is_the_textbook_step_in_every_form_of_the_pass(columns, covariance, count, gap):
    rng, means = np.random.default_rng(0), np.outer(gap * np.arange(count), np.ones(columns))
    x = np.repeat(means, 400 // count, 0) + rng.normal(size=(400, columns))
    kept = 1 if covariance == "full" else np.eye(columns)
    spreads = np.array([np.eye(columns) + 0.3, 1.2 * np.eye(columns)] * (count // 2)) * kept
    spread = {"covariance": spreads} if covariance == "full" else {"variance": spreads.sum(1)}
    start = {"weights": np.tile([0.6, 1.4], count // 2) / count, "mean": means + 0.1} | spread
    model = ig.Mixture(F.MultivariateNormal(columns, covariance), count)
    fit = ig.fit(model, x, prior=None, init=start, tol=0, max_steps=1, accelerate=False)
    densities = [stats.multivariate_normal.logpdf(x, m, c) for m, c in zip(start["mean"], spreads, strict=True)]
    joint = np.log(start["weights"])[:, None] + densities
    assert fit.trace[0] == pytest.approx(logsumexp(joint, 0).sum(), rel=1e-10)
    for index, shares in enumerate(np.exp(joint - logsumexp(joint, 0))):
        np.testing.assert_allclose(fit.params["mean"][index], np.average(x, 0, shares), rtol=1e-11, atol=1e-12)
        scatter = np.atleast_2d(np.cov(x.T, aweights=shares, bias=True))
        truth = scatter if covariance == "full" else np.diagonal(scatter)
        np.testing.assert_allclose(fit.params[next(iter(spread))][index], truth, rtol=1e-10, atol=1e-12)


@pytest.mark.parametrize("columns", [1, 2])  # with more components than columns, each row picks its own root
def test_draws_have_the_fitted_moments(columns):
    fit = ig.fit(ig.Mixture(F.MultivariateNormal(columns), 2), BLOBS[:, -columns:] + 1e9, prior=None)
    draws = fit.sample(jax.random.key(0), 40000).reshape(-1, columns) - 1e9
    assert len(np.unique(draws, axis=0)) > 39000
    for half, rows in [(draws[:, -1] < 6, BLOBS[:200]), (draws[:, -1] > 6, BLOBS[200:])]:
        assert half.mean() == pytest.approx(0.5, abs=0.01)
        np.testing.assert_allclose(draws[half].mean(0), rows[:, -columns:].mean(0), atol=0.03)
        np.testing.assert_allclose(np.cov(draws[half].T), np.cov(rows[:, -columns:].T), atol=0.04)


def test_draws_under_jit_are_the_eager_ones():
    fit, key = ig.fit(ig.Mixture(F.Normal(), 2), BLOBS[:, 1].astype(np.float32)), jax.random.key(0)
    traced = jax.jit(lambda key: fit.sample(key, (3, 100)))(key)
    np.testing.assert_allclose(traced, fit.sample(key, (3, 100)), atol=1e-5)
    assert fit.sample(key).shape == () and fit.sample(key, 0).shape == (0,)


@pytest.mark.parametrize("as_weights", [False, True])
def test_an_outlier_repeated_in_a_bootstrap_sample_does_not_collapse_a_component(as_weights):
    values, counts = np.append(quantiles(30), 1000), np.append(np.resize([1, 1, 2, 1, 3], 30), 3)
    data = {"data": values, "weights": counts} if as_weights else {"data": np.repeat(values, counts)}
    fit = ig.fit(ig.Mixture(F.Normal(), 2), **data)
    assert fit.status == ig.Status.CONVERGED
    assert fit.params["variance"].min() == pytest.approx(np.cov(values[:30], fweights=counts[:30]), rel=0.15)


def test_components_solved_by_newton_may_sit_on_the_boundary():
    spins = np.random.default_rng(0).choice([-1, 1], (200, 3))
    spins[spins[:, 1] == 1, 0] = 1  # one pair of neighbours never occurs
    family = F.Ising(3, [(0, 1), (1, 2)])
    with pytest.warns(ig.FitWarning, match="boundary"):
        single = ig.fit(family, spins)
    fit = ig.fit(ig.Mixture(family, 2), spins, prior=None)
    assert fit.converged and fit.log_likelihood > single.log_likelihood - 1e-6
