"""Missing cells: integrating them out at a cost that follows their number, and imputing them."""

import functools
from collections.abc import Callable
from typing import NamedTuple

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


class Gaps(NamedTuple):
    """What a block's missing cells add under each of a stack of points."""

    log_integral: Array
    """To θ·T, shape (points, rows)."""
    added: Callable[[Array], Array]
    """To Σ weight · T, given a weight per point and row."""


def integrate(family: ExponentialFamily, thetas: Array, frame: Frame, z: Array, most: int) -> Gaps:
    """For rows within `frame` that have at most `most` missing cells."""
    jacobian = jnp.log(frame.scale) @ jnp.isnan(z).astype(z.dtype)
    if isinstance(family, FullNormal):
        given = family._conditional(thetas, z, most)
        return Gaps(given.log_integral + jacobian, given.added)
    integrals, pull_back = jax.vjp(jax.vmap(lambda theta: family._log_missing(theta, z)), thetas)
    return Gaps(integrals + jacobian, lambda weights: pull_back(weights)[0])


def singular_status(family: FullNormal, theta: Array, status: Array) -> Array:
    """With missing cells the likelihood can stay bounded on the way to a singular covariance.

    Float32 stops too early on that way to tell it from a regular maximum, so there it reports lost precision.
    """
    inflation = jnp.diagonal(family._precision(theta)) * jnp.diagonal(family._moments(theta)[1])
    limit, verdict = (1e6, Status.BOUNDARY) if theta.dtype == jnp.float64 else (1e3, Status.IMPRECISE)
    return jnp.where(~is_failure(status) & (inflation.max() > limit), verdict, status)


def expected_cells(family: ExponentialFamily, theta: Array, frame: Frame, z: Array, most: int) -> Array:
    """Each column's mean given the row's observed cells, in the data's units; for a category, one line per
    class. These average over a mixture's components. NaN where the family's mean is not known."""
    if isinstance(family, Independent | Product):
        parts = family._by_parameter(theta), family._by_column(frame), family._by_column(z)
        return family._each(functools.partial(expected_cells, most=most), *parts)
    if isinstance(family, Categorical):
        means = family._params(theta)["probability"][:, None]
    elif isinstance(family, FullNormal):
        given = family._conditional(theta[None], z, most)
        means = frame.shift[:, None] + frame.scale[:, None] * (given.observed + given.means[..., 0])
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
