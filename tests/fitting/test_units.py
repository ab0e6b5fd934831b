"""Units, offsets, dtypes and weights must not change a fit."""

import jax
import numpy as np
import pytest

import infogeo as ig
from tests.samples import BLOB_COVARIANCES, BLOB_LOG_LIKELIHOOD, BLOB_MEANS, BLOBS, by_second_mean, quantiles

FULL = ig.Mixture(ig.families.MultivariateNormal(2), 2)
DIAGONAL = ig.Mixture(ig.families.MultivariateNormal(2, "diag"), 2)
SCALAR = ig.Mixture(ig.families.Normal(), 2)
VARIANCES = np.diagonal(BLOB_COVARIANCES, axis1=1, axis2=2)


@pytest.mark.parametrize(
    "shift, scale",
    [(1e6, 1), (1e9, 1), (0, 1e-8), (0, 1e8), (0, [1e3, 1]), (0, [1e6, 1e-6]), (0, 1e-120), (0, 1e120)],
)
def test_offsets_and_scales(shift, scale):
    scale = np.broadcast_to(scale, 2)
    x = BLOBS * scale + shift
    fit = ig.fit(FULL, x, prior=None)
    params = by_second_mean(fit)
    np.testing.assert_allclose((params["mean"] - shift) / scale, BLOB_MEANS, atol=2e-7)
    np.testing.assert_allclose(params["covariance"] / np.outer(scale, scale), BLOB_COVARIANCES, atol=1e-7)
    assert fit.log_likelihood + 400 * np.log(scale).sum() == pytest.approx(BLOB_LOG_LIKELIHOOD, abs=1e-4)
    assert fit.log_prob(x).sum() == pytest.approx(fit.log_likelihood, rel=1e-11)
    np.testing.assert_allclose(
        by_second_mean(ig.fit(DIAGONAL, x, prior=None))["variance"] / scale**2, VARIANCES, rtol=1e-6
    )
    guarded, plain = by_second_mean(ig.fit(FULL, x)), by_second_mean(ig.fit(FULL, BLOBS))
    np.testing.assert_allclose(guarded["covariance"] / np.outer(scale, scale), plain["covariance"], atol=1e-6)
    np.testing.assert_allclose(plain["covariance"], BLOB_COVARIANCES, atol=0.02)


@pytest.mark.parametrize("width, gap", [(1e-3, 1e6), (1e-3, 1), (1, 1e4)])
def test_tight_distant_clusters(width, gap):
    x, variance = np.append(width * quantiles(100), gap + width * quantiles(100)), 0.98730963 * width**2
    np.testing.assert_allclose(ig.fit(SCALAR, x, prior=None).params["variance"], variance, rtol=1e-6)
    np.testing.assert_allclose(ig.fit(SCALAR, x).params["variance"] ** 0.5, variance**0.5, rtol=0.02)


@pytest.mark.parametrize("x64", [False, True])
def test_narrow_dtypes_with_x64_on_and_off(x64):
    with jax.enable_x64(x64):
        single = ig.fit(DIAGONAL, (BLOBS + 1e4).astype(np.float32), prior=None)
        small = ig.fit(ig.families.Normal(), np.arange(200, 251, 10, dtype=np.uint8))
        large = ig.fit(ig.families.Poisson(), np.array([3000000000, 3000000002]))
        assert jax.numpy.zeros(1).dtype == (np.float64 if x64 else np.float32)
    assert single.params["variance"].dtype == np.float32
    np.testing.assert_allclose(
        by_second_mean(single)["variance"], [[0.959004, 1.013871], [1.049962, 0.969942]], rtol=1e-5
    )
    assert (small.params["mean"], small.params["variance"]) == pytest.approx((225, 291.66667))
    assert small.log_likelihood / 6 == pytest.approx(-4.256744)
    assert large.params["rate"] == pytest.approx(3000000001, rel=1e-12)


def test_a_fit_that_float32_cannot_carry_is_redone_in_float64():
    x = (1000 + quantiles(100)).astype(np.float32)
    assert ig.fit(ig.families.Gamma(), x).params["shape"] == pytest.approx(1e6 / 0.98730963, rel=1e-4)


def test_lost_precision_is_reported():
    with pytest.warns(ig.FitWarning, match="Precision is lost"):
        assert not ig.fit(ig.families.Gamma(), 1000 + 1e-3 * quantiles(100)).converged


@pytest.mark.parametrize("prior", [None, "auto"])
@pytest.mark.parametrize("far, weight", [(1e12, 0), (np.inf, 0), (1e3, 1e-30)])
def test_rows_without_weight_steer_nothing(prior, far, weight):
    x, weights = np.vstack([np.full((50, 2), far), BLOBS]), np.append(np.full(50, weight), np.ones(400))
    fit, plain = ig.fit(FULL, x, weights=weights, prior=prior), ig.fit(FULL, BLOBS, prior=prior)
    np.testing.assert_allclose(fit.params["covariance"], plain.params["covariance"], rtol=1e-6)


@pytest.mark.parametrize("weight, prior", [(1e-12, None), (1e12, None), (1 / 400, "auto")])
def test_the_overall_scale_of_weights(weight, prior):
    fit, plain = ig.fit(FULL, BLOBS, weights=np.full(400, weight), prior=prior), ig.fit(FULL, BLOBS, prior=prior)
    np.testing.assert_allclose(fit.params["covariance"], plain.params["covariance"], rtol=1e-8)


def test_data_as_people_hold_them():
    x = np.append(quantiles(50), 6 + quantiles(50))
    mean = ig.fit(SCALAR, x).params["mean"]
    for held in (x.tolist(), tuple(x), x[:, None], x[:, None].tolist(), x[::-1], x.astype(object), np.ma.array(x)):
        np.testing.assert_array_equal(ig.fit(SCALAR, held).params["mean"], mean)
    columns = ig.fit(FULL, BLOBS).params["mean"]
    for held in (np.asfortranarray(BLOBS), list(BLOBS)):
        np.testing.assert_array_equal(ig.fit(FULL, held).params["mean"], columns)
    on_device = ig.fit(SCALAR, jax.numpy.asarray(x)).params["mean"]
    assert isinstance(on_device, jax.Array)
    np.testing.assert_allclose(on_device, mean, atol=1e-4)
