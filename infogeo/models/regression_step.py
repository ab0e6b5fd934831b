"""One Newton step of a regression, and what it shows: a regular maximum, separation or dependent covariates."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from infogeo.models.model import Step
from infogeo.models.regression_priors import Course, Effort, GivenPrior, Line, LinePrior, Sums
from infogeo.models.responses import Dispersed, NormalResponse, Response
from infogeo.numerics.fixed_point import select
from infogeo.numerics.linalg import invert, regular_inverse
from infogeo.numerics.status import Status

_SETTLED = 0.4  # of a measure of change that is 1.09 when the information falls e-fold, as it does in separation
_CONTRACTION = 0.25  # a reused information must shorten each step by this factor, which separation never allows
_COSTLY = 10  # the number of coefficients from which the information is most of a pass
_ROUGH_CANCELLATION = 1e5  # up to this, float32 leaves two digits of the information at the very least


class Proposal(NamedTuple):
    """The next coefficients, and the count and loss from which the next precision follows."""

    line: Line
    status: Array
    weight: Array
    loss: Array


def yardstick(line: Line) -> Array:
    """The information of the coefficients in a fit whose predictor is constant."""
    return jnp.kron(jnp.eye(len(line.coefficients), dtype=line.coefficients.dtype), line.null_curvature)


def is_costly(line: Line) -> bool:
    return line.coefficients.size >= _COSTLY


def afresh(line: Line) -> Line:
    """The line, with a next pass that sums the information."""
    return line._replace(course=line.course._replace(effort=jnp.zeros_like(line.course.effort)))


def borrowed_course(line: Line, close: Array) -> Course:
    """The course on all the rows after a fit of a sample, which is `close` if it found its maximum."""
    information, one = line.course.information, jnp.ones_like(line.course.length)
    effort = 0 * one
    if is_costly(line) and len(line.null_curvature) == 1:
        error = line.design.sizes**2 @ jnp.diagonal(invert(information).matrix) * jnp.diagonal(information).max()
        effort += Effort.BORROW * (close & (line.design.deficient == 0) & (error < _ROUGH_CANCELLATION))
    return Course(information, one, (effort == 0).astype(one.dtype), 0 * one, effort)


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
    square = jax.lax.stop_gradient(jnp.abs(step @ score))

    # On the way to a limit the steps go on changing the information, though they gain next to nothing.
    change = inverse @ (information - line.course.information)
    unsettled = ~(jnp.sum(change * change.T) < _SETTLED)
    widths = jnp.diagonal(inverse)
    vanishing = unsettled & jnp.any(widths * jnp.diagonal(null) > eps**-0.7)
    # Further out a probability rounds to 1, and the steps stop altogether.
    saturated = jnp.any((widths > 0.1 / eps) & (widths * jnp.diagonal(null) > eps**-0.5))
    at_limit = (square < eps**0.7) & (vanishing | saturated | singular) & (count > 0)
    at_limit &= not isinstance(response, Dispersed)
    dependent = singular & (line.design.deficient > 0) & (not isinstance(prior, GivenPrior))
    status = jnp.where(dependent, Status.INFEASIBLE, jnp.where(at_limit, Status.BOUNDARY, Status.CONVERGED))

    if not isinstance(response, Dispersed):
        # Far out the information is next to 0, and Newton's step too long for halving to mend.
        longest = 2 * jnp.linalg.norm(line.coefficients) + 8 + 8 * jnp.diagonal(null).min() ** -0.5
        step *= jax.lax.stop_gradient(jnp.minimum(1, longest / jnp.abs(step).max()))
    excess = jnp.linalg.norm(jax.lax.stop_gradient(step)) / line.course.reach
    step /= jnp.where((line.course.reach > 0) & (excess > 1), excess, 1)
    step = jnp.where(at_limit | (count <= 0), 0, step)
    coefficients = line.coefficients + step.reshape(line.coefficients.shape)
    length = jnp.sqrt(precision * square)
    reusable = ~unsettled & ~singular & (length < _CONTRACTION * jnp.minimum(1, line.course.length))
    effort = reusable * jnp.where(line.course.effort == Effort.BORROW, Effort.ROUGH, Effort.REUSE)
    course = Course(
        information, length, unsettled.astype(length.dtype), jnp.zeros_like(length), effort.astype(length.dtype)
    )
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
