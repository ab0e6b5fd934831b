"""Generalised linear models."""

from typing import Any, Self

import narwhals as nw
import numpy as np
from sklearn.base import RegressorMixin
from sklearn.utils.validation import column_or_1d

from infogeo.families.normal import Normal
from infogeo.fitting.cells import as_frame
from infogeo.models.regression import Regression
from infogeo.sklearn.base import Estimator, as_weights, fitted, float_type, is_table

_INTERCEPT = "(intercept)"


def _with_column(X: Any, name: str, values: np.ndarray) -> Any:
    frame = as_frame(X)
    return frame.with_columns(nw.new_series(name, values, backend=frame.implementation))


class GLM(RegressorMixin, Estimator):
    """`ig.Regression`: any family's natural parameter, linear in the features. `predict` gives the mean.

    A DataFrame's text and categorical columns become indicators, which `terms_` names.

    Args:
        family: Of the response. `Normal()` by default.
        fit_intercept: Whether to put a column of ones before the features.
        prior: "auto" and None are maximum likelihood, "firth" stays finite under separation, and an `ig.Prior`
            is on the intercept and then the coefficients.
        tol, max_iter: `ig.fit`'s `tol` and `max_steps`.
    """

    def __init__(
        self,
        family: Any = None,
        *,
        fit_intercept: bool = True,
        prior: Any = "auto",
        tol: float | None = None,
        max_iter: int = 2000,
    ):
        self.family, self.fit_intercept = family, fit_intercept
        self.prior, self.tol, self.max_iter = prior, tol, max_iter

    @property
    def _knows_names(self) -> bool:
        return bool(self.result_.schema.covariates)

    def _design(self, X: Any) -> Any:
        if not self._has_intercept:
            return X
        if not is_table(X):
            return np.column_stack([np.ones(len(X), X.dtype), X])
        frame = _with_column(X, _INTERCEPT, np.ones(len(X), float_type(X)))
        return frame[:, [X.shape[1], *range(X.shape[1])]].to_native()

    def fit(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> Self:
        """Fit the model. `sample_weight` counts rows, and `offset` is added to the linear predictor."""
        if y is None:
            raise ValueError("GLM requires y to be passed, but the target y is None.")
        with self._all_or_nothing():
            X, family = (
                self._read(X, reset=True, ensure_min_samples=2),
                Normal() if self.family is None else self.family,
            )
            model, self._has_intercept = Regression(family), bool(self.fit_intercept)
            y = np.asarray(y) if as_frame(y) is None else y
            if isinstance(y, np.ndarray) and y.shape[1:] == (1,):
                y = column_or_1d(y, warn=True)
            if isinstance(y, np.ndarray) and is_table(X) and y.shape == (len(X),):
                y = _with_column(X, "y", y)["y"].to_native()
            self.result_ = self._run(
                model,
                y,
                covariates=self._design(X),
                weights=as_weights(sample_weight, len(X)),
                offset=offset,
                prior=self.prior,
                tol=self.tol,
                max_steps=self.max_iter,
            )
        return self

    def predict(self, X: Any, offset: Any = None) -> np.ndarray:
        """The mean response of each row; for a `Categorical` family, each class's probability."""
        X = self._read(X)
        return self.result_.predict(self._design(X), offset=offset)

    @fitted
    def n_iter_(self) -> int:
        """Passes over the data, with the first, since the start is often the answer already."""
        return int(self.result_.steps) + 1

    @fitted
    def coef_(self) -> np.ndarray:
        """Shape (terms,), or (the family's dimension, terms)."""
        return self.result_.params["coefficients"][self._has_intercept :].T

    @fitted
    def intercept_(self) -> Any:
        first = self.result_.params["coefficients"][0]
        return first if self._has_intercept else 0 * first

    @fitted
    def terms_(self) -> list[str]:
        """The name of each coefficient."""
        return self.result_.schema.terms[self._has_intercept :] or [f"x{i}" for i in range(self.coef_.shape[-1])]
