import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.mixture import GaussianMixture

import infogeo as ig
from infogeo import families
from tests.samples import BLOBS, quantiles


@pytest.mark.exhaustive
def test_finds_two_round_clusters():
    chosen = ig.select(families.MultivariateNormal(2), BLOBS, [1, 2], covariance=["tied", "spherical"], prior=None)
    table = pd.DataFrame(chosen.table)
    assert table.bic.is_monotonic_increasing and chosen.best.bic == table.bic[0]
    assert table.components.tolist() == [2, 2, 1, 1]
    for row in chosen.table:
        peer = GaussianMixture(row["components"], covariance_type=row["covariance"], random_state=0).fit(BLOBS)
        assert_allclose([row["bic"], row["aic"]], [peer.bic(BLOBS), peer.aic(BLOBS)], atol=1e-3)
    assert repr(chosen).splitlines()[0].split()[:2] == ["covariance", "components"]


@pytest.mark.parametrize("prior", ["auto", None])
@pytest.mark.sampled(2)
def test_collapsed_fits_never_win(prior):
    x = np.append(quantiles(60), np.full(40, 6.0))
    chosen = ig.select(families.Normal(), x, [1, 2], prior=prior)
    assert chosen.best.model.components == 1
    assert chosen.table[1]["status"] == ("AT_RESOLUTION" if prior else "FAILED") and np.isnan(
        chosen.table[1]["bic"]
    )


def test_icl_merges_what_overlaps():
    x = np.append(quantiles(300), 2.5 + quantiles(300))
    best = [ig.select(families.Normal(), x, [1, 2], criterion=name).best for name in ("bic", "icl")]
    assert [result.model.components for result in best] == [2, 1]


def test_models_as_they_are():
    chosen = ig.select({"counts": families.Poisson(), "normal": families.Normal()}, quantiles(50), None)
    assert [row["model"] for row in chosen.table] == ["normal", "counts"]
    assert "whole numbers" in chosen.table[1]["message"]
    assert_allclose(chosen.best.icl, ig.fit(families.Normal(), quantiles(50)).bic)


@pytest.mark.parametrize(
    "options, cause",
    [
        ({"criterion": "dic"}, "criterion"),
        ({"covariance": "round"}, "covariance must be"),
        ({"components": []}, "nothing to select"),
        ({"components": [1]}, "No candidate.*infinite"),
    ],
)
def test_bad_input_is_named(options, cause):
    with pytest.raises(ValueError, match=cause):
        ig.select(families.Normal(), [0, 1, np.inf], **options)
