"""The worked example of the manual, against its closed forms."""

import re
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

import infogeo as ig
from tests.models.traces import climbs


@pytest.fixture(scope="module")
def page():
    names = {"__name__": __name__}
    for block in re.findall(
        r"```python\n(.*?)```", (Path(__file__).parents[2] / "docs/own-model.md").read_text(), re.S
    ):
        exec(block, names)
    return names


def fit(page, **options):
    return ig.fit(page["ZeroInflated"](), page["counts"], weights=page["rows"], **options)


def test_it_finds_the_maximum_faster_than_plain_em(page):
    total, positive = page["counts"] @ page["rows"], page["rows"][1:].sum()
    rate = optimize.brentq(lambda rate: rate / -np.expm1(-rate) - total / positive, 0.1, 5, xtol=1e-14)
    start = {"share": 0.1, "rate": 0.5}
    fast, plain = fit(page, init=start), fit(page, init=start, accelerate=False)
    for result in (page["result"], fast, plain):
        assert result.converged and climbs(result)
        found = [result.params["rate"], result.params["share"]]
        assert_allclose(found, [rate, 1 - total / rate / page["rows"].sum()], rtol=1e-6)
    assert fast.steps < plain.steps / 2


def test_the_gradient_in_the_prior_is_the_fits_own_slope(page):
    below, above = (fit(page, prior=np.array(rows), tol=1e-12).params["share"] for rows in (19.99, 20.01))
    assert_allclose(page["slope"], (above - below) / 0.02, rtol=1e-3)  # the page's is in float32
