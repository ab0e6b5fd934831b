"""One suite for every family. The mixtures are in test_fits.py."""

import dataclasses

import numpy as np
import pytest
from numpy.testing import assert_allclose

import infogeo as ig
from tests.families.catalogue import CASES
from tests.families.computed import DRAWS, computed, in_dtype, invert_each, quadrature

every_family = pytest.mark.parametrize("name", CASES)


@every_family
@pytest.mark.sampled(2)
def test_density_matches_the_reference(name):
    law, found = CASES[name].law, computed(name)
    log_density = getattr(law, "logpmf", None) or getattr(law, "logpdf", law)
    assert_allclose(found["density"][:40], [log_density(x) for x in found["draws"][:40]], rtol=1e-11, atol=1e-11)


@every_family
def test_density_is_made_of_psi_statistic_and_base_and_skips_an_empty_row(name):
    found = computed(name)
    assert_allclose(found["definition"], [*found["density"][:2], 0], atol=1e-11)


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case.support is not None])
def test_density_sums_to_one(name):
    weights = quadrature(CASES[name].support)[1]
    assert_allclose(weights @ np.exp(computed(name)["density"][DRAWS:]), 1, rtol=1e-8)


@every_family
def test_draws_have_the_moments_of_psi(name):
    found = computed(name)
    assert np.isfinite(found["density"][:DRAWS]).all()
    centred = found["statistics"] - found["eta"]
    assert np.all(np.abs(centred.mean(0)) < 4 * np.sqrt(np.diagonal(found["metric"]) / DRAWS))
    products = centred[:, :, None] * centred[:, None]
    assert np.all(np.abs(products.mean(0) - found["metric"]) < 4.5 * products.std(0) / np.sqrt(DRAWS) + 1e-12)


@pytest.mark.parametrize("name", [name for name in CASES if name != "Transformed"])
def test_entropy(name):
    case, found = CASES[name], computed(name)
    if case.support is None:
        logs = found["density"]
        assert abs(found["entropy"] + logs.mean()) < 4 * logs.std() / np.sqrt(DRAWS)
    else:
        logs = np.nan_to_num(found["density"][DRAWS:])
        assert_allclose(found["entropy"], -quadrature(case.support)[1] @ (np.exp(logs) * logs), rtol=1e-7)


@every_family
def test_overrides_equal_autodiff(name):
    found = computed(name)
    by_autodiff = {
        "_to_expectation": found["eta"],
        "_metric": found["metric"],
        "_log_volume": np.linalg.slogdet(found["metric"])[1] / 2,
        "_metric_product": found["metric"] @ (found["theta"] + 1),
        "_covariance_times": found["metric"] @ (found["theta"] + 1),
        "_metric_solve": np.linalg.solve(found["metric"], found["theta"] + 1),
    }
    assert found["inside"]
    for hook, value in found["overrides"].items():
        assert_allclose(value, by_autodiff[hook], rtol=1e-10, atol=1e-12, err_msg=hook)


@every_family
def test_names_and_chart_round_trip(name):
    found = computed(name)
    assert set(found["params"]) == set(CASES[name].params)
    for key, value in CASES[name].params.items():
        assert_allclose(found["params"][key], value, rtol=1e-12, atol=1e-14)
    assert_allclose(found["rechart"], found["theta"], rtol=1e-12, atol=1e-14)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@every_family
@pytest.mark.sampled(2)
def test_legendre_round_trip(name, dtype):
    theta, _, eta, metric = computed(name)["wide"]
    root = in_dtype(dtype, invert_each, CASES[name].family, eta)
    assert root.value.dtype == dtype
    # In the Fisher metric, against how far rounding η and θ alone can move the point.
    gap = root.value - theta
    distance = np.sqrt(np.einsum("ni,nij,nj->n", gap, metric, gap))
    own = np.einsum("ni,nii->n", (1 + np.abs(eta)) ** 2, np.linalg.inv(metric)) + np.einsum(
        "ni,nii->n", theta**2, metric
    )
    rounding = np.finfo(dtype).eps * np.sqrt(own)
    resolvable = rounding < 1e-3
    assert resolvable.mean() > 0.6
    # Nearer to the limit of resolution a solver may say that it cannot tell the point from the boundary.
    assert root.converged[rounding < 1e-4].all()
    assert np.all(distance[resolvable] < 100 * rounding[resolvable])


def test_the_suite_covers_the_catalogue():
    assert set(ig.families.__all__) <= set(CASES)


@pytest.mark.parametrize("name", ig.families.__all__)
def test_a_built_in_family_is_plain_data(name):
    def is_plain(value):
        if dataclasses.is_dataclass(value):
            return all(is_plain(getattr(value, field.name)) for field in dataclasses.fields(value))
        return all(map(is_plain, value)) if isinstance(value, tuple) else isinstance(value, int | np.ndarray | None)

    assert is_plain(CASES[name].family)
