"""scikit-learn's own conformance checks. Every new shape compiles, so the settings are small."""

import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

import infogeo as ig
from infogeo.sklearn import GLM, GaussianMixture, Mixture, SourceSeparation

pytestmark = pytest.mark.filterwarnings("ignore::infogeo.FitWarning")

ESTIMATORS = [
    GaussianMixture(2, n_init=1, accelerate=False),
    Mixture(ig.families.Normal(), n_init=1, accelerate=False),
    GLM(),
    SourceSeparation(1, n_gaussians=2, n_init=1, max_iter=5),
]
_WIDE = "It fits 9 distinct rows of 30 columns, where the {} not identified, so the fit is refused with that cause."
EXPECTED_FAILURES = {
    GLM: {"check_sample_weight_equivalence_on_dense_data": _WIDE.format("coefficients are")},
    SourceSeparation: {"check_sample_weight_equivalence_on_dense_data": _WIDE.format("mixing is")},
}


@parametrize_with_checks(ESTIMATORS, expected_failed_checks=lambda one: EXPECTED_FAILURES.get(type(one), {}))
@pytest.mark.sampled(5)
def test_conforms(estimator, check):
    check(estimator)
