"""Fits of public data against published maxima."""

import numpy as np
import pytest

import infogeo as ig
from tests.potentials import from_psi
from tests.samples import NOTICE_DAYS, NOTICES, quantiles
from tests.shared import expected, table


def gaussians(columns, components, covariance):
    family = ig.families.MultivariateNormal(columns, "full" if covariance == "tied" else covariance)
    return ig.Mixture(family, components, shared=("covariance",) if covariance == "tied" else ())


def load(case):
    entry = expected(case)
    return table(entry["data"].removesuffix(".csv"))[entry["columns"]].to_numpy(float), entry["values"]


@pytest.mark.parametrize("covariance", ["full", "tied", "diag", "spherical"])
@pytest.mark.parametrize("name, components", [("faithful", 2), ("iris", 3)])
@pytest.mark.sampled(3)
def test_default_starts_reach_the_gaussian_maximum(name, components, covariance):
    x, values = load(f"{name}_gmm_k{components}_{covariance}")
    fit = ig.fit(gaussians(x.shape[1], components, covariance), x, prior=None)
    assert fit.converged
    assert fit.log_likelihood == pytest.approx(values["loglik"], abs=1e-3)
    np.testing.assert_allclose(fit.params["mean"], values["means"], rtol=1e-3)
    np.testing.assert_allclose(fit.params["weights"], values["weights"], rtol=1e-3)
    assert fit.log_prob(x).sum() == pytest.approx(fit.log_likelihood, rel=1e-12)


def test_wine_with_diagonal_covariances():
    x, values = load("wine_gmm_k3_diag")
    assert ig.fit(gaussians(13, 3, "diag"), x, prior=None).log_likelihood == pytest.approx(
        values["loglik"], abs=1e-3
    )


@pytest.mark.parametrize("covariance", ["tied", "full"])
@pytest.mark.sampled(2)
def test_wine_warm_started_from_its_labelled_fit(covariance):
    x, values = load(f"wine_gmm_k3_{covariance}_from_labels")
    model, cultivar = gaussians(13, 3, covariance), table("wine")["cultivar"].to_numpy()
    labelled = ig.fit(model, x, prior=None, labels=cultivar - cultivar.min(), starts=1)
    fit = ig.fit(model, x, prior=None, init=labelled)
    assert fit.log_likelihood == pytest.approx(values["loglik"], abs=1e-3)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.sampled(2)
def test_death_notices_converge_in_few_passes(dtype):
    fit = ig.fit(ig.Mixture(ig.families.Poisson(), 2), NOTICES.astype(dtype), weights=NOTICE_DAYS, prior=None)
    assert fit.converged and fit.steps <= 150
    assert fit.params["rate"].dtype == dtype
    assert fit.log_likelihood == pytest.approx(-1989.945860, abs=1e-3)
    atol = 2e-6 if dtype == np.float64 else 1e-3
    np.testing.assert_allclose(fit.params["rate"], [1.256095, 2.663404], atol=atol)
    np.testing.assert_allclose(fit.params["weights"], [0.359885, 0.640115], atol=atol)
    assert fit.bic == pytest.approx(4000.890, abs=2e-3)


def test_plain_em_is_not_taken_for_converged_while_it_crawls():
    model, start = ig.Mixture(ig.families.Poisson(), 2), {"rate": [1, 3], "weights": [0.5, 0.5]}
    fit = ig.fit(model, NOTICES, weights=NOTICE_DAYS, prior=None, init=start, accelerate=False, max_steps=9000)
    assert fit.converged and fit.steps > 1000
    np.testing.assert_allclose(fit.params["rate"], [1.256095, 2.663404], atol=2e-6)


@pytest.mark.parametrize("prior, atol", [(None, 1e-5), ("auto", 0.03)])
@pytest.mark.sampled(2)
def test_overlapping_normals(prior, atol):
    fit = ig.fit(ig.Mixture(ig.families.Normal(), 2), np.append(quantiles(750), 2 + quantiles(250)), prior=prior)
    np.testing.assert_allclose(fit.params["weights"][0], 0.754978, atol=atol)
    np.testing.assert_allclose(fit.params["mean"], [0.005871, 2.022541], atol=atol)
    np.testing.assert_allclose(fit.params["variance"] ** 0.5, [1.000691, 0.987766], atol=atol)


@pytest.mark.parametrize("classes, built_in", [(2, True), (3, True), (3, False)])
@pytest.mark.sampled(3)
def test_latent_classes_converge_on_the_boundary(classes, built_in):
    x, values = load(f"carcinoma_lca_k{classes}")
    family = ig.families.Bernoulli() if built_in else from_psi("bernoulli")
    fit = ig.fit(ig.Mixture(ig.Independent(family, 7), classes), x, prior=None)
    assert fit.converged and np.isfinite(fit.log_prob(1 - x)).all()
    assert fit.log_likelihood == pytest.approx(values["loglik"], abs=1e-3)
    if built_in:
        order = np.argsort(fit.params["weights"])
        assert fit.status == ig.Status.BOUNDARY
        np.testing.assert_allclose(fit.params["probability"][order], values["probabilities"], atol=1e-3)


def test_air_quality_with_missing_cells():
    x, values = load("airquality_normal_missing")
    fit = ig.fit(ig.families.MultivariateNormal(4), x)
    assert fit.log_likelihood == pytest.approx(values["loglik"], abs=1e-4)
    np.testing.assert_allclose(fit.params["mean"], values["mean"], rtol=1e-6)
    np.testing.assert_allclose(fit.params["covariance"], values["covariance"], rtol=1e-5)


@pytest.mark.exhaustive
def test_a_mixture_of_gammas_from_psi_alone_equals_the_built_in():
    waiting = table("faithful")["waiting"]
    bare, named = (ig.fit(ig.Mixture(f, 2), waiting) for f in (from_psi("gamma"), ig.families.Gamma()))
    assert bare.log_likelihood == pytest.approx(named.log_likelihood, abs=1e-6)
    np.testing.assert_allclose(np.sort(bare.params["theta"][:, 0] + 1), np.sort(named.params["shape"]), rtol=1e-5)
