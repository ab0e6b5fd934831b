"""Mixtures of any family, with the methods of scikit-learn's own."""

from typing import Any, Self

import numpy as np
from sklearn.base import DensityMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from infogeo.families.counts import positive_count
from infogeo.families.discrete import Categorical
from infogeo.families.exponential import ExponentialFamily
from infogeo.families.products import Independent
from infogeo.fitting.drawing import draw_rows
from infogeo.fitting.online import Online
from infogeo.fitting.result import Fit
from infogeo.models import mixture
from infogeo.models.columns import Columns
from infogeo.sklearn.base import Estimator, as_weights, fitted, is_table, seed_of


class BaseMixture(DensityMixin, Estimator):
    """A subclass gives the model, and has these parameters."""

    n_components: int
    prior: Any
    tol: float | None
    max_iter: int
    n_init: int | None
    accelerate: bool
    random_state: Any
    warm_start: bool
    verbose: int

    def _find(self, X: Any, weights: Any, previous: Fit | None) -> Fit:
        """The fit of validated data, from the previous one if there is one."""
        raise NotImplementedError

    def _search(self, model: Any, X: Any, weights: Any, init: Any) -> Fit:
        return self._run(
            model,
            X,
            prior=self.prior,
            weights=weights,
            init=init,
            starts=None if self.n_init is None else positive_count(self.n_init, "n_init"),
            key=seed_of(self.random_state),
            tol=self.tol,
            max_steps=positive_count(self.max_iter, "max_iter", least=0),
            accelerate=self.accelerate,
            progress=bool(self.verbose),
        )

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit the mixture. NaN marks a missing cell, and `sample_weight` counts rows."""
        with self._all_or_nothing():
            positive_count(self.n_components, "n_components")
            previous = getattr(self, "result_", None) if self.warm_start else None
            if previous is not None and previous.schema.library and is_table(X):
                X = self._in_fitted_order(X)
            X = self._read(X, reset=True)
            self.result_ = self._find(X, as_weights(sample_weight, len(X)), previous)
            vars(self).pop("_online", None)
        return self

    def _in_fitted_order(self, X: Any) -> Any:
        names = list(self.result_.schema.families)
        return X[names] if set(X.columns) == set(names) else X

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """One step of online EM. The first call is a whole `fit`, so its rows should show every component."""
        if not self.__sklearn_is_fitted__():
            return self.fit(X, sample_weight=sample_weight)
        with self._all_or_nothing():
            X = self._read(X)
            if not hasattr(self, "_online"):
                self._online = Online(self.result_.model, self.prior, init=self.result_)
            self.result_ = self._online.update(X, as_weights(sample_weight, len(X)))
        return self

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> np.ndarray:
        return self.fit(X, sample_weight=sample_weight).predict(X)

    def predict_proba(self, X: Any) -> np.ndarray:
        """Each component's probability given the row."""
        X = self._read(X)
        return self.result_.posterior(X)

    def predict(self, X: Any) -> np.ndarray:
        """The most probable component of each row."""
        return self.predict_proba(X).argmax(1)

    def score_samples(self, X: Any) -> np.ndarray:
        """The log-density of each row, with its missing cells integrated out."""
        X = self._read(X)
        return self.result_.log_prob(X)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:  # type: ignore
        """The mean log-density."""
        total, rows = self._totals(X, sample_weight)
        return total / rows

    def _n_parameters(self) -> int:
        return self.result_.free_parameters

    def bic(self, X: Any, sample_weight: Any = None) -> float:
        """The Bayesian information criterion on X. Lower is better."""
        total, rows = self._totals(X, sample_weight)
        return self._n_parameters() * float(np.log(rows)) - 2 * total

    def aic(self, X: Any, sample_weight: Any = None) -> float:
        """Akaike's information criterion on X. Lower is better."""
        return -2 * self._totals(X, sample_weight)[0] + 2 * self._n_parameters()

    def sample(self, n_samples: int = 1) -> tuple[np.ndarray, np.ndarray]:
        """Rows drawn from the mixture and their components, sorted by component."""
        check_is_fitted(self)
        count, result = positive_count(n_samples, "n_samples"), self.result_
        seed = check_random_state(self.random_state).randint(2**32, size=2, dtype=np.uint32)
        rows, labels = draw_rows(mixture.Mixture.labelled_draws, result.model, seed, result.state, count)
        order = np.argsort(labels, kind="stable")
        return result.schema.decode(rows[order]).reshape(count, -1), labels[order].astype(np.int64)

    @fitted
    def weights_(self) -> np.ndarray:
        return self.result_.params["weights"]

    @fitted
    def lower_bounds_(self) -> list[float]:
        """The objective per row before each step: the mean log-likelihood, less the prior's penalty."""
        return (self.result_.trace[:-1] / self.result_.rows).tolist()

    @fitted
    def lower_bound_(self) -> float:
        """The last of `lower_bounds_`."""
        return float(self.result_.trace[-2:][0] / self.result_.rows)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


class Mixture(BaseMixture):
    """A mixture of any family.

    Args:
        family: A family of whole rows; a family of one column, which every column then gets a copy of; a dict
            by column name or an `ig.Columns`; or None, to infer each column's.
        n_components: How many components there are.
        shared, frozen: As for `ig.Mixture`.
        prior, tol, accelerate: As for `ig.fit`.
        max_iter, n_init, random_state: `ig.fit`'s `max_steps`, `starts` and `key`.
        init: Parameters to start from, named as in `params_`.
        warm_start: Whether `fit` starts from the previous fit.
        verbose: Whether to show a progress bar.
    """

    def __init__(
        self,
        family: Any = None,
        n_components: int = 1,
        *,
        shared: Any = (),
        frozen: dict[str, Any] | None = None,
        prior: Any = "auto",
        tol: float | None = None,
        max_iter: int = 2000,
        n_init: int | None = None,
        init: dict[str, Any] | None = None,
        accelerate: bool = True,
        random_state: Any = None,
        warm_start: bool = False,
        verbose: int = 0,
    ):
        self.family, self.n_components, self.shared, self.frozen = family, n_components, shared, frozen
        self.prior, self.tol, self.max_iter, self.n_init, self.init = prior, tol, max_iter, n_init, init
        self.accelerate, self.random_state = accelerate, random_state
        self.warm_start, self.verbose = warm_start, verbose

    def _read(self, X: Any, reset: bool = False, **checks: Any) -> Any:
        may_hold_text = self.family is None or self.family is Categorical or isinstance(self.family, dict | Columns)
        return super()._read(X, reset, **checks, **({"dtype": None} if may_hold_text else {}))

    def _component(self, columns: int) -> Any:
        family = self.family
        if family is None or isinstance(family, dict):
            return Columns(family)
        if family is Categorical:
            return Columns(rest=family)
        if isinstance(family, ExponentialFamily) and columns > 1:
            is_open = family.observation is not None and family.observation.event_shape is None
            return Independent(family, columns) if not is_open and family.event_shape == () else family
        return family

    def _find(self, X: Any, weights: Any, previous: Fit | None) -> Fit:
        model = mixture.Mixture(self._component(X.shape[1]), self.n_components, self.shared, self.frozen)
        return self._search(model, X, weights, self.init if previous is None else previous)

    @fitted
    def params_(self) -> dict[str, np.ndarray]:
        """The parameters by name, each with a leading axis over the components."""
        return self.result_.params
