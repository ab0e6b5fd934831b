"""Reference values and data sets kept beside the checkout. Tests that need them skip where they are absent."""

import json
from pathlib import Path

import pandas as pd
import pytest

SHARED = Path(__file__).resolve().parents[2] / "shared"
ABSENT = "the reference data in ../shared are not here"


def _path(name):
    if not SHARED.exists():
        pytest.skip(ABSENT)
    return SHARED / name


def table(name):
    return pd.read_csv(_path(f"data/{name}.csv"))


def expected(case):
    """The entry of `expected.json`: `values`, `tolerance`, `columns` and so on."""
    return json.loads(_path("data/expected.json").read_text())[case]


def golden(*quantities):
    """The golden cases of these quantities, as pytest parameters."""
    if not SHARED.exists():
        return [pytest.param(None, marks=pytest.mark.skip(reason=ABSENT))]
    cases = json.loads((SHARED / "golden.json").read_text())["cases"]
    return [
        pytest.param(case, id=f"{case['family']}-{case['quantity']}")
        for case in cases
        if case["quantity"] in quantities
    ]
