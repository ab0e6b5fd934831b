"""Shared and frozen parameters, labels, unlike components, and the two forms of the pass."""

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


@pytest.mark.parametrize("gap", [3, 1e7])
def test_one_step_is_the_textbook_step_in_either_form_of_the_pass(gap):
    x = np.tile(BLOBS[:200], (2, 1)) + np.repeat([[0, 0], [gap, 1]], 200, axis=0)
    start = {"weights": [0.3, 0.7], "mean": [[1, 0], [gap, 0]], "covariance": [[[2, 1], [1, 2]], np.eye(2)]}
    fit = ig.fit(
        ig.Mixture(F.MultivariateNormal(2), 2), x, prior=None, init=start, tol=0, max_steps=1, accelerate=False
    )
    joint = np.array(
        [np.log(w) + stats.multivariate_normal.logpdf(x, m, c) for w, m, c in zip(*start.values(), strict=True)]
    )
    for index, shares in enumerate(np.exp(joint - logsumexp(joint, 0))):
        np.testing.assert_allclose(fit.params["mean"][index], np.average(x, 0, shares), rtol=1e-11)
        np.testing.assert_allclose(
            fit.params["covariance"][index], np.cov(x.T, aweights=shares, bias=True), rtol=1e-10
        )


def test_draws_have_the_fitted_moments():
    import jax

    fit = ig.fit(ig.Mixture(F.MultivariateNormal(2), 2), BLOBS + 1e9, prior=None)
    draws = fit.sample(jax.random.key(0), 20000)
    np.testing.assert_allclose(draws.mean(0) - 1e9, BLOBS.mean(0), atol=0.15)
    np.testing.assert_allclose(draws.std(0), BLOBS.std(0), rtol=0.02)
