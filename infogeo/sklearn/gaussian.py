"""A stand-in for scikit-learn's `GaussianMixture`."""

import numbers
import warnings
from typing import Any

import numpy as np

from infogeo.families.normal import MultivariateNormal
from infogeo.fitting.result import Fit
from infogeo.models.mixture import Mixture
from infogeo.models.ridge import Ridged
from infogeo.numerics.status import DegenerateError, FitWarning
from infogeo.sklearn.base import fitted, float_type
from infogeo.sklearn.mixture import BaseMixture

_FAMILIES = {"full": "full", "tied": "full", "diag": "diag", "spherical": "spherical"}
_INIT_PARAMS = ("kmeans", "k-means++", "random", "random_from_data")
_SINGULAR_RIDGE = {np.float64: 1e-6, np.float32: 1e-3}  # shares of a column's variance


def _shaped(value: Any, name: str, shape: tuple[int, ...]) -> np.ndarray:
    array = np.asarray(value, np.float64)
    if array.shape != shape or not np.isfinite(array).all():
        raise ValueError(f"{name} must be finite and have shape {shape}, but has shape {array.shape}.")
    return array


class GaussianMixture(BaseMixture):
    """A Gaussian mixture with the arguments, methods and attributes of `sklearn.mixture.GaussianMixture`.

    Args:
        tol: The estimated Fisher distance to the maximum at which to stop, as for `ig.fit`.
        reg_covar: Added to every variance. By default nothing is, since the prior prevents collapse; but where
            the columns are constant or dependent the fit warns, and adds a small share of each column's variance.
        init_params, verbose_interval: Accepted and unused. Starts are k-means and k-means++ seeds in turn.
        prior: "auto", an `ig.Prior`, or None for maximum likelihood.
        accelerate: False takes plain EM steps.
    """

    def __init__(
        self,
        n_components: int = 1,
        *,
        covariance_type: str = "full",
        tol: float | None = None,
        reg_covar: float | None = None,
        max_iter: int = 2000,
        n_init: int | None = None,
        init_params: str = "kmeans",
        weights_init: Any = None,
        means_init: Any = None,
        precisions_init: Any = None,
        random_state: Any = None,
        warm_start: bool = False,
        verbose: int = 0,
        verbose_interval: int = 10,
        prior: Any = "auto",
        accelerate: bool = True,
    ):
        self.n_components, self.covariance_type, self.tol = n_components, covariance_type, tol
        self.reg_covar, self.max_iter, self.n_init, self.init_params = reg_covar, max_iter, n_init, init_params
        self.weights_init, self.means_init, self.precisions_init = weights_init, means_init, precisions_init
        self.random_state, self.warm_start, self.verbose = random_state, warm_start, verbose
        self.verbose_interval, self.prior, self.accelerate = verbose_interval, prior, accelerate

    def _check_parameters(self) -> None:
        for name, options in {"covariance_type": tuple(_FAMILIES), "init_params": _INIT_PARAMS}.items():
            if getattr(self, name) not in options:
                raise ValueError(f"{name} must be one of {options}, not {getattr(self, name)!r}.")
        if not (
            self.reg_covar is None or (isinstance(self.reg_covar, numbers.Real) and 0 <= self.reg_covar < np.inf)
        ):
            raise ValueError(f"reg_covar must be None or a finite number of at least 0, not {self.reg_covar!r}.")

    def _start(self, columns: int) -> dict[str, np.ndarray] | None:
        count, start = self.n_components, {}
        if self.weights_init is not None:
            start["weights"] = weights = _shaped(self.weights_init, "weights_init", (count,))
            if weights.min() < 0 or abs(weights.sum() - 1) > 1e-6:
                raise ValueError(f"weights_init must be at least 0 and sum to 1, but is {weights}.")
            start["weights"] = np.maximum(weights, np.finfo(np.float32).tiny)
        if self.means_init is not None:
            start["mean"] = _shaped(self.means_init, "means_init", (count, columns))
        if self.precisions_init is not None:
            matrices = {"full": (count, columns, columns), "tied": (columns, columns)}
            shape = (matrices | {"diag": (count, columns), "spherical": (count,)})[self.covariance_type]
            precisions = _shaped(self.precisions_init, "precisions_init", shape)
            is_matrix = self.covariance_type in matrices
            if (np.linalg.eigvalsh(precisions) if is_matrix else precisions).min() <= 0:
                raise ValueError("precisions_init must be positive definite.")
            spread = np.broadcast_to(np.linalg.inv(precisions), matrices["full"]) if is_matrix else 1 / precisions
            start["covariance" if is_matrix else "variance"] = spread
        return start or None

    def _find(self, X: Any, weights: Any, previous: Fit | None) -> Fit:
        self._check_parameters()
        family = MultivariateNormal(X.shape[1], _FAMILIES[self.covariance_type])
        init = self._start(X.shape[1]) if previous is None else previous

        def search(absolute: Any, relative: float) -> Fit:
            ridged = Ridged(family, absolute=np.array(float(absolute or 0)), relative=np.array(relative))
            shared = ("covariance",) if self.covariance_type == "tied" else ()
            model = Mixture(ridged if absolute or relative else family, self.n_components, shared)
            return self._search(model, X, weights, init)

        try:
            return search(self.reg_covar, 0.0)
        except DegenerateError as error:
            if self.reg_covar == 0 or self.prior is None or len(X) == 1:
                raise
            cause = str(error)
        share = _SINGULAR_RIDGE[float_type(X)]
        result = search(self.reg_covar, share)
        remedy = f"The fit adds {share:g} of each column's variance to it, and the log-densities depend on that."
        warnings.warn(f"{cause} {remedy}", FitWarning, stacklevel=3)
        return result

    @property
    def _has_matrices(self) -> bool:
        return "covariance" in self.result_.params

    @fitted
    def means_(self) -> np.ndarray:
        return self.result_.params["mean"]

    @fitted
    def covariances_(self) -> np.ndarray:
        spread = self.result_.params["covariance" if self._has_matrices else "variance"]
        return spread if self.result_.model.parts.model.constraint is None else spread[0]  # type: ignore

    @fitted
    def precisions_cholesky_(self) -> np.ndarray:
        """The upper triangular U with U·Uᵀ the precision."""
        if not self._has_matrices:
            return self.covariances_**-0.5
        return np.triu(np.linalg.inv(np.linalg.cholesky(self.covariances_).mT))

    @fitted
    def precisions_(self) -> np.ndarray:
        root = self.precisions_cholesky_
        return root @ root.mT if self._has_matrices else root**2
