"""Noisy source separation, with the attributes of scikit-learn's `FastICA`."""

from typing import Any, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_array

from infogeo.models import separation
from infogeo.sklearn.base import Estimator, as_weights, fitted, seed_of


class SourceSeparation(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):
    """`ig.SourceSeparation` as a transformer: `transform` gives the sources' posterior means.

    Args:
        n_components: The number of sources. One per feature by default.
        n_gaussians: The Gaussians in each source's density.
        noise, method: As for `ig.SourceSeparation`.
        prior, tol: As for `ig.fit`.
        max_iter, n_init, random_state: `ig.fit`'s `max_steps`, `starts` and `key`.
    """

    def __init__(
        self,
        n_components: int | None = None,
        *,
        n_gaussians: Any = 3,
        noise: str = "isotropic",
        method: str = "auto",
        prior: Any = "auto",
        tol: float | None = None,
        max_iter: int = 2000,
        n_init: int | None = None,
        random_state: Any = None,
    ):
        self.n_components, self.n_gaussians, self.noise, self.method = n_components, n_gaussians, noise, method
        self.prior, self.tol, self.max_iter, self.n_init = prior, tol, max_iter, n_init
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit the mixing, the noise and the sources' densities. `sample_weight` counts rows."""
        with self._all_or_nothing():
            X = self._read(X, reset=True)
            sources = X.shape[1] if self.n_components is None else self.n_components
            self.result_ = self._run(
                separation.SourceSeparation(sources, self.n_gaussians, self.noise, self.method),
                X,
                weights=as_weights(sample_weight, len(X)),
                prior=self.prior,
                tol=self.tol,
                max_steps=self.max_iter,
                starts=self.n_init,
                key=seed_of(self.random_state),
            )
        return self

    def transform(self, X: Any) -> np.ndarray:
        """The sources' posterior means, shape (rows, sources). Under noise they are not linear in X."""
        X = self._read(X)
        return self.result_.posterior(X)

    def inverse_transform(self, X: Any) -> np.ndarray:
        """What the sensors would read from these sources without noise."""
        return check_array(X) @ self.mixing_.T + self.mean_

    def score_samples(self, X: Any) -> np.ndarray:
        """The log-density of each row."""
        X = self._read(X)
        return self.result_.log_prob(X)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The mean log-density."""
        total, rows = self._totals(X, sample_weight)
        return total / rows

    @fitted
    def mixing_(self) -> np.ndarray:
        """Shape (features, sources)."""
        return self.result_.params["mixing"]

    @fitted
    def components_(self) -> np.ndarray:
        """The pseudo-inverse of `mixing_`: the linear unmixing that ignores the noise."""
        return np.linalg.pinv(self.mixing_)

    @fitted
    def mean_(self) -> np.ndarray:
        return self.result_.params["mean"]

    @fitted
    def noise_variance_(self) -> Any:
        """One number, one per feature or a covariance matrix, according to `noise`."""
        return next(value for name, value in self.result_.params.items() if name.startswith("noise"))

    @property
    def _n_features_out(self) -> int:
        return self.mixing_.shape[1]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]  # type: ignore
        return tags
