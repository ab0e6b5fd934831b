"""Bad input is refused with its cause, and a fit that is no regular maximum says so."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import infogeo as ig
from tests.potentials import from_psi
from tests.samples import BLOBS, circle, quantiles

F = ig.families
FULL = ig.Mixture(F.MultivariateNormal(2), 2)
SCALAR = ig.Mixture(F.Normal(), 2)
TIED_VALUES = np.append(np.zeros(60), 5 + quantiles(40))


def changed(array, index, value):
    array = np.array(array, float)
    array[index] = value
    return array


REFUSED = [
    (FULL, BLOBS[:, 0], {}, r"shape \(rows, 2\)"),
    (SCALAR, quantiles(100)[None], {}, "one row per observation"),
    (SCALAR, 3.0, {}, "single number"),
    (FULL, changed(np.tile(BLOBS, (400, 1)), (150001, 0), -np.inf), {}, "row 150001, column 0"),
    (FULL, BLOBS, {"labels": np.full(400, 2)}, "component indices"),
    (FULL, BLOBS, {"covariates": BLOBS}, "Regression"),
    (FULL, BLOBS, {"init": {"means": BLOBS[:2]}}, "has the parameters"),
    (FULL, BLOBS, {"init": {"covariance": -np.eye(2)}}, "outside the model's domain"),
    (FULL, BLOBS, {"prior": "flat"}, "prior must be"),
    (from_psi("gamma"), [2, 1, -3], {}, "row 2.*support"),
]


@pytest.mark.parametrize("model, data, options, cause", REFUSED, ids=[case[-1] for case in REFUSED])
def test_refusals_name_the_cause(model, data, options, cause):
    with pytest.raises(ValueError, match=cause):
        ig.fit(model, data, **options)


@pytest.mark.parametrize(
    "data, cause", [(["a", "b"], "real numbers"), ([[1, 2], [3]], "rectangular"), (iter([]), "one-shot")]
)
def test_what_is_no_array_is_refused(data, cause):
    with pytest.raises(TypeError, match=cause):
        ig.fit(SCALAR, data)


def test_tied_values_are_held_at_a_floor_that_scales_with_the_data():
    with pytest.warns(ig.FitWarning, match="tied values"):
        fit, scaled = ig.fit(SCALAR, TIED_VALUES), ig.fit(SCALAR, TIED_VALUES * 1e-9)
    assert fit.status == ig.Status.AT_RESOLUTION
    np.testing.assert_allclose(fit.params["weights"], [0.6, 0.4], atol=1e-3)
    np.testing.assert_allclose(fit.params["variance"][1], 0.96877, rtol=0.02)
    np.testing.assert_allclose(scaled.params["variance"] * 1e18, fit.params["variance"], rtol=1e-5)


@pytest.mark.parametrize(
    "family, value", [(F.Poisson(), 0), (F.Bernoulli(), 1), (from_psi("poisson"), 0), (from_psi("bernoulli"), 1)]
)
def test_a_maximum_on_the_boundary_says_so(family, value):
    with pytest.warns(ig.FitWarning, match="boundary"):
        fit = ig.fit(family, [value] * 10)
    assert fit.status == ig.Status.BOUNDARY and not fit.converged
    assert fit.log_likelihood == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize("family", [F.Gamma(), from_psi("gamma"), from_psi("beta"), from_psi("von_mises")])
@pytest.mark.sampled(3)
def test_equal_values_have_no_maximum(family):
    with pytest.warns(ig.FitWarning, match="does not exist"):
        fit = ig.fit(family, [0.3] * 5)
    assert not fit.converged and np.isnan(fit.log_likelihood)


def test_a_prior_moves_a_fit_off_the_boundary():
    fit = ig.fit(F.Poisson(), [0] * 10, prior=ig.Prior(F.Poisson(), {"rate": 3.0}, strength=2))
    assert fit.params["rate"] == pytest.approx(0.5)


def test_too_few_steps_are_reported_and_zero_tolerance_takes_them_all():
    x = np.append(quantiles(450), 2 + quantiles(150))
    with pytest.warns(ig.FitWarning, match="not converged"):
        fit = ig.fit(SCALAR, x, max_steps=2)
    assert (fit.status, fit.converged, fit.steps) == (ig.Status.MAX_STEPS, False, 2)
    assert fit.log_prob(x).sum() == pytest.approx(fit.log_likelihood)
    assert ig.fit(SCALAR, x, tol=0, max_steps=400).steps == 400


@pytest.mark.exhaustive
def test_far_rows_score_without_nan():
    fit = ig.fit(FULL, BLOBS, prior=None)
    np.testing.assert_allclose(fit.log_prob([[1e6, 1e6], [1e200, 0]]), [-9.629603e11, -np.inf], rtol=1e-6)
    assert fit.posterior([[1e6, 1e6]])[0, np.argmin(fit.params["mean"][:, 1])] == 1
    with pytest.raises(ValueError, match="overflows"):
        fit.posterior([[1e200, 0]])


def test_a_traced_fit_of_bad_data_gives_nan_and_a_status():
    batch = jnp.array([[1.0, 2.0, 6.0], [1.0, -2.0, 6.0], [1.0, 2.5, 6.0], [1.0, jnp.nan, 6.0]])
    fits = jax.jit(jax.vmap(lambda x: ig.fit(F.Poisson(), x)))(batch)
    np.testing.assert_allclose(fits.params["rate"], [3, np.nan, np.nan, np.nan], rtol=1e-6)
    assert fits.converged.tolist() == [True, False, False, False]


@pytest.mark.exhaustive
def test_the_default_prior_stops_collapse_on_the_circle():
    model = ig.Mixture(F.MultivariateNormal(2), 10)
    for seed in range(15):
        fit = ig.fit(model, circle(np.random.default_rng(seed), 100))
        assert fit.converged and np.linalg.eigvalsh(fit.params["covariance"]).min() > 0.01


def test_data_that_a_float32_trace_would_round_away_are_refused():
    with pytest.raises(ValueError, match="would lose their digits"):
        jax.jit(lambda weights: ig.fit(FULL, BLOBS + 1e9, weights=weights).params)(jnp.ones(400))


@pytest.mark.parametrize("holder", [np.asarray, pd.Series])
def test_integers_whose_differences_float64_would_lose_are_refused(holder):
    with pytest.raises(ValueError, match="Subtract an offset"):
        ig.fit(F.Normal(), holder(2**60 + 30 * np.arange(100)))
    fit = ig.fit(F.Normal(), holder(2**60 + 10**9 * np.arange(100)))
    assert fit.params["variance"] == pytest.approx(1e18 * np.arange(100).var())
