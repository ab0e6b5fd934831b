import numpy as np
import pytest

import infogeo as ig
from tests.potentials import BUILT_IN, from_psi
from tests.shared import golden

CALLS = {
    "psi": lambda family, **given: family.psi(**given),
    "eta": lambda family, **given: family.to_expectation(**given),
    "metric": lambda family, theta: family.metric(theta),
    "cubic": lambda family, theta: family.cubic(theta),
    "christoffel": lambda family, theta, delta: family.christoffel(theta, delta),
    "scalar_curvature": lambda family, theta: family.scalar_curvature(theta),
    "distance": lambda family, **given: family.distance(**given),
    "kl": lambda family, **given: family.kl(**given),
    "kl_close": lambda family, **given: family.kl(**given),
    "divergence": lambda family, **given: family.divergence(**given),
    "log_prior": lambda family, theta, **given: ig.Prior(family, **given).log_density(theta),
}


@pytest.mark.parametrize("case", golden(*CALLS))
@pytest.mark.sampled(7)
def test_golden_value_from_psi_alone_and_built_in(case):
    name, truth = case["family"], np.array(case["value"])
    for family in [from_psi(name), *([BUILT_IN[name]] if name in BUILT_IN else [])]:
        value = CALLS[case["quantity"]](family, **case["inputs"])
        np.testing.assert_allclose(value, truth, rtol=0, atol=1e-8 * np.abs(truth).max())
