"""Further passes over the rows of a finished fit."""

import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import PyTree

from infogeo.fitting.loop import over, summarise
from infogeo.fitting.sources import Source, open_source
from infogeo.fitting.survey import take_survey
from infogeo.models.mixture import Mixture
from infogeo.models.model import Model
from infogeo.models.rows import Block, Rows
from infogeo.numerics.compiling import briefly_compiled, is_tracing
from infogeo.numerics.precision import Precision

if TYPE_CHECKING:
    from infogeo.fitting.result import Fit


class FittedRows(NamedTuple):
    precision: Precision
    total: Callable[..., PyTree]
    """As `Source.total`."""

    @classmethod
    def of(cls, fit: "Fit") -> "FittedRows":
        if fit.traced_rows is not None:
            return cls(Precision.of(fit.state), over(fit.traced_rows))
        if fit.source is None or is_tracing():
            cause = "was saved or pickled without its rows" if fit.source is None else "was made outside jit"
            raise ValueError(f"This needs the data, and the fit {cause}. Use fit.with_data(data).")
        _require_same_rows(fit, fit.source)  # large arrays are read in place, and may have changed since
        return cls(fit.source.precision, fit.source.total)


def _require_same_rows(fit: "Fit", source: Source) -> None:
    precision = source.precision
    with precision.scope():
        model, state = precision.cast((fit.model, fit.state))
        survey = take_survey(model, source, fit.schema.describe(source.layout))
        found = float(summarise(model, None, state, source.total).log_likelihood), float(survey.log_base)
    slack = np.finfo(precision.dtype).eps ** 0.5 * (sum(map(abs, found)) + float(fit.rows))
    if np.isfinite(fit.log_likelihood) and not abs(sum(found) - float(fit.log_likelihood)) <= slack:
        raise ValueError(
            f"These are not the rows that were fitted: their log-likelihood is {sum(found):.10g}, not "
            f"{float(fit.log_likelihood):.10g}. Pass `with_data` the same data, weights and other arrays."
        )


def with_data(fit: "Fit", data: Any, extras: dict[str, Any]) -> "Fit":
    """The fit with its rows again. Eagerly, other rows are refused."""
    data, extras = fit.schema.encode(data, extras)
    dtype = jnp.result_type(fit.log_likelihood) if is_tracing() else np.asarray(fit.log_likelihood).dtype
    source = open_source(fit.model, data, extras, dtype)
    precision = source.precision
    if precision.traced:
        return dataclasses.replace(fit, source=None, traced_rows=source.resident)
    _require_same_rows(fit, source)
    return dataclasses.replace(fit, source=source, traced_rows=None)


@briefly_compiled
def _entropy(model: Model, state: PyTree, rows: Rows) -> Array:
    def on_block(posterior: Callable[[Block], Array], block: Block) -> Array:
        return jax.scipy.special.entr(posterior(block)).sum(0) @ block.weights

    return model.scorer(state, lambda posterior: rows.total(lambda block: on_block(posterior, block)), "posterior")


def label_entropy(fit: "Fit") -> Any:
    """The entropy of a mixture's responsibilities, summed over the rows; 0 for any other model."""
    if not isinstance(fit.model, Mixture):
        return 0
    if np.ndim(fit.status):
        return eqx.filter_vmap(label_entropy)(fit)
    precision, total = FittedRows.of(fit)
    with precision.scope():
        return precision.release(total(_entropy, *precision.cast((fit.model, fit.state))))
