"""One suite for every family. Each is compiled a few times only, and the tests read what that computed."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import infogeo as ig
from infogeo.families.integrated import Integrated
from infogeo.families.subfamily import Subfamily
from infogeo.families.transformed import Transformed
from infogeo.numerics.precision import evaluate
from tests.families.catalogue import CASES

DRAWS, WIDE = 4000, 64
every_family = pytest.mark.parametrize("name", CASES)


def quadrature(support):
    """Points and weights for the support, by double-exponential rules that owe nothing to the library."""
    if isinstance(support, np.ndarray):
        return support, np.ones(len(support))
    lower, upper = support
    if lower == -np.inf:
        x, weights = quadrature((0, np.inf))
        return np.append(1 - x, 1 + x), np.tile(weights, 2)  # split where the Laplace density bends
    t = np.arange(-3.3, 3.3, 1 / 64)
    grown = np.exp(np.pi / 2 * np.sinh(t))
    weights = grown * np.pi / 2 * np.cosh(t) / 64
    if upper == np.inf:
        return lower + grown, weights
    return lower + (upper - lower) * grown / (1 + grown), (upper - lower) * weights / (1 + grown) ** 2


def has_chart(family):
    return not isinstance(family, Subfamily) and not (isinstance(family, Integrated) and not family.over.is_bounded)


def overridden(family, hook):
    return getattr(type(family), hook) is not getattr(ig.ExponentialFamily, hook)


def draw_and_derive(family, params, key, nodes):
    theta = family._natural(**params)
    draws = jax.vmap(lambda key: family._sample(key, theta))(jax.random.split(key, DRAWS)).astype(theta.dtype)
    x = draws if nodes is None else jnp.concatenate([draws, nodes])
    density = jax.vmap(lambda x: jnp.where(family._supports(x), family._log_density(theta, x), -jnp.inf))(x)
    metric, (psi, eta) = jax.jacfwd(
        lambda t: (lambda both: (both[1], both))(jax.value_and_grad(family._psi)(t)), has_aux=True
    )(theta)
    block = draws.reshape(DRAWS, -1).T
    gappy = jnp.concatenate([block[:, :2], jnp.full_like(block[:, :1], jnp.nan)], 1)
    found = {
        "theta": theta,
        "params": family._params(theta),
        "inside": family._contains(theta),
        "draws": draws,
        "density": density,
        "statistics": family._statistics(block).T,
        "definition": family._dot_statistics(theta, gappy, True)
        + family._log_bases(gappy, True)
        + family._log_missing(theta, gappy)
        - psi,
        "eta": eta,
        "metric": metric,
    }
    if not isinstance(family, Transformed):
        found["entropy"] = family._entropy(theta)
    hooks = ["_to_expectation", "_metric", "_log_volume"]
    found["overrides"] = {hook: getattr(family, hook)(theta) for hook in hooks if overridden(family, hook)}
    if overridden(family, "_metric_product"):
        found["overrides"]["_metric_product"] = family._metric_product(theta, theta + 1)
    if has_chart(family):
        found["rechart"] = family._constrain(family._unconstrain(theta))
    return found


@functools.cache
def computed(name):
    case = CASES[name]
    params = {key: np.asarray(value, float) for key, value in case.params.items()}
    nodes = None if case.support is None else quadrature(case.support)[0]
    return jax.tree.map(
        np.asarray, evaluate(draw_and_derive, case.family, params, np.array([0, 7], np.uint32), nodes)
    )


@every_family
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
    assert_allclose(found.get("rechart", found["theta"]), found["theta"], rtol=1e-12, atol=1e-14)


def wide_points(family, free):
    example = jnp.asarray(family.example, free.dtype)
    theta = family._constrain(free) if has_chart(family) else example * jnp.exp(free / 4)
    eta, metric = family._to_expectation(theta), family._metric(theta)
    return theta, eta, metric


def invert_each(family, eta):
    return jax.vmap(lambda eta: family._legendre(eta, jnp.asarray(family.example, eta.dtype)))(eta)


def wide_batch(family, free):
    return jax.vmap(lambda free: wide_points(family, free))(free)


@functools.cache
def wide(name):
    case = CASES[name]
    return evaluate(
        wide_batch, case.family, np.random.default_rng(0).uniform(-1, 1, (WIDE, case.family.dim)) * case.spread
    )


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@every_family
def test_legendre_round_trip(name, dtype):
    theta, eta, metric = wide(name)
    root = evaluate(invert_each, CASES[name].family, eta.astype(dtype))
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
    assert root.converged[resolvable].all()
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
