"""A log-linear model fitted to a table of counts, with its tests of fit."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from infogeo.fitting.fit import fit
from infogeo.fitting.result import Fit
from infogeo.models.log_linear import LogLinear
from infogeo.numerics.module import Module
from infogeo.numerics.precision import as_array, evaluate, is_traced
from infogeo.numerics.special import exp_excess


class TableFit(Module):
    """A fitted table, compared with the observed one."""

    fit: Fit
    """Its `log_likelihood` leaves out the multinomial coefficient."""
    expected: Any
    """The fitted counts."""
    g_squared: Any
    """The deviance, 2 Σ observed · log(observed / expected)."""
    pearson: Any
    """X² = Σ (observed − expected)² / expected."""
    p_value: Any
    """Of `g_squared`, from the χ² distribution."""
    degrees_of_freedom: int = eqx.field(static=True)


def _compare(freedom: int, counts: Array, probabilities: Array) -> tuple[Array, ...]:
    expected, seen = counts.sum() * probabilities, counts > 0
    # The totals agree, so each cell's term can be made positive, and nothing cancels.
    log_ratios = jnp.log(jnp.where(seen, expected, 1) / jnp.where(seen, counts, 1))
    g_squared = 2 * jnp.where(seen, counts * exp_excess(log_ratios), expected).sum()
    pearson = jnp.where(seen, (counts - expected) ** 2 / jnp.where(seen, expected, 1), expected).sum()
    p_value = jax.scipy.special.gammaincc(freedom / 2, g_squared / 2) if freedom else 1 + 0 * g_squared
    return expected, g_squared, pearson, p_value


def fit_table(counts: Any, margins: Any, structural_zeros: Any = None, **options: Any) -> TableFit:
    """Fit the log-linear model that matches these margins of a contingency table.

    Args:
        counts: The table, with an axis for each variable.
        margins: The groups of axes whose joint counts are matched, such as `[(0, 1), (1, 2)]`.
        structural_zeros: A boolean array of the table's shape, true for the cells that cannot occur.
        **options: Passed to `ig.fit`.
    """
    counts = as_array(counts, "counts")
    model = LogLinear(counts.shape, margins, structural_zeros)
    allowed = np.ones(counts.shape, bool) if model.allowed is None else model.allowed
    if is_traced(counts):
        # A count where none can be spoils the weights, and so the fit.
        listed, counts = allowed, jnp.where(jnp.any(counts * ~allowed), jnp.nan, counts)
    else:
        values = np.asarray(counts)
        for cell in np.argwhere(~(np.isfinite(values) & (values >= 0) & (allowed | (values == 0)))):
            need = "finite and at least 0" if allowed[tuple(cell)] else "0 at a structural zero"
            raise ValueError(f"counts must be {need}, but counts{cell.tolist()} is {values[tuple(cell)]}.")
        if not values.any():
            raise ValueError("The table is empty: all its counts are 0.")
        listed = values > 0
    result = fit(model, np.argwhere(listed).astype(counts.dtype), weights=counts[listed], **options)
    freedom = model.degrees_of_freedom
    expected, g_squared, pearson, p_value = evaluate(_compare, freedom, counts, result.params["probability"])
    return TableFit(result, expected, g_squared, pearson, p_value, freedom)
