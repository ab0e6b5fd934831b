"""Logistic regression on a million rows, against statsmodels and scikit-learn."""

import numpy as np

import infogeo as ig
from benchmarks.harness import installed, ratio, seconds, table, timed

ROWS, COLUMNS = 1_000_000, 30
ACCURACY = 1e-6  # the largest error in any coefficient


def _fastest_settings(solve, exact, tolerances):
    """The loosest tolerance at which `solve` is accurate enough."""
    return next(tol for tol in tolerances if np.abs(solve(tol) - exact).max() < ACCURACY)


def _peers(x, y, exact):
    if linear_model := installed("sklearn.linear_model"):
        for solver, tolerances in [("lbfgs", (1e-6, 1e-7, 1e-8, 1e-10)), ("newton-cholesky", (1e-3, 1e-4, 1e-8))]:

            def solve(tol, solver=solver):
                model = linear_model.LogisticRegression(C=np.inf, fit_intercept=False, solver=solver, tol=tol)
                return model.fit(x, y).coef_[0]

            tol = _fastest_settings(solve, exact, tolerances)
            yield f"scikit-learn, {solver}", timed(lambda solve=solve, tol=tol: solve(tol)), "2×"
    if statsmodels := installed("statsmodels.api"):
        yield "statsmodels, Logit", timed(lambda: statsmodels.Logit(y, x).fit(disp=False).params), "10×"


def run():
    rng = np.random.default_rng(0)
    x = rng.standard_normal((ROWS, COLUMNS))
    y = (rng.random(ROWS) < 1 / (1 + np.exp(-x @ rng.standard_normal(COLUMNS) / 3))).astype(float)
    model = ig.Regression(ig.families.Bernoulli())
    ours = timed(lambda: ig.fit(model, y, covariates=x, progress=False))
    exact = ig.fit(model, y, covariates=x, tol=1e-12, progress=False).params["coefficients"]

    def rows():
        error = np.abs(ours.result.params["coefficients"] - exact).max()
        assert error < ACCURACY
        yield (
            f"infogeo, {ours.result.steps + 1} passes",
            f"{error:.0e}",
            ours.first_call,
            seconds(ours.best),
            "",
            "",
        )
        for name, theirs, target in _peers(x, y, exact):
            error = np.abs(theirs.result - exact).max()
            assert error < ACCURACY
            yield (
                name,
                f"{error:.0e}",
                theirs.first_call,
                seconds(theirs.best),
                ratio(theirs.best, ours.best),
                target,
            )

    header = ["", "error", "first call", "once compiled", "infogeo is faster by", "target"]
    table(f"Logistic regression, {ROWS:,} × {COLUMNS}, float64", header, rows())
