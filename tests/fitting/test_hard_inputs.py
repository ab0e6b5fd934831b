"""Inputs on which fitting libraries go wrong, through every interface, in both dtypes, with x64 on and off.

The default run takes each case through `ig.fit` in float64, and a few through the rest. The matrix is exhaustive.
"""

import dataclasses
import functools
import re
import warnings
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import infogeo as ig
from infogeo import sklearn
from tests.samples import BLOBS as B
from tests.samples import NOTICE_DAYS, NOTICES
from tests.samples import quantiles as q

F = ig.families
FULL, DIAGONAL = (ig.Mixture(F.MultivariateNormal(2, kind), 2) for kind in ("full", "diag"))
SCALAR, COUNTS, SPACE = (ig.Mixture(family, 2) for family in (F.Normal(), F.Poisson(), F.MultivariateNormal(3)))
LOGISTIC, PLAIN, FIRTH = ig.Regression(F.Bernoulli()), {"prior": None}, {"prior": "firth"}


class Case(NamedTuple):
    name: str
    model: Any
    data: Any
    check: Any = None
    """Of (fit, data, slack), where there are right numbers. `slack` is the dtype's relative tolerance."""
    says: str | None = None
    """What an error, or else a warning, must name. With a `check`, an error will not do."""
    options: Any = None
    after: Any = None
    """A sound chunk that a stream sees first."""
    wide: bool = False
    """Whether float32 may not suffice, so that a flagged fit will do."""


def changed(array, index, value):
    array = np.array(array, float)
    array[index] = value
    return array


def param(fit, name, by=None):
    """A mixture's components come in the order of their last mean, and a lone component has no axis."""
    values = np.asarray(fit.params[name], np.float64)
    if "weights" not in fit.params:
        return values
    means = np.asarray(fit.params["mean" if "mean" in fit.params else name])
    return values[0] if len(means) == 1 else values[np.argsort(means.reshape(len(means), -1)[:, -1])]


def has(rtol=1e-6, **expected):
    def check(fit, data, slack):
        for name, value in expected.items():
            found = param(fit, name) if name in fit.params else getattr(fit, name)
            assert_allclose(found, value, rtol=max(rtol, slack), err_msg=name)

    return check


def halves(rows=None, rtol=0.0, weight=1.0):
    """The fit is the moments of each half of the first `rows`, as the dtype rounded them."""

    def check(fit, data, slack):
        x = np.asarray(data[:rows], np.float64).reshape(len(data[:rows]), -1)
        parts, tolerance = np.split(x, 2), max(rtol, slack)
        means = np.mean(parts, 1)
        covariances = np.array([np.atleast_2d(np.cov(part.T, bias=True)) for part in parts])
        widths = np.sqrt(np.diagonal(covariances, axis1=1, axis2=2))
        units = widths[:, None] * widths[..., None]
        if "covariance" in fit.params:
            assert_allclose(param(fit, "covariance") / units, covariances / units, atol=tolerance)
        else:
            assert_allclose(param(fit, "variance").reshape(widths.shape), widths**2, rtol=tolerance)
            covariances = covariances * np.eye(x.shape[1])
        errors = np.abs(param(fit, "mean").reshape(means.shape) - means)
        assert (errors <= tolerance * widths + 2 * np.spacing(np.abs(means).astype(data.dtype))).all()
        scores = np.concatenate(
            [
                stats.multivariate_normal.logpdf((part - mean) / width, cov=covariance / unit)
                - np.log(2 * width.prod())
                for part, mean, width, covariance, unit in zip(
                    parts, means, widths, covariances, units, strict=True
                )
            ]
        )
        # A mean is held to the data's own spacing, which moves each score by that much of a width.
        rounding = 10 * (np.spacing(np.abs(means).astype(data.dtype)) / widths).max()
        assert_allclose(fit.log_prob(data[:rows]), scores, atol=20 * tolerance + rounding)
        assert_allclose(fit.log_likelihood / weight / len(x), scores.mean(), atol=10 * tolerance + rounding**2)

    return check


def far_rows(fit, data, slack):
    far = np.array([[1e6, 1e6], [np.finfo(data.dtype).max ** 0.65, 0]], data.dtype)
    assert_allclose(fit.log_prob(far), [-9.629603e11, -np.inf], rtol=slack)
    assert fit.posterior(far[:1])[0, np.argmin(fit.params["mean"][:, 1])] == 1


def tied(scale):
    def check(fit, data, slack):
        assert_allclose(param(fit, "weights"), [0.6, 0.4], atol=5e-3)
        assert_allclose(param(fit, "mean")[1] / scale, 5, rtol=1e-3)
        assert_allclose(param(fit, "variance")[1] / scale**2, 0.96877, rtol=0.03)
        assert 0 < param(fit, "variance")[0] / scale**2 < 1e-3

    return check


def is_positive_definite(fit, data, slack):
    assert np.linalg.eigvalsh(param(fit, "covariance")).min() > 0 and np.isfinite(fit.log_prob(data + 1)).all()


def third_is_empty(fit, data, slack):
    assert fit.log_likelihood / 400 > -3.5275001 - slack
    assert_allclose(param(fit, "mean")[2], 1e3, rtol=slack)


def empty_row(fit, data, slack):
    halves(400)(fit, data, slack)
    assert fit.rows == 400
    assert_allclose(fit.log_prob(data)[-1], 0, atol=slack)
    assert_allclose(fit.posterior(data)[-1], fit.params["weights"], rtol=slack)


def scores_its_own_parameters(fit, data, slack):
    assert_allclose(np.sum(fit.log_prob(data)), fit.log_likelihood, rtol=slack)


def regression(x, y, prior="auto"):
    return y, {"covariates": np.column_stack([np.ones(len(y)), x]), "prior": prior}


def logistic(name, given, check=None, says=None):
    return Case(name, LOGISTIC, given[0], check, says, given[1], wide="+1e6" in name)


def weighted(weights, prior=None):
    return {"weights": weights, "prior": prior}


def pairwise_correlations():
    rng, x = np.random.default_rng(0), np.full((300, 3), np.nan)
    for part, (pair, r) in enumerate([([0, 1], 0.9), ([1, 2], 0.9), ([0, 2], -0.9)]):
        x[100 * part : 100 * part + 100, pair] = rng.multivariate_normal([0, 0], [[1, r], [r, 1]], 100)
    return x


_Z = np.random.default_rng(2).standard_normal((200, 2))
CENSORED = np.column_stack([_Z[:, 0], np.where(_Z[:, 0] > 0, np.nan, _Z @ [0.8, 0.6])])
TIED, OVERLAPPING, ONES = np.append(np.zeros(60), 5 + q(40)), np.append(q(750), 2 + q(250)), np.ones(400)
WIDE, SUMMED = np.random.default_rng(1).standard_normal((10, 50)), np.column_stack([B, B.sum(1)])
STEPS, ARMS = np.arange(1.0, 9), np.repeat([0.0, 1], 10)
CURED, HASSELBLAD = np.arange(20) >= 7, has(1e-3, rate=[1.256095, 2.663404], log_likelihood=-1989.945860)
UNITS = {"+1e6": B + 1e6, "*1e-8": B * 1e-8, "*1e8": B * 1e8, "*1e3,1": B * [1e3, 1], "*1e6,1e-6": B * [1e6, 1e-6]}
WIDE_PRIOR = ig.Prior(F.MultivariateNormal(50), {"mean": np.zeros(50), "covariance": np.eye(50)}, 1.0)

CASES = [
    *(
        Case(f"{kind} {name}", model, x, check, options=options, wide=name == "+1e9")
        for kind, model, check, options in [
            ("full", FULL, halves(), PLAIN),
            ("guarded", FULL, halves(rtol=0.02), {}),
            ("diagonal", DIAGONAL, halves(), PLAIN),
        ]
        for name, x in (UNITS | {"+1e4": B + 1e4, "+1e9": B + 1e9}).items()
    ),
    *(Case(f"full *{unit:g}", FULL, B * unit, halves(), options=PLAIN, wide=True) for unit in (1e-25, 1e25)),
    *(
        Case(
            f"clusters {gap:g} apart, {prior}",
            FULL,
            x,
            halves(rtol=0.03 if prior else 0),
            None,
            {"prior": prior},
            wide=gap > 1e4,
        )
        for gap in (1e4, 1e9)
        for x in [B + np.repeat([[0], [gap]], 200, 0)]
        for prior in (None, "auto")
    ),
    Case("far rows", FULL, B, far_rows, options=PLAIN),
    *(
        Case(
            f"rows at {far:g} of weight {weight:g}, {prior}",
            FULL,
            np.vstack([B, np.full((50, 2), far)]),
            halves(400, 0.02 if prior else 0),
            options=weighted(np.append(ONES, np.full(50, weight)), prior),
        )
        for far, weight in [(1e12, 0), (np.inf, 0), (1e3, 1e-30)]
        for prior in (None, "auto")
    ),
    *(Case(f"weights {w:g}", FULL, B, halves(weight=w), options=weighted(w * ONES)) for w in (1e-12, 1e12)),
    Case("weights 1e-50", FULL, B, halves(weight=1e-50), options=weighted(1e-50 * ONES), wide=True),
    Case("negative weight", FULL, B, None, "row 3 is negative", weighted(changed(ONES, 3, -1)), B),
    Case("NaN weight", FULL, B, None, "row 3 is not finite", weighted(changed(ONES, 3, np.nan)), B),
    Case("zero weights", FULL, B, None, "all zero", weighted(0 * ONES), B),
    Case(
        "399 weights", FULL, B, None, "(weights must have an entry for each|sample_weight must)", weighted(ONES[1:])
    ),
    Case("inf", FULL, changed(B, (307, 1), np.inf), None, "infinite value: row 307, column 1", after=B),
    Case("no rows", FULL, B[:0], None, "0 (rows|sample)"),
    Case("empty row", FULL, np.vstack([B, [np.nan] * 2]), empty_row, options=PLAIN),
    Case("empty cell", FULL, changed(B, (7, 0), np.nan), scores_its_own_parameters, options=PLAIN),
    Case("empty column", FULL, changed(B, (..., 1), np.nan), None, "column 1 has no values", PLAIN),
    Case("constant column", SPACE, changed(SUMMED, (..., 2), 7), None, "column 2 is constant"),
    *(Case(f"dependent columns *{unit:g}", SPACE, SUMMED * unit, None, "linearly dependent") for unit in (1, 1e6)),
    Case(
        "start far from all rows",
        ig.Mixture(F.MultivariateNormal(2), 3),
        B,
        third_is_empty,
        "empty",
        PLAIN | {"init": {"mean": np.array([[0, 0], [0, 12], [1e3, 1e3]])}},
    ),
    *(
        Case(
            f"width {width:g}, gap {gap:g}, {prior}",
            SCALAR,
            np.append(width * q(100), gap + width * q(100)),
            halves(rtol=0.04 if prior else 0),
            options={"prior": prior},
            wide=gap == 1e6,
        )
        for width, gap in [(1e-3, 1e6), (1e-3, 1), (1, 1e4)]
        for prior in (None, "auto")
    ),
    *(Case(f"tied values *{unit:g}", SCALAR, TIED * unit, tied(unit), "tied values") for unit in (1, 1e-9)),
    Case("tied values, no prior", SCALAR, TIED, None, "collapsed onto tied values", PLAIN),
    Case(
        "overlapping normals",
        SCALAR,
        OVERLAPPING,
        has(1e-3, weights=[0.754978, 0.245022], variance=[1.001382, 0.975682], log_likelihood=-1683.667626),
        options=PLAIN,
    ),
    Case("two steps", SCALAR, OVERLAPPING, scores_its_own_parameters, "not converged", {"max_steps": 2}),
    Case("three rows", ig.Mixture(F.Normal(), 5), B[:3, 0], None, "5 components.*only 3 rows"),
    Case("three values", ig.Mixture(F.Normal(), 5), np.repeat([0.0, 1, 2], 20), None, "3 distinct"),
    Case("notices", COUNTS, np.repeat(NOTICES, NOTICE_DAYS), HASSELBLAD, options=PLAIN),
    Case("weighted notices", COUNTS, NOTICES, HASSELBLAD, options=weighted(NOTICE_DAYS)),
    Case("BIC of weighted notices", COUNTS, NOTICES, has(bic=4000.890), options=weighted(NOTICE_DAYS)),
    Case("guarded notices", COUNTS, NOTICES, has(0.03, rate=[1.256, 2.663]), options={"weights": NOTICE_DAYS}),
    Case(
        "gaps that depend on a column",
        F.MultivariateNormal(2),
        CENSORED,
        has(5e-6, mean=[0.0607526, 0.1090552], covariance=[[0.9517569, 0.9196837], [0.9196837, 1.3167244]]),
    ),
    Case(
        "impossible correlations",
        F.MultivariateNormal(3),
        pairwise_correlations(),
        is_positive_definite,
        "singular|within max_iter",  # in float32 the estimator runs out of steps on the way
    ),
    Case("a fill value", F.MultivariateNormal(2), changed(B, 5, 1e18), None, "so far from the rest.*1e.18"),
    Case("more columns than rows", F.MultivariateNormal(50), WIDE, None, "10 distinct rows cannot fix a 50-"),
    Case(
        "more columns, prior", F.MultivariateNormal(50), WIDE, is_positive_definite, options={"prior": WIDE_PRIOR}
    ),
    Case(
        "uint8",
        F.Normal(),
        np.arange(200, 251, 10, dtype=np.uint8),
        has(mean=225, variance=291.66667, log_likelihood=6 * -4.256744),
    ),
    Case("int64", F.Poisson(), np.array([3000000000, 3000000002]), has(rate=3000000001), wide=True),
    Case("count -1", F.Poisson(), [1.0, -1], None, "row 1, column 0 is -1.*whole numbers", after=[1.0, 2]),
    Case("count 2.5", F.Poisson(), [1, 2.5], None, "column 0 is 2.5", after=[1.0, 2]),
    Case("ten zeros", F.Poisson(), np.zeros(10), None, "boundary"),
    Case("ten zeros, Jeffreys", F.Poisson(), np.zeros(10), has(rate=0.05), options=FIRTH),
    Case("coded 1 and 2", F.Bernoulli(), [1.0, 2], None, "column 0 is 2.*0 and 1", after=[1.0, 0]),
    Case("ten ones", F.Bernoulli(), np.ones(10), None, "boundary"),
    Case("ten ones, Jeffreys", F.Bernoulli(), np.ones(10), has(probability=0.9545455), options=FIRTH),
    Case("five values, Jeffreys", F.Normal(), STEPS[:5], has(mean=3, variance=5), options=FIRTH),
    Case("three values, Jeffreys", F.Normal(), STEPS[:3], None, "No mode exists", FIRTH),
    Case("gamma -3", F.Gamma(), [1.0, -3], None, "is -3.*x > 0", after=[1.0, 2]),
    Case("gamma 0", F.Gamma(), [0.0, 1, 2, 3], None, "row 0.*boundary", after=[1.0, 2]),
    Case("gamma 1000 ± 0.001", F.Gamma(), 1000 + 1e-3 * q(100), None, "Precision is lost"),
    Case("beta 1", F.Beta(), [0.2, 0.5, 1], None, "row 2.*boundary", after=[0.2, 0.5]),
    *(
        Case(f"equal values, {family.name}", family, np.full(5, 0.3), None, "does not exist|no maximum")
        for family in (F.Gamma(), F.Beta(), F.VonMises())
    ),
    Case("percentages", F.Dirichlet(3), [[0.2, 0.3, 0.5], [20, 30, 50]], None, "row 1.*sum"),
    *(
        Case(f"length {length}", F.VonMisesFisher(3), np.diag([1.0, 1, length]), None, "row 2.*(unit|length)")
        for length in (0, 2)
    ),
    *(
        logistic(f"separation {name}", regression(x, y), says="separation")
        for name, x, y in [
            ("complete", STEPS, STEPS > 4),
            ("*1e6", STEPS * 1e6, STEPS > 4),
            ("+1e6", STEPS + 1e6, STEPS > 4),
            ("in one arm", ARMS, CURED),
        ]
    ),
    *(
        logistic(f"Firth {name}", regression(x, y, "firth"), has(coefficients=coefficients))
        for name, x, y, coefficients in [
            ("complete", STEPS, STEPS > 4, [-4.647350, 1.032744]),
            ("*1e6", STEPS * 1e6, STEPS > 4, [-4.647350, 1.032744e-6]),
            ("+1e6", STEPS + 1e6, STEPS > 4, [-4.647350 - 1.032744e6, 1.032744]),
            ("in one arm", ARMS, CURED, [-0.7621401, 3.8066625]),
        ]
    ),
    logistic("a covariate twice", regression(np.c_[STEPS, STEPS], STEPS > 4, "firth"), says="dependent"),
]
ARRAYS = ("weights", "covariates")


def eagerly(case, data, options):
    return ig.fit(case.model, data, **options)


@eqx.filter_jit
def _jitted(model, data, options):
    return ig.fit(model, data, **options)


def traced(case, data, options):
    """Rows of weight 0 bring all cases to one size, so that they share their compiled programs."""
    options = options | {"missing": bool(np.isnan(data).any())}
    weights = options.get("weights", np.ones(len(data), np.result_type(data, np.float32)))
    if 0 < len(data) == len(weights):
        given = {"data": data, "weights": weights} | {name: options[name] for name in ARRAYS if name in options}
        options |= {name: np.pad(a, [(0, 1100 - len(a))] + [(0, 0)] * (a.ndim - 1)) for name, a in given.items()}
        data = options.pop("data")
    return dataclasses.replace(jax.device_get(_jitted(case.model, data, options)), traced_rows=None)


def by_estimator(case, data, options):
    model, weights = case.model, options.pop("weights", None)
    options["max_iter"] = options.pop("max_steps", 2000)
    if model is LOGISTIC:
        covariates = options.pop("covariates")[:, 1:]
        return sklearn.GLM(model.family, **options).fit(covariates, data).result_
    family, count = (model.parts.model.family, model.components) if isinstance(model, ig.Mixture) else (model, 1)
    if family.name == "MultivariateNormal":
        options["means_init"] = options.pop("init", {}).get("mean")
        estimator = sklearn.GaussianMixture(
            count, covariance_type="diag" if model is DIAGONAL else "full", **options
        )
    else:
        estimator = sklearn.Mixture(family, count, **options)
    return estimator.fit(data[:, None] if data.ndim == 1 else data, sample_weight=weights).result_


def from_chunks(case, data, options):
    given = {"data": data} | {name: options.pop(name) for name in ARRAYS if name in options}
    cuts = [slice(None, len(data) // 3), slice(0), slice(len(data) // 3, None)]
    return ig.fit(case.model, lambda: ({name: a[cut] for name, a in given.items()} for cut in cuts), **options)


def online(case, data, options):
    """The same chunk twice leaves a maximum-likelihood fit where it is."""
    weights = options.pop("weights", None)
    stream = ig.Online(case.model, **options)
    stream.update(*((data, weights) if case.after is None else (np.asarray(case.after, data.dtype),)))
    return stream.update(data, weights) if options.get("prior") != "firth" else stream.fit


def applies(case, interface):
    if interface is by_estimator:  # Jeffreys' prior has no mode for a mixture
        return case.options != FIRTH
    return interface is not online or not {"covariates", "max_steps"} & set(case.options or ())


def run(case, interface, dtype):
    """The data, the fit or None, and all that was said."""

    def cast(array):
        array = np.asarray(array)
        return array.astype(dtype) if array.dtype.kind in "fb" else array

    data = cast(case.data)
    options = {name: cast(value) if name in ARRAYS else value for name, value in (case.options or {}).items()}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            fit = interface(case, data, {"prior": "auto"} | options)
        except ValueError as error:
            fit = None
            warnings.warn(str(error), stacklevel=1)
    return data, fit, " ".join(str(warning.message) for warning in caught)


ALSO_BY_DEFAULT = {
    *((name, "float64", "full +1e9") for name in ("by_estimator", "from_chunks", "online")),
    ("by_estimator", "float64", "ten zeros"),
    ("by_estimator", "float64", "impossible correlations"),
    ("eagerly", "float32", "diagonal +1e4"),
    ("eagerly", "float32", "impossible correlations"),
    ("eagerly", "float32", "full *1e+25"),
    ("eagerly", "float32", "clusters 10000 apart, auto"),
    ("traced", "float32", "three values"),
}


def cells():
    for interface in (eagerly, by_estimator, from_chunks, online, traced):
        for dtype, x64 in [(np.float64, False), (np.float64, True), (np.float32, False), (np.float32, True)]:
            for case in (case for case in CASES if applies(case, interface)):
                place = interface.__name__, dtype.__name__, case.name
                is_cheap = not x64 and (place[:2] == ("eagerly", "float64") or place in ALSO_BY_DEFAULT)
                yield pytest.param(
                    case,
                    interface,
                    dtype,
                    x64,
                    marks=() if is_cheap else pytest.mark.exhaustive,
                    id=f"{interface.__name__}-{dtype.__name__}-x{64 if x64 else 32}-{case.name}",
                )


@functools.lru_cache(1)
def release_programs_on_a_change_of(*mode):
    """A traced fit holds a thousand memory maps, and a process may have only 65,530."""
    jax.clear_caches()


@pytest.mark.parametrize("case, interface, dtype, x64", list(cells()))
def test_hard_input(case, interface, dtype, x64):
    is_rounded = interface is traced and not x64  # by JAX, before infogeo sees the data
    if interface is traced:
        release_programs_on_a_change_of(dtype, x64)
    with jax.enable_x64(x64):
        data, fit, said = run(case, interface, dtype)
        assert jax.numpy.zeros(1).dtype == (np.float64 if x64 else np.float32)
    is_float = data.dtype.kind == "f"
    data = data.astype(np.float32) if is_rounded and is_float else data
    is_flagged = fit is None or (fit.status != ig.Status.CONVERGED and (interface is traced or said))
    if case.wide and (is_rounded or data.dtype == np.float32) and is_flagged:
        return
    if case.says:
        # `GaussianMixture` goes on with a ridge, and warns.
        assert is_flagged or (interface is by_estimator and said), fit.params
        assert interface is not traced or case.check or fit is None or not fit.converged, fit.status
        assert interface is traced or re.search(case.says, said), said
    else:
        assert not said and fit.status == (ig.Status.CONVERGED if interface is not online else fit.status), said
    if case.check:
        assert fit is not None, said
        case.check(fit, data, 2e-4 if is_rounded or dtype is np.float32 else 1e-6)
