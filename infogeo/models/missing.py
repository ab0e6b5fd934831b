"""Missing cells: integrating them out at a cost that follows their number, and imputing them."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from infogeo.families.discrete import Categorical
from infogeo.families.exponential import ExponentialFamily
from infogeo.families.frame import Frame
from infogeo.families.normal import FullNormal, Gaussian
from infogeo.families.products import Independent, Product
from infogeo.numerics.fixed_point import is_failure
from infogeo.numerics.status import Status


def _conditional(family: FullNormal, theta: Array, z: Array, most: int) -> tuple[Array, Array, Array, Array]:
    """Each row's missing cells given the others, as `most` slots with the rows last.

    Returns each slot's column, its mean, the slots' covariance, and the log of the integral over them.
    """
    missing, precision = jnp.isnan(z), family._precision(theta)
    slots = jnp.arange(most)[:, None]
    rank = jnp.cumsum(missing, 0, dtype=jnp.int32)
    used = slots < rank[-1]
    places = jnp.where(used, jnp.sum(rank[:, None] <= slots, 0, dtype=jnp.int32), 0)
    linear = (
        jnp.take_along_axis(theta[: family.size, None] - precision @ jnp.where(missing, 0, z), places, 0) * used
    )
    block = jnp.where(used[:, None] & used, precision[places[:, None], places], (slots == slots.T)[..., None])

    def eliminate(slot: Array | int, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        # `linalg.invert`'s sweep, with the rows on the last axis, where they vectorise.
        swept, log_det = carry
        here, pivot = slots == slot, swept[slot, slot]
        line = jnp.where(here, -1, swept[slot])
        return jnp.where(here[:, None] | here, 0, swept) - line[:, None] * (line / pivot), log_det + jnp.log(pivot)

    swept, log_det = jax.lax.fori_loop(0, most, eliminate, (block, jnp.zeros_like(z[0])))
    means = -jnp.sum(swept * linear, 1)
    integral = (jnp.sum(means * linear, 0) - log_det + rank[-1].astype(z.dtype) * math.log(2 * math.pi)) / 2
    return places, means, -swept * (used[:, None] & used), integral


def _completed(z: Array, places: Array, means: Array) -> Array:
    spread = jnp.sum((places[:, None] == jnp.arange(len(z))[:, None]) * means[:, None], 0)
    return jnp.where(jnp.isnan(z), spread, z)


def log_missing(family: ExponentialFamily, theta: Array, z: Array, most: int) -> Array:
    """`family._log_missing`, for rows with at most `most` missing cells."""
    return (
        _conditional(family, theta, z, most)[3] if isinstance(family, FullNormal) else family._log_missing(theta, z)
    )


def expected_sums(
    family: ExponentialFamily, theta: Array, weights: Array, z: Array, most: int, observed: Array
) -> Array:
    """Σ weight · E[T | the row's observed cells], given `observed`, the sum with missing cells left out."""
    if not isinstance(family, FullNormal):
        return observed + jax.grad(lambda theta: family._log_missing(theta, z) @ weights)(theta)
    places, means, covariances, _ = _conditional(family, theta, z, most)
    spread = jnp.zeros((family.size,) * 2, z.dtype).at[places[:, None], places].add(covariances * weights)
    completed = family._sum_statistics(weights, _completed(z, places, means))
    return completed.at[family.size :].add(family._triangle(spread))


def singular_status(family: FullNormal, theta: Array, status: Array) -> Array:
    """With missing cells the likelihood can stay bounded on the way to a singular covariance.

    Float32 stops too early on that way to tell it from a regular maximum, so there it reports lost precision.
    """
    inflation = jnp.diagonal(family._precision(theta)) * jnp.diagonal(family._moments(theta)[1])
    limit, verdict = (1e6, Status.BOUNDARY) if theta.dtype == jnp.float64 else (1e3, Status.IMPRECISE)
    return jnp.where(~is_failure(status) & (inflation.max() > limit), verdict, status)


def expected_cells(family: ExponentialFamily, theta: Array, frame: Frame, z: Array) -> Array:
    """Each column's mean given the row's observed cells, in the data's units; for a category, one line per
    class. These average over a mixture's components. NaN where the family's mean is not known."""
    if isinstance(family, Independent | Product):
        return family._each(
            expected_cells, family._by_parameter(theta), family._by_column(frame), family._by_column(z)
        )
    if isinstance(family, Categorical):
        means = family._params(theta)["probability"][:, None]
    elif isinstance(family, FullNormal):
        means = frame.shift[:, None] + frame.scale[:, None] * _completed(
            z, *_conditional(family, theta, z, len(z))[:2]
        )
    elif isinstance(family, Gaussian):
        means = (frame.shift + frame.scale * family._moments(theta)[0])[:, None]
    else:
        # The mean is known where a statistic is the cell itself, which two arbitrary rows reveal.
        probe = jnp.asarray(np.linspace(0.31, 0.73, 2 * len(z)).reshape(-1, 2), z.dtype)
        is_cell = jnp.all(family._statistics(probe) == probe[:, None], -1)
        means = jnp.where(is_cell.any(1), family._to_expectation(theta)[is_cell.argmax(1)], jnp.nan)[:, None]
    return jnp.broadcast_to(means, (len(means), z.shape[1]))


def _lines(family: ExponentialFamily) -> int:
    if isinstance(family, Independent):
        return family.copies * _lines(family.family)
    if isinstance(family, Product):
        return sum(map(_lines, family.families))
    return family.classes if isinstance(family, Categorical) else family.columns


def as_cells(family: ExponentialFamily, expected: Array) -> Array:
    """`expected_cells` with one line per column: a category becomes its most probable class."""
    if isinstance(family, Independent):
        return family._each(as_cells, family._by_column(expected))
    if isinstance(family, Product):
        return family._each(as_cells, family._split(expected, [_lines(part) for part in family.families]))
    return expected.argmax(0)[None].astype(expected.dtype) if isinstance(family, Categorical) else expected
