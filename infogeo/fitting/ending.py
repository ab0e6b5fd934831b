"""From a finished search to a `Fit`, and what the user is told when it is not a regular maximum."""

import dataclasses
import warnings
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import PyTree

from infogeo.families.normal import FullNormal
from infogeo.fitting.loop import Problem, over, summarise, update
from infogeo.fitting.result import Fit
from infogeo.fitting.sources import Source
from infogeo.fitting.survey import Survey
from infogeo.geometry.pointwise import poison
from infogeo.models.family import FamilyModel
from infogeo.models.mixture import Mixture
from infogeo.models.rows import Rows
from infogeo.numerics.compiling import barely_compiled, briefly_compiled
from infogeo.numerics.fixed_point import Search, attach_gradient, is_failure
from infogeo.numerics.status import DegenerateError, FitWarning, Status

_IMPRECISE = 2e-3  # the rounding error of a row's log-density beyond which a fit is not trusted

_WARNINGS = {
    Status.BOUNDARY: "The maximum does not exist: the likelihood is highest on the boundary of the model, where a "
    "parameter is infinite, as with counts that are all 0. A prior gives a finite fit.",
    Status.MAX_STEPS: "The fit has not converged within max_steps. Raise it, or go on with init=result.",
    Status.INFEASIBLE: "The fit failed: the objective or its step is not finite at the start.",
    Status.UNBOUNDED: "The maximum does not exist: the objective is unbounded, as when all the values are equal.",
    Status.COLLAPSED: "In every start a component collapsed onto tied values or too few rows, where the likelihood "
    'is unbounded. Use prior="auto", or fewer components.',
    Status.AT_RESOLUTION: "A component sits on tied values. Its width is the prior's floor at the resolution "
    "of the data, not an estimate.",
    Status.EMPTY: "A component is empty: it explains no rows, and keeps the parameters that it last had.",
    Status.STALLED: "The fit has not converged: no step improves the objective, yet the point is not stationary.",
    Status.IMPRECISE: "Precision is lost: the values vary so little against their size that rounding swamps the "
    "likelihood, or a variance is beyond the range of the dtype. Use float64, or shift and scale the data.",
    Status.UNIDENTIFIED: "The data do not identify the parameters: others fit as well.",
}


class CollapseError(ValueError):
    """Maximum likelihood has no regular maximum for this mixture. `fit` holds the last point before it."""

    fit: Fit | None = None


@briefly_compiled
def _differentiable(problem: Problem, rows: Rows, point: PyTree) -> tuple[PyTree, Array]:
    model, prior, _ = problem
    point = attach_gradient(
        model, point, lambda p: update(model, prior, p, summarise(model, prior, p, over(rows))).params
    )
    return point, model.e_step(point, rows).log_likelihood


def _holds_variances(named: dict[str, Array]) -> Array:
    """A frame carries data whose squares leave the dtype's range, but `params` cannot."""
    holds = jnp.asarray(True)
    for name, value in named.items():
        if name.startswith(("variance", "covariance")) and "imag" not in name:
            own = jnp.diagonal(value, axis1=-2, axis2=-1) if name[0] == "c" and value.ndim > 1 else value
            holds &= jnp.all(jnp.isfinite(own) & (own != 0))
    return holds


@barely_compiled
def _assemble(problem: Problem, search: Search, survey: Survey, tol: Array, tidy: bool) -> Fit:
    model, status = problem.model, search.status(tol)
    state = model.tidy(search.point) if tidy else search.point
    status = model.final_status(state, status)
    status = jnp.where(~is_failure(status) & (model.rounding(state) > _IMPRECISE), Status.IMPRECISE, status)
    named = model.named(state)
    status = jnp.where((status == Status.CONVERGED) & ~_holds_variances(named), Status.IMPRECISE, status)
    status = jnp.where(survey.faults == 0, status, Status.INFEASIBLE)
    exists = (status != Status.INFEASIBLE) & (status != Status.UNBOUNDED)
    settled = (status == Status.CONVERGED) | (status == Status.AT_RESOLUTION) | (status == Status.EMPTY)
    return Fit(
        params=poison(named, exists),
        log_likelihood=poison(search.found.score + survey.log_base, exists),
        status=status.astype(jnp.int32),
        converged=settled | ((status == Status.BOUNDARY) & model.converged_on_boundary),
        steps=search.steps,
        trace=search.trace * survey.weight + survey.log_base,
        rows=survey.size.rows,
        model=model,
        state=poison(state, exists),
        prior=problem.prior,
        free_parameters=model.free_parameters(state),
    )


def assemble(problem: Problem, source: Source, search: Search, survey: Survey, tol: float, tidy: bool) -> Fit:
    precision = source.precision
    if precision.traced:
        point, score = _differentiable(problem, source.resident, search.point)  # type: ignore
        search = search._replace(point=point, found=search.found._replace(score=score))
    result = precision.release(_assemble(problem, search, survey, np.asarray(tol, precision.dtype), tidy))  # type: ignore
    if precision.traced:
        return dataclasses.replace(result, traced_rows=source.resident)
    steps = int(result.steps)
    status, converged = Status(int(result.status)), bool(result.converged)
    return dataclasses.replace(
        result, status=status, converged=converged, steps=steps, source=source, trace=result.trace[: steps + 1]
    )


def report(result: Fit, explain: Any, tol: float | None) -> None:
    """Warn or raise for an eager fit. `explain()` names a cause in the data, if there is one."""
    status, model = result.status, result.model
    if isinstance(model, Mixture) and status == Status.BOUNDARY:
        # Some component's probability of 0 is an ordinary result. A singular covariance is not.
        model = model.parts.models[0]
        is_singular = isinstance(model, FamilyModel) and isinstance(model.family, FullNormal)
        if model.converged_on_boundary or (result.model.components > 1 and not is_singular):  # type: ignore
            return
    elif status == Status.CONVERGED or (status == Status.BOUNDARY and result.converged):
        return
    if status == Status.MAX_STEPS and tol == 0:
        return
    if is_failure(status) and (cause := getattr(result.prior, "no_mode", None) or explain()):
        raise DegenerateError(cause)
    message = model.describe(status, result.state) or _WARNINGS[status]
    if status == Status.COLLAPSED and result.prior is None:
        error = CollapseError(message)
        error.fit = result
        raise error
    warnings.warn(message, FitWarning, stacklevel=3)
