import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import infogeo as ig
from infogeo.sklearn import GLM, Mixture, SourceSeparation
from tests.fitting.saved_fits import CASES
from tests.samples import BLOBS, NOTICE_DAYS, NOTICES

F = ig.families
COUNTS = np.random.default_rng(1).integers(0, 3, 400)


def test_a_weighted_poisson_mixture_has_the_published_fit():
    model = Mixture(F.Poisson(), 2, prior=None).fit(NOTICES[:, None], sample_weight=NOTICE_DAYS)
    assert_allclose(model.params_["rate"], [1.2561, 2.6634], rtol=1e-4)
    assert model.bic(NOTICES[:, None], NOTICE_DAYS) == pytest.approx(4000.890, abs=1e-3)
    assert model.sample(5)[0].shape == (5, 1)


def test_a_weighted_glm_with_an_offset_matches_statsmodels_on_repeated_rows():
    offset = np.linspace(0, 1, 400)
    y = np.random.default_rng(2).poisson(np.exp(BLOBS @ [0.5, 0.1] + offset))
    rows = np.repeat(np.arange(400), COUNTS)
    theirs = sm.GLM(y[rows], sm.add_constant(BLOBS)[rows], sm.families.Poisson(), offset=offset[rows]).fit(
        tol=1e-12
    )
    ours = GLM(F.Poisson()).fit(BLOBS, y, COUNTS, offset)
    assert_allclose([ours.intercept_, *ours.coef_], theirs.params, atol=1e-7)
    assert_allclose(ours.predict(BLOBS[rows], offset[rows]), theirs.fittedvalues, rtol=1e-6)


def test_a_response_of_two_texts_counts_the_second():
    frame = pd.DataFrame({"dose": [0, 0, 0, 1, 1, 1]})
    model = GLM(F.Bernoulli()).fit(frame, pd.Series(["no", "no", "yes", "no", "yes", "yes"]))
    assert_allclose(model.predict(frame[2:4]), [1 / 3, 2 / 3], rtol=1e-6)


def test_separation_counts_weights_and_names_its_output():
    frame = pd.DataFrame(CASES["separation"].data, columns=list("abc"))
    weighted = SourceSeparation(2, n_gaussians=2).set_output(transform="pandas").fit(frame, sample_weight=COUNTS)
    repeated = SourceSeparation(2, n_gaussians=2).fit(np.repeat(frame.to_numpy(), COUNTS, axis=0))
    assert_allclose(weighted.mixing_, repeated.mixing_, atol=1e-5)
    sources = weighted.transform(frame[["c", "a", "b"]])
    assert list(sources.columns) == ["sourceseparation0", "sourceseparation1"]
    assert np.std(weighted.inverse_transform(sources) - frame.to_numpy()) < 0.2
    assert weighted.noise_variance_ == pytest.approx(0.04, rel=0.25)
