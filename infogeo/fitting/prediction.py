"""The mean response of a regression, or of a mixture of regressions, at new covariates."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import PyTree

from infogeo.fitting.table import as_table
from infogeo.geometry.pointwise import has_nan
from infogeo.models.mixture import Mixture
from infogeo.models.model import Model
from infogeo.models.regression import Regression
from infogeo.models.rows import Block
from infogeo.numerics.precision import as_array, evaluate


def _mean(model: Model, params: PyTree, block: Block) -> Array:
    if isinstance(model, Mixture):
        means = model.parts.gather(lambda part, own: _mean(part, own, block), params.stack)
        return jnp.tensordot(jnp.exp(params.log_weights), means, 1)
    if not isinstance(model, Regression):
        raise ValueError("predict is for regressions. For a mixture's labels, use posterior(x).argmax(-1).")
    return model.mean(params, block)


def _means(owner: tuple[Model, PyTree], covariates: Array, offset: Array | None) -> Array:
    covariates, offset = jax.tree.map(lambda field: field.reshape(len(field), -1).T, (covariates, offset))
    means = _mean(*owner, Block(covariates[:0], jnp.ones_like(covariates[0]), covariates, offset))
    finite = jnp.isfinite(covariates).all(0) & (offset is None or jnp.isfinite(offset).all(0))
    return jnp.moveaxis(jnp.where(finite, means, jnp.nan), -1, 0)


def _each_mean(owner: tuple[Model, PyTree], covariates: Array) -> Array:
    (model, params), block = owner, Block(covariates[:0], jnp.ones_like(covariates[0]), covariates)
    if isinstance(model, Mixture):
        return model.parts.gather(lambda part, own: _mean(part, own, block), params.stack)
    return _mean(model, params, block)[None]


def component_means(model: Model, state: PyTree, covariates: np.ndarray) -> np.ndarray:
    """Each component's mean response, with the components first and the rows last."""
    return evaluate(_each_mean, (model, state), covariates.T)


def predict(model: Model, state: PyTree, covariates: Any, offset: Any) -> Any:
    table = as_table(covariates, offset=offset).map(as_array)
    if not table.rows:
        raise ValueError("The covariates are empty: there are 0 rows to predict.")
    means = evaluate(_means, (model, state), table.x, table.offset)
    if has_nan(means):
        raise ValueError(
            f"Row {np.argwhere(np.isnan(means))[0, 0]} has no mean: a covariate or its offset is NaN or infinite, "
            "or they put the predictor outside the family's domain."
        )
    return means
