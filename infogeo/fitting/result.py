"""What a fit gives back."""

import math
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import PyTree

from infogeo.fitting import describing, fitted_rows, prediction, saving, uncertainty
from infogeo.fitting.drawing import draw_rows
from infogeo.fitting.schema import Schema
from infogeo.fitting.scoring import score_rows
from infogeo.fitting.sources import Source
from infogeo.fitting.table import as_table
from infogeo.fitting.tabulate import tabulate
from infogeo.models.model import Layout, Model
from infogeo.models.rows import Rows
from infogeo.numerics.module import Module
from infogeo.numerics.precision import is_traced


class Fit(Module):
    """A fitted model. After an eager fit of NumPy data its numbers are NumPy; under a transform, JAX arrays."""

    params: dict[str, Any]
    """The parameters by name. A mixture's have a leading axis over the components, and include `weights`."""
    log_likelihood: Any
    """Summed over the rows, with the base measure and without the prior."""
    status: Any
    converged: Any
    steps: Any
    """Passes over the data in the winning start, after the one that scored the start itself."""
    trace: Any
    """The objective (log-likelihood less the prior's penalty) at the start and after each step."""
    rows: Any
    """The sum of the weights."""
    model: Model
    state: PyTree
    """The parameters as the model holds them."""
    prior: Any
    """The prior as the model holds it, or None."""
    free_parameters: int = eqx.field(static=True)
    schema: Schema = eqx.field(static=True, default=Schema())
    layout: Layout | None = eqx.field(static=True, default=None)
    """Of the data that were fitted."""
    source: Source | None = eqx.field(static=True, default=None, repr=False)
    """The rows of an eager fit, for whatever takes another pass. Saving and pickling leave them out."""
    traced_rows: Rows | None = eqx.field(default=None, repr=False)
    """The rows of a traced fit."""

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"source": None, "traced_rows": None}

    def save(self, path: Any) -> None:
        """Write the fit to one file, atomically. `ig.load` reads it."""
        saving.save(self, path)

    def table(self, values: dict[str, Any] | None = None) -> Any:
        """The parameters, or `values` keyed like them (standard errors), as a labelled DataFrame."""
        return tabulate(self.model, self.params if values is None else values, self.schema)

    def _score(self, wanted: str, x: Any, **extras: Any) -> Any:
        x, extras = self.schema.encode(x, extras)
        table = as_table(x, **extras)
        missing = wanted == "impute" or bool(self.layout and self.layout.gaps)
        return score_rows(self.model, self.state, table, wanted, self.schema.describe(table.layout), missing)

    def log_prob(self, x: Any, *, covariates: Any = None, offset: Any = None) -> Any:
        """The log-density of each row. Missing cells are integrated out."""
        return self._score("log_prob", x, covariates=covariates, offset=offset)

    def posterior(self, x: Any, *, covariates: Any = None, offset: Any = None) -> Any:
        """What each row says of its latent variables: a mixture's responsibilities, shape (rows, components)."""
        return self._score("posterior", x, covariates=covariates, offset=offset)

    def impute(self, x: Any) -> Any:
        """The rows with each missing cell replaced by its mean given the row's other cells, or by its likeliest
        category. A fit of a DataFrame gives one back."""
        return self.schema.filled(x, self._score("impute", x))

    def predict(self, covariates: Any, *, offset: Any = None) -> Any:
        """A regression's mean response at each row of covariates; for `Categorical`, each class's probability."""
        _, extras = self.schema.encode(None, {"covariates": covariates, "offset": offset})
        return prediction.predict(self.model, self.state, extras["covariates"], extras["offset"])

    def sample(self, key: Array, shape: int | tuple[int, ...] = ()) -> Any:
        """Draws from the fitted distribution."""
        shape = (shape,) if isinstance(shape, int) else tuple(shape)
        draws = draw_rows(type(self.model).draws, self.model, key, self.state, math.prod(shape))
        return self.schema.decode(draws.reshape(shape + draws.shape[1:]))

    @property
    def bic(self) -> Any:
        """−2 log-likelihood + parameters · log(rows). Lower is better."""
        return self.free_parameters * (jnp if is_traced(self.rows) else np).log(self.rows) - 2 * self.log_likelihood

    @property
    def aic(self) -> Any:
        """−2 log-likelihood + 2 · parameters. Lower is better."""
        return 2 * self.free_parameters - 2 * self.log_likelihood

    @property
    def icl(self) -> Any:
        """BIC + 2 · the entropy of a mixture's responsibilities, which favours clusters that are well apart."""
        return self.bic + 2 * fitted_rows.label_entropy(self)

    def standard_errors(self, information: str = "observed") -> dict[str, Any]:
        """The standard error of each of `params`, from the "observed" or the "expected" information.

        On a boundary, short of convergence or where the information is singular, they are NaN, with a warning.
        """
        return uncertainty.standard_errors(self, information)

    def intervals(self, level: float = 0.95, information: str = "observed") -> dict[str, tuple[Any, Any]]:
        """A (lower, upper) pair for each of `params`. Those of weights, variances and the like stay in range."""
        quantile = uncertainty.normal_quantile(level)
        return uncertainty.intervals(self.params, uncertainty.standard_errors(self, information), quantile)

    def with_data(
        self, data: Any, *, weights: Any = None, covariates: Any = None, offset: Any = None, labels: Any = None
    ) -> "Fit":
        """A loaded or unpickled fit with its rows again, which standard errors and `icl` need."""
        extras = {"weights": weights, "covariates": covariates, "offset": offset, "labels": labels}
        return fitted_rows.with_data(self, data, extras)

    def summary(self, level: float = 0.95, information: str = "observed") -> str:
        """How the fit ended, and a table of the parameters with their errors and intervals."""
        return describing.summary(self, level, information)

    def __repr__(self) -> str:
        return describing.one_line(self)
