"""What must hold for every model, and through every interface."""

import dataclasses
from typing import Any

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import infogeo as ig
from tests.samples import BLOB_COVARIANCES, BLOBS, by_second_mean, quantiles

F = ig.families
ROWS = 160
GROUP = np.arange(ROWS) % 2


@dataclasses.dataclass
class Case:
    model: Any
    draw: Any
    """rng ↦ the data, or the data and the covariates."""
    scales: int = 0
    """How many leading columns may change their units."""


def with_design(respond):
    def draw(rng):
        design = np.column_stack([np.ones(ROWS), rng.normal(size=ROWS)])
        return respond(rng, design @ [0.3, 0.8]), design

    return draw


CASES = {
    "normals": Case(
        ig.Mixture(F.MultivariateNormal(2), 2), lambda rng: rng.normal(4 * GROUP[:, None], 1, (ROWS, 2)), 2
    ),
    "poissons": Case(ig.Mixture(F.Poisson(), 2), lambda rng: rng.poisson(2 + 9 * GROUP)),
    "gammas": Case(ig.Mixture(F.Gamma(), 2), lambda rng: rng.gamma(3 + 30 * GROUP), 1),
    "product": Case(
        ig.Mixture(ig.Product(F.Normal(), F.Categorical(3)), 2),
        lambda rng: np.column_stack([rng.normal(5 * GROUP), rng.binomial(2, 0.3 + 0.4 * GROUP)]),
        1,
    ),
    "student": Case(ig.StudentT(degrees=4), lambda rng: rng.standard_t(4, ROWS), 1),
    "logistic": Case(ig.Regression(F.Bernoulli()), with_design(lambda rng, at: rng.logistic(at) > 0)),
    "linear": Case(ig.Regression(F.Normal()), with_design(lambda rng, at: rng.normal(at)), 1),
    "separation": Case(
        ig.SourceSeparation(2, components=2),
        lambda rng: (
            rng.normal(rng.choice([-1, 1], (ROWS, 2)), 0.4) @ [[1, 0.3, 0.7], [0.5, 1, -0.6]]
            + rng.normal(0, 0.2, (ROWS, 3))
        ),
        3,
    ),
}


@pytest.mark.parametrize("name", CASES)
@settings(max_examples=8, deadline=None, derandomize=True)
@given(seed=st.integers(0, 2**31), power=st.floats(-9, 9))
def test_weights_are_repeats_and_order_and_units_are_nothing_and_the_objective_never_falls(name, seed, power):
    case, rng = CASES[name], np.random.default_rng(seed)
    drawn, weights = case.draw(rng), rng.integers(0, 4, ROWS)
    x, design = drawn if isinstance(drawn, tuple) else (drawn, None)
    weighted = ig.fit(case.model, x, covariates=design, weights=weights)
    assert weighted.converged
    assert np.diff(weighted.trace).min(initial=0) > -1e-9

    rows = rng.permutation(np.repeat(np.arange(ROWS), weights))
    repeated = ig.fit(case.model, x[rows], covariates=None if design is None else design[rows])
    assert weighted.bic == pytest.approx(repeated.bic, rel=1e-9)
    for key, value in weighted.params.items():
        np.testing.assert_allclose(repeated.params[key], value, rtol=1e-5, atol=1e-7)

    scaled = x.reshape(ROWS, -1).astype(float)
    scaled[:, : case.scales] *= 10**power
    jacobian = weights.sum() * case.scales * power * np.log(10)
    rescaled = ig.fit(case.model, scaled, covariates=design, weights=weights)
    assert rescaled.log_likelihood + jacobian == pytest.approx(weighted.log_likelihood, abs=1e-4)


def traced(model, x):
    with jax.enable_x64(x.dtype == np.float64):
        return jax.device_get(jax.jit(lambda x: ig.fit(model, x, prior=None))(jax.numpy.asarray(x, x.dtype)))


INTERFACES = {
    "traced": traced,
    "chunks": lambda model, x: ig.fit(model, lambda: iter(np.array_split(x, 3)), prior=None),
    "online": lambda model, x: ig.Online(model, prior=None).update(x),
}


@pytest.mark.parametrize("interface", INTERFACES)
@pytest.mark.parametrize("dtype, offset, atol", [(np.float64, 1e9, 1e-7), (np.float32, 1e4, 2e-4)])
def test_units_and_offsets_through_every_interface(interface, dtype, offset, atol):
    for shift, scale in [(offset, [1, 1]), (0, [1e-8, 1e-8]), (0, [1e8, 1e8]), (0, [1e6, 1e-6])]:
        fit = INTERFACES[interface](CASES["normals"].model, (BLOBS * scale + shift).astype(dtype))
        assert fit.converged
        np.testing.assert_allclose(
            by_second_mean(fit)["covariance"] / np.outer(scale, scale), BLOB_COVARIANCES, atol=atol
        )


@pytest.mark.parametrize("interface", INTERFACES)
def test_tight_distant_clusters_through_every_interface(interface):
    x = np.append(1e-3 * quantiles(100), 1e6 + 1e-3 * quantiles(100))
    np.testing.assert_allclose(
        INTERFACES[interface](ig.Mixture(F.Normal(), 2), x).params["variance"], 9.873096e-7, rtol=1e-6
    )
