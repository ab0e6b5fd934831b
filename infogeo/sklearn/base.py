"""What the estimators share: scikit-learn's conventions for input, fitted state and warnings."""

import contextlib
import dataclasses
import numbers
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import narwhals as nw
import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from infogeo.fitting.cells import as_frame
from infogeo.fitting.fit import fit
from infogeo.fitting.result import Fit
from infogeo.numerics.status import FitWarning


class NotConvergedWarning(FitWarning, ConvergenceWarning):
    """A `FitWarning` that filters on scikit-learn's `ConvergenceWarning` also catch."""


def fitted(read: Callable[[Any], Any]) -> Any:
    """A fitted attribute that is read off `result_`. Predictions would not see a change, so none is allowed."""

    def get(estimator: Any) -> Any:
        check_is_fitted(estimator)
        value = read(estimator)
        if isinstance(value, np.ndarray):
            value = value.view()
            value.flags.writeable = False
        return value

    return property(get, doc=read.__doc__)


def seed_of(random_state: Any) -> int | None:
    if random_state is None or isinstance(random_state, numbers.Integral):
        return random_state  # type: ignore
    return int(check_random_state(random_state).randint(2**31 - 1))


def as_weights(sample_weight: Any, rows: int) -> Any:
    if isinstance(sample_weight, numbers.Real):
        return np.full(rows, sample_weight, np.float64)
    if sample_weight is not None and np.shape(np.asarray(sample_weight)) != (rows,):
        raise ValueError(f"sample_weight must have shape ({rows},), but has {np.asarray(sample_weight).shape}.")
    return (
        sample_weight if sample_weight is None or as_frame(sample_weight) is not None else np.asarray(sample_weight)
    )


def is_table(X: Any) -> bool:
    return hasattr(as_frame(X), "columns")


def float_type(X: Any) -> type:
    """What X is computed in."""
    is_single = set(as_frame(X).schema.values()) == {nw.Float32()} if is_table(X) else X.dtype == np.float32
    return np.float32 if is_single else np.float64


class Estimator(BaseEstimator):
    """An estimator whose whole fitted state is `result_`, the `Fit`."""

    result_: Fit
    n_features_in_: int

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "result_")

    @contextlib.contextmanager
    def _all_or_nothing(self) -> Iterator[None]:
        """After an error or Ctrl-C the estimator is as it was."""
        before = dict(vars(self))
        try:
            yield
        except BaseException:
            self.__dict__ = before
            raise

    def _read(self, X: Any, reset: bool = False, **checks: Any) -> Any:
        """X as `ig.fit` takes it. A DataFrame stays one, so that its columns keep their names and types."""
        if not reset:
            check_is_fitted(self)
            if is_table(X) and self._knows_names:
                return X
        # infogeo's own checks name the row and column of a bad value.
        checks = {"dtype": [np.float64, np.float32], "ensure_all_finite": False} | checks
        return validate_data(self, X, reset=reset, skip_check_array=is_table(X), **checks)

    @property
    def _knows_names(self) -> bool:
        return self.result_.schema.library is not None

    def _run(self, model: Any, data: Any, **options: Any) -> Fit:
        """`ig.fit`, with the result stripped of the rows."""
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", FitWarning)
            result = fit(model, data, **options)
        for warning in caught:
            unconverged = warning.category is FitWarning and not result.converged
            if not (unconverged and options["max_steps"] == 0):
                message = str(warning.message).replace("max_steps", "max_iter")
                message = message.replace(", or go on with init=result", "")
                warnings.warn(message, NotConvergedWarning if unconverged else warning.category, stacklevel=4)
        return dataclasses.replace(result, source=None)

    def _totals(self, X: Any, sample_weight: Any) -> tuple[float, float]:
        """The log-likelihood, and the weight of the rows that have any cell."""
        X = self._read(X)
        weights, schema = as_weights(sample_weight, len(X)), self.result_.schema
        cells, extras = schema.encode(X, {"weights": weights})
        weights = np.ones(len(X)) if weights is None else np.asarray(extras["weights"], np.float64)
        weights = np.where(np.isnan(cells).reshape(len(X), -1).all(1), 0, weights)
        if not (np.isfinite(weights).all() and weights.min(initial=0) >= 0 and weights.any()):
            raise ValueError("sample_weight must be finite and at least 0, and some row with values must count.")
        counted = np.flatnonzero(weights)
        if len(counted) < len(X):  # a row of weight 0 may hold anything
            X = as_frame(X)[counted.tolist(), :].to_native() if is_table(X) else X[counted]
        return float(self.result_.log_prob(X) @ weights[counted]), float(weights.sum())

    @fitted
    def converged_(self) -> bool:
        return bool(self.result_.converged)

    @fitted
    def n_iter_(self) -> int:
        """Passes over the data in the winning start."""
        return int(self.result_.steps)
