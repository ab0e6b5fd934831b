"""Fits of the catalogue: a mixture of every family, published values, and data that a family cannot take."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import infogeo as ig
from infogeo import families as f
from tests import shared
from tests.families.catalogue import CASES
from tests.families.computed import CLUSTER, computed


def assert_matches(case, result, **found):
    expected = shared.expected(case)
    tolerance = expected["tolerance"]
    assert result.converged
    assert_allclose(result.log_likelihood, expected["values"]["loglik"], rtol=0, atol=tolerance["loglik"])
    for name, value in found.items():
        assert_allclose(value, expected["values"][name], rtol=tolerance["rtol"], atol=tolerance["atol"])


def test_gamma_on_precipitation():
    result = ig.fit(f.Gamma(), shared.table("precip")["inches"].to_numpy())
    assert_matches("precip_gamma", result, **result.params)


@pytest.mark.parametrize("column", ["agriculture", "fertility"])
def test_beta_on_swiss_shares(column):
    result = ig.fit(f.Beta(), shared.table("swiss")[column].to_numpy() / 100)
    assert_matches(f"swiss_beta_{column}", result, **result.params)


def test_dirichlet_on_lavas():
    result = ig.fit(f.Dirichlet(3), shared.table("skye_lavas")[["A", "F", "M"]].to_numpy() / 100)
    assert_matches("skye_lavas_dirichlet", result, alpha=result.params["concentration"])


@pytest.mark.exhaustive
def test_conway_maxwell_poisson_on_discoveries():
    result = ig.fit(f.ConwayMaxwellPoisson(), shared.table("discoveries")["discoveries"].to_numpy())
    params = result.params
    assert_matches("discoveries_com_poisson", result, log_lambda=np.log(params["rate"]), nu=params["dispersion"])


def test_conway_maxwell_poisson_ends_on_its_geometric_edge():
    counts = np.array([0] * 90 + [1] * 5 + [40] * 5)
    with pytest.warns(ig.FitWarning, match="boundary"):
        result = ig.fit(f.ConwayMaxwellPoisson(), counts)
    assert_allclose(result.log_likelihood, stats.geom(1 / (1 + counts.mean()), loc=-1).logpmf(counts).sum())


@pytest.mark.exhaustive
def test_von_mises_mixture_on_turtles():
    result = ig.fit(
        ig.Mixture(f.VonMises(), 2), np.radians(shared.table("turtles")["degrees"].to_numpy()), prior=None
    )
    order = np.argsort(result.params["mean"] % (2 * np.pi))
    weights, means, kappas = (result.params[name][order] for name in ("weights", "mean", "concentration"))
    assert_matches("turtles_vonmises_k2", result, weights=weights, directions=means % (2 * np.pi), kappas=kappas)


def test_a_concentration_of_5000_is_fitted_as_such():
    height = 0.9998
    side = np.sqrt(1 - height**2)
    rows = [[side, 0, height], [-side, 0, height], [0, side, height], [0, -side, height]]
    assert_allclose(ig.fit(f.VonMisesFisher(3), rows).params["concentration"], 5000, rtol=1e-9)


@pytest.mark.exhaustive
def test_clusters_of_768_dimensional_unit_vectors():
    family, directions = f.VonMisesFisher(768), np.random.default_rng(0).normal(size=(4, 768))
    concentrations = np.array([400, 700, 1500, 5000])
    theta = directions / np.linalg.norm(directions, axis=1, keepdims=True) * concentrations[:, None]
    rows = np.asarray(family.sample(jax.random.key(0), theta, 300)).reshape(-1, 768)
    result = ig.fit(ig.Mixture(family, 4), rows)
    labels = result.posterior(rows).argmax(1).reshape(300, 4)
    assert result.converged and (labels == labels[0]).all() and len(set(labels[0])) == 4
    assert_allclose(result.params["concentration"][labels[0]], concentrations, rtol=0.03)


@pytest.mark.parametrize(
    "family, rows, message",
    [
        (f.Poisson(), [1, 2, 2.5, 4], "2.5.*whole numbers"),
        (f.Bernoulli(), [1, 2, 1, 2], "2.*0 and 1"),
        (f.Gamma(), [1, 2, -3, 4], "-3.*x > 0"),
        (f.Gamma(), [0, 1, 2, 3], "0.*x > 0"),
        (f.Beta(), [0.2, 0.5, 1], "1.*0 < x < 1"),
        (f.Dirichlet(3), [[0.2, 0.3, 0.5], [20, 30, 50]], "20.*sum to 1"),
        (f.VonMisesFisher(3), [[1, 0, 0], [0, 1, 0], [0, 0, 1], [0, 0, 0]], "length 1"),
        (f.VonMisesFisher(3), [[1, 0, 0], [0, 1, 0], [0, 0, 1], [2, 0, 0]], "2.*length 1"),
    ],
)
def test_a_value_outside_the_support_is_named(family, rows, message):
    with pytest.raises(ValueError, match=f"(?s){message}"):
        ig.fit(family, rows)


GROUPS = [list(CASES)[first::5] for first in range(5)]


@pytest.mark.parametrize("names", GROUPS, ids="-".join)
@pytest.mark.sampled(5)
def test_a_mixture_of_every_family_fits(names):
    """Several families are the columns of each mixture, which compiles once and identifies discrete ones too."""
    found = [computed(name) for name in names]
    family = ig.Product(*(CASES[name].family for name in names))
    rows = np.hstack([one["clusters"].reshape(2 * CLUSTER, -1) for one in found])
    truth = special.logsumexp(sum(one["cluster_densities"] for one in found), 1, b=0.5).sum()
    result = ig.fit(ig.Mixture(family, 2), rows, starts=1)
    assert result.converged
    # Twice the gain over the truth is chi-square on the number of parameters.
    assert 1e-4 < stats.chi2(2 * family.dim + 1).cdf(2 * (result.log_likelihood - truth)) < 1 - 1e-4
