"""One Newton step of a regression, and what it shows: a regular maximum, separation or dependent covariates."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from infogeo.models.model import Step
from infogeo.models.regression_priors import Course, GivenPrior, Line, LinePrior, Sums
from infogeo.models.responses import Dispersed, NormalResponse, Response
from infogeo.numerics.fixed_point import select
from infogeo.numerics.linalg import invert, regular_inverse
from infogeo.numerics.status import Status

_SETTLED = 0.4  # of a measure of change that is 1.09 when the information falls e-fold, as it does in separation
_CONTRACTION = 0.25  # a reused information must shorten each step by this factor, which separation never allows


class Proposal(NamedTuple):
    """The next coefficients, and the count and loss from which the next precision follows."""

    line: Line
    status: Array
    count: Array
    loss: Array


def yardstick(line: Line) -> Array:
    """The information of the coefficients in a fit whose predictor is constant."""
    return jnp.kron(jnp.eye(len(line.coefficients), dtype=line.coefficients.dtype), line.null_curvature)


def moved_course(line: Line, move: Array) -> Course:
    """The course after a move that the search chose in place of Newton's step."""
    course, move = jax.lax.stop_gradient((line.course, move))
    length = jnp.sqrt(jnp.exp(jax.lax.stop_gradient(line.log_precision)) * jnp.abs(move @ course.information @ move))
    return course._replace(length=length, reusable=course.reusable * (length < _CONTRACTION * course.length))


def propose(response: Response, line: Line, count: Array, sums: Sums, prior: LinePrior | None) -> Proposal:
    eps, precision = jnp.finfo(count.dtype).eps, jnp.exp(line.log_precision)
    slope, bend = (0, 0) if prior is None else prior.expansion(response, line)
    rows = jnp.where(count > 0, count, 1)
    score = (sums.score - slope / precision) / rows
    information, null = jax.lax.stop_gradient((sums.information / rows, yardstick(line)))
    curvature = information + jax.lax.stop_gradient(bend / precision / rows)

    inverse = regular_inverse(curvature)
    blur = jnp.repeat(line.design.blur, response.dim) ** 2 * jnp.diagonal(null)
    singular = jnp.isnan(inverse[0, 0]) | (line.design.deficient > 0) & jnp.any(jnp.diagonal(curvature) <= blur)
    damped = information + jnp.diag(eps**0.5 * jnp.diagonal(information) + eps * jnp.diagonal(null))
    inverse = jnp.where(singular, invert(damped).matrix, inverse)
    step = inverse @ score
    square, reach = jax.lax.stop_gradient((jnp.abs(step @ score), step @ null @ step))

    # On the way to a limit the steps go on changing the information, though they gain next to nothing.
    change = inverse @ (information - line.course.information)
    unsettled = ~(jnp.sum(change * change.T) < _SETTLED)
    flat = (square < eps**0.7 * jnp.minimum(1, reach)) | singular & (square < eps**0.7)
    at_limit = flat & (unsettled | singular) & (count > 0) & (not isinstance(response, Dispersed))
    dependent = singular & (line.design.deficient > 0) & (not isinstance(prior, GivenPrior))
    status = jnp.where(dependent, Status.INFEASIBLE, jnp.where(at_limit, Status.BOUNDARY, Status.CONVERGED))

    if not isinstance(response, Dispersed):
        # Far out the information is next to 0, and Newton's step too long for halving to mend.
        longest = 2 * jnp.linalg.norm(line.coefficients) + 8 + 8 * jnp.diagonal(null).min() ** -0.5
        step *= jax.lax.stop_gradient(jnp.minimum(1, longest / jnp.abs(step).max()))
    step = jnp.where(at_limit | (count <= 0), 0, step)
    coefficients = line.coefficients + step.reshape(line.coefficients.shape)
    length = jnp.sqrt(precision * square)
    reusable = ~unsettled & ~singular & (length < _CONTRACTION * jnp.minimum(1, line.course.length))
    course = Course(information, length, unsettled.astype(length.dtype), reusable.astype(length.dtype))
    course = select(at_limit | (count <= 0), line.course, jax.lax.stop_gradient(course))

    # The loss at the next coefficients, which is exact for a normal response but for cancellation.
    least = 64 * eps if isinstance(response, NormalResponse) else 0.5
    loss = jnp.maximum(sums.loss - step @ (sums.score - sums.information @ step / 2), least * sums.loss)
    if prior is not None:
        coefficients = prior.admitted(line, coefficients)
        if isinstance(response, Dispersed):
            count, loss = jax.tree.map(jnp.add, (count, loss), prior.pseudo(response, line, coefficients))
    return Proposal(line._replace(coefficients=coefficients, course=course), status, count, loss)


def conclude(response: Response, proposal: Proposal, rows: Array, prior: Any) -> Step:
    """The proposal with its precision. `rows` is the data's own count."""
    line, status, count, loss = proposal
    if isinstance(response, Dispersed):
        rounding = line.design.rounding(line.coefficients)[0] ** 2 * line.null_curvature[0, 0]
        resolved = (count > 0) & (loss > 8 * count * rounding)
        log_precision = response.log_precision(jnp.where(resolved, loss, 1) / jnp.where(resolved, count, 1))
        if prior is not None:
            status = jnp.where((status == 0) & prior.holds_up(line, rows), Status.AT_RESOLUTION, status)
        status = jnp.where(resolved | (rows <= 0) | (status == Status.INFEASIBLE), status, Status.UNBOUNDED)
        line = line._replace(log_precision=jnp.where(resolved, log_precision, line.log_precision))
    return Step(line, status.astype(jnp.int32))
