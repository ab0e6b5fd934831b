"""Standard errors and intervals: the inverse information, carried to the named parameters."""

import enum
import statistics
import warnings
from typing import TYPE_CHECKING, Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree
from jaxtyping import PyTree

from infogeo.fitting.fitted_rows import FittedRows
from infogeo.fitting.information import FlatChart, score_and_information
from infogeo.fitting.loop import summarise
from infogeo.models.mixture import Mixture
from infogeo.models.model import Model, Summary
from infogeo.models.pseudo import Fading
from infogeo.models.regression_priors import FadingLine
from infogeo.models.separation import SourceSeparation
from infogeo.numerics.compiling import briefly_compiled, is_tracing
from infogeo.numerics.fixed_point import select
from infogeo.numerics.linalg import regular_inverse
from infogeo.numerics.precision import evaluate
from infogeo.numerics.status import FitWarning, Status

if TYPE_CHECKING:
    from infogeo.fitting.result import Fit

MOST_PARAMETERS = 2048
_SHARES = {"weights", "probability"}
_POSITIVE = {"variance", "rate", "shape", "scale", "concentration", "degrees", "degrees_of_freedom"}


class _Fault(enum.IntEnum):
    NONE = 0
    UNFINISHED = 1
    SINGULAR = 2
    BOUNDARY = 3
    CONSTRAINED = 4


_REASONS = {
    _Fault.UNFINISHED: "the fit is not at a regular maximum (its status is {status})",
    _Fault.SINGULAR: "the information is singular, so the data do not identify the parameters (or the fit "
    "stopped too far from its maximum to tell)",
    _Fault.BOUNDARY: "the likelihood is highest on the boundary, where a probability, rate or weight is 0",
    _Fault.CONSTRAINED: "the model has fewer free parameters than `placed` lets move",
}


def _is_default(prior: Any) -> bool:
    """Whether the prior is only there to stop collapse, and so must not pass for information."""

    def is_guard(part: Any) -> bool:
        return isinstance(part, Fading | FadingLine)

    return any(map(is_guard, jax.tree.leaves(prior, is_leaf=is_guard)))


def _size(matrix: Array) -> Array:
    """The root of the sum of squared eigenvalues, for a matrix whose eigenvalues are real."""
    return jnp.sqrt(jnp.abs(jnp.sum(matrix * matrix.T)))


def _constraint(chart: FlatChart, slope: Array) -> tuple[Array, Any]:
    """The projection onto the directions that may move, and the Hessian that their bending adds under `slope`."""
    model, state = chart.model, chart.state
    if model.free_parameters(state) == len(slope):
        return jnp.eye(len(slope), dtype=slope.dtype), 0

    # `placed` makes weights sum to 1, ties what is shared and restores what is frozen. `tidy` fixes any scale
    # that is a convention, for a fit that follows it.
    shown, tidied = (ravel_pytree(model.named(own))[0] for own in (state, model.tidy(state)))
    is_tidy = jnp.all(jnp.abs(tidied - shown) <= jnp.finfo(slope.dtype).eps ** 0.5 * (1 + jnp.abs(shown)))

    def conformed(tangent: Array) -> tuple[Array, Array]:
        point = chart.point(tangent)
        if not isinstance(model, Mixture):  # its convention is only an order
            point = select(is_tidy, model.tidy(point), point)
        moved = chart.tangent(model.placed(model.named(point), state))
        return slope @ moved, moved

    product = jax.linearize(jax.grad(conformed, has_aux=True), chart.origin)[1]
    bending, projection = jnp.split(chart.matrix(lambda tangent: jnp.concatenate(product(tangent))), 2)
    return projection, bending


@briefly_compiled
def _errors(
    model: Model, state: PyTree, prior: Any, summary: Summary, found: tuple[Array, Array], status: Array, kind: str
) -> tuple[dict[str, Array], Array]:
    chart, (score, information) = FlatChart(model, state), jax.tree.map(lambda sums: sums / summary.weight, found)
    pull, firmness = 0 * score, 0 * information
    # A penalty that is a sum over rows, as Firth's is, corrects a bias and adds no information.
    if prior is not None and not model.revisits(prior):
        pull, firmness = chart.expand(lambda params: model.penalty(params, summary, prior) / summary.weight)
    slope = 0 * score if model.revisits(prior) else score - pull
    projection, bending = _constraint(chart, slope if kind == "observed" else 0 * slope)

    # A model with no metric of its own is measured by the diagonal of its information, which has the right units.
    metric, diagonal = chart.metric(state), jnp.abs(jnp.diagonal(information + firmness))
    has_metric = jnp.diagonal(metric).any() & (type(model).lower is not Model.lower)
    metric = jnp.where(has_metric, metric, jnp.diag(jnp.where(diagonal > 0, diagonal, 1)))
    if not _is_default(prior):  # a prior may fix what the data leave open
        metric += jnp.diag(jnp.abs(jnp.diagonal(firmness)))
    held = jnp.eye(len(score), dtype=score.dtype) - projection
    filler = held.T @ (jnp.diagonal(metric)[:, None] * held)

    def restricted_inverse(matrix: Array, bending: Any = 0) -> Array:
        square = projection.T @ matrix @ projection - bending + filler
        return projection @ regular_inverse((square + square.T) / 2) @ projection.T

    covariance = restricted_inverse(information + firmness, bending)

    # At a distance ε from a ridge of maxima, the curvature along it is about ε instead of 0.
    distance = jnp.sqrt(jnp.abs(slope @ covariance @ slope))
    flatness = _size(covariance @ metric)
    regular = flatness * (distance + model.rounding(state)) < 0.1
    if _is_default(prior):  # it holds a fit off such a ridge, and curves the ridge itself
        displaced = jnp.sqrt(jnp.abs(score @ covariance @ score))
        regular &= (flatness < 10) | (flatness * displaced < 0.2) & (_size(covariance @ firmness) < 0.5)
    # Beside a boundary, Newton's step gains next to nothing and yet changes the metric.
    step = covariance @ (score if _is_default(prior) else slope)
    change = chart.metric(chart.point(jax.lax.stop_gradient(step))) - chart.metric(state)
    faults = {
        _Fault.UNFINISHED: status != Status.CONVERGED,
        _Fault.CONSTRAINED: jnp.trace(projection) > model.free_parameters(state) + 0.5,
        _Fault.SINGULAR: ~regular,
        _Fault.BOUNDARY: has_metric & ~(_size(restricted_inverse(metric) @ change) < 0.5),
    }
    fault = jnp.select(list(faults.values()), [int(fault) for fault in faults], 0)

    def named(tangent: Array) -> Array:
        return ravel_pytree(model.named(chart.point(tangent)))[0]

    slopes = chart.matrix(jax.linearize(named, chart.origin)[1])
    units = jax.lax.stop_gradient(jnp.abs(slopes).max(1))  # squares of the parameters' own sizes could overflow
    slopes /= jnp.where(units > 0, units, 1)[:, None]
    variances = jnp.sum(slopes @ covariance * slopes, 1)
    scales = 1 / jnp.diagonal(metric)
    moves = ~((slopes @ projection) ** 2 @ scales <= jnp.finfo(score.dtype).eps ** 1.5 * slopes**2 @ scales)
    errors = jnp.where(moves, units * jnp.sqrt(jnp.where(moves, variances, 1) / summary.weight), 0)
    return ravel_pytree(model.named(state))[1](errors * jnp.where(fault == 0, 1, jnp.nan)), fault


def require_kind(kind: str) -> None:
    if kind not in ("observed", "expected"):
        raise ValueError(f'information must be "observed" or "expected", not {kind!r}.')


def errors_or_reason(fit: "Fit", kind: str) -> tuple[dict[str, Any], str | None]:
    """The standard errors, and why they are NaN if that can be told."""
    require_kind(kind)
    if isinstance(fit.model, SourceSeparation):
        raise ValueError("Standard errors are not available for a source separation.")
    if fit.free_parameters > MOST_PARAMETERS:
        raise ValueError(
            f"Standard errors take at most {MOST_PARAMETERS} free parameters, since they need a square matrix of "
            f"that size, but this fit has {fit.free_parameters}."
        )
    if np.ndim(fit.status):
        return eqx.filter_vmap(lambda one: errors_or_reason(one, kind)[0])(fit), None
    if not is_tracing() and fit.status != Status.CONVERGED:
        errors, fault = jax.tree.map(lambda value: value * np.nan, fit.params), _Fault.UNFINISHED
    else:
        precision, total = FittedRows.of(fit)
        with precision.scope():
            model, state, prior = precision.cast((fit.model, fit.state, fit.prior))
            found, summary = score_and_information(model, state, total, kind), summarise(model, prior, state, total)
            status = fit.status if isinstance(fit.status, jax.Array) else np.int32(fit.status)
            errors, fault = precision.release(_errors(model, state, prior, summary, found, status, kind))
    if is_tracing() or fault == _Fault.NONE:
        return errors, None
    return errors, _REASONS[_Fault(int(fault))].format(status=Status(int(fit.status)).name)


def standard_errors(fit: "Fit", kind: str) -> dict[str, Any]:
    errors, reason = errors_or_reason(fit, kind)
    if reason:
        warnings.warn(f"The standard errors are NaN: {reason}.", FitWarning, stacklevel=3)
    return errors


def _interval(name: str, value: Array, reach: Array) -> tuple[Array, Array]:
    name = name.rstrip("_0123456789")  # the position of a component or a factor
    if name in _SHARES:
        spread = jnp.where(reach == 0, 0, reach / (value * (1 - value)))
        logit = jax.scipy.special.logit(value)
        return jax.nn.sigmoid(logit - spread), jax.nn.sigmoid(logit + spread)
    logged = name in _POSITIVE
    if name in ("covariance", "scatter"):
        logged = jnp.eye(value.shape[-1], dtype=bool)
    logged &= value > 0
    factor = jnp.exp(reach / jnp.where(logged, value, jnp.inf))
    return jnp.where(logged, value / factor, value - reach), jnp.where(logged, value * factor, value + reach)


def _intervals(quantile: Array, params: dict[str, Array], errors: dict[str, Array]) -> dict[str, Any]:
    return {name: _interval(name, params[name], quantile * errors[name]) for name in params}


def normal_quantile(level: float) -> float:
    """How many standard errors an interval of this level reaches to each side."""
    if not 0 < level < 1:
        raise ValueError(f"level must be between 0 and 1, such as 0.95, but is {level}.")
    return statistics.NormalDist().inv_cdf((1 + level) / 2)


def intervals(params: dict[str, Any], errors: dict[str, Any], quantile: float) -> dict[str, tuple[Any, Any]]:
    """Wald intervals, on the log or logit scale for the parameters that are positive or are shares."""
    return evaluate(_intervals, np.asarray(quantile), params, errors)
