"""Units, offsets, dtypes and weights must not change a fit."""

import jax
import numpy as np
import pytest

import infogeo as ig
from tests.samples import BLOBS, by_second_mean, quantiles

FULL = ig.Mixture(ig.families.MultivariateNormal(2), 2)
SCALAR = ig.Mixture(ig.families.Normal(), 2)


@pytest.mark.parametrize("shift, scale", [(1e9, 1), (0, [1e6, 1e-6]), (0, 1e-120), (0, 1e120)])
def test_the_default_prior_follows_offsets_and_scales(shift, scale):
    scale = np.broadcast_to(scale, 2)
    moved, plain = by_second_mean(ig.fit(FULL, BLOBS * scale + shift)), by_second_mean(ig.fit(FULL, BLOBS))
    np.testing.assert_allclose(moved["covariance"] / np.outer(scale, scale), plain["covariance"], atol=1e-6)


def test_a_fit_that_float32_cannot_carry_is_redone_in_float64():
    x = (1000 + quantiles(100)).astype(np.float32)
    assert ig.fit(ig.families.Gamma(), x).params["shape"] == pytest.approx(1e6 / 0.98730963, rel=1e-4)


def test_weights_that_are_shares_scale_the_default_prior():
    fit, plain = ig.fit(FULL, BLOBS, weights=np.full(400, 1 / 400)), ig.fit(FULL, BLOBS)
    np.testing.assert_allclose(fit.params["covariance"], plain.params["covariance"], rtol=1e-8)


@pytest.mark.exhaustive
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


def test_float32_rows_keep_weights_that_float32_cannot_hold():
    fit = ig.fit(FULL, BLOBS.astype(np.float32), weights=np.full(400, 1e-50))
    np.testing.assert_allclose(fit.params["covariance"], ig.fit(FULL, BLOBS).params["covariance"], rtol=1e-5)


def test_later_chunks_are_not_rounded_to_the_dtype_of_the_first():
    chunks, stream = [np.float32([1e9, 1e9 + 128]), 1e9 + 10 * quantiles(500)], ig.Online(ig.families.Normal())
    fits = [stream.update(chunk) for chunk in chunks]
    assert fits[1].params["variance"] == pytest.approx(np.concatenate(chunks).var())
    with pytest.raises(ValueError, match="Chunk 1 is float64"):
        ig.fit(ig.families.Normal(), chunks)


def test_a_float32_trace_refuses_to_score_a_fit_that_it_cannot_resolve():
    with pytest.raises(ValueError, match="Precision would be lost"):
        jax.jit(ig.fit(FULL, BLOBS + 1e9).log_prob)(BLOBS + 1e9)
