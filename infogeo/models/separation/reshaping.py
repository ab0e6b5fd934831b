"""The step of one source's density.

Overlapping components leave the likelihood long, curved valleys, which would cost a pass over the data for every
short step. So the factorised pass also makes a histogram of each source, and the valley is followed
on its bins. The exact likelihood is no function of such a histogram, and takes one scoring step.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from infogeo.models.separation.blurred import Blurred, hermite
from infogeo.models.separation.point import Densities
from infogeo.models.separation.subspace import Subspace
from infogeo.numerics.fixed_point import select
from infogeo.numerics.linalg import solve

_BINS = 64
_TRIALS = 12
_REACH = 1.5  # the longest step in a log-weight, or in a mean against its component's width
_RIDGE = 1e-2
_CAUTION = 3  # the curvature that the nodes may be missing, against the gradient that they miss, or against a row


class _Local(NamedTuple):
    """An objective near a step from the density. Vectors hold the log-weights, means, then log-variances."""

    step: Array
    value: Array
    slope: Array
    curvature: Array
    scores: Array


def histogram(densities: Densities, subspace: Subspace, y: Array, weights: Array) -> Array:
    """The sums of 1, x and x² over bins of each source's unbiased linear estimate x: shape (sources, bins, 3).

    The bins are narrow wherever a component is.
    """
    own = Densities(*(table.T[..., None] for table in densities))
    values, blur = (subspace.mixing / subspace.shares).T @ y, (subspace.errors / subspace.shares)[:, None]
    residuals = (values - own.means) * jax.lax.rsqrt(own.variances + blur)
    places = functools.reduce(jnp.add, residuals / (jnp.abs(residuals) + 2.5)) / len(residuals)
    bins = jnp.clip(((places + 1) * (_BINS / 2)).astype(jnp.int32), 0, _BINS - 1)
    bins += _BINS * jnp.arange(len(values), dtype=jnp.int32)[:, None]
    powers = jnp.stack([weights + 0 * values, weights * values, weights * values**2], -1)
    sums = jax.ops.segment_sum(powers.reshape(-1, 3), bins.ravel(), len(values) * _BINS, mode="promise_in_bounds")
    return sums.reshape(-1, _BINS, 3)


def _pseudo_data(density: Densities, seen: Blurred, bins: Array) -> tuple[Blurred, Array]:
    """Nodes and weights that stand for the rows: two for each bin."""
    mass = bins[:, 0]
    mean, square = bins[:, 1:].T / jnp.where(mass > 0, mass, 1)
    deviation = jnp.sqrt(jnp.maximum(square - mean**2, 0))
    nodes = jnp.concatenate([mean - deviation, mean + deviation])
    return Blurred.on(nodes, 0 * nodes, seen.blur, density), jnp.tile(mass / 2, 2)


def _likelihood(density: Densities, step: Array, seen: Blurred, masses: Array) -> _Local:
    """Σ masses · log p − Σ weights, whose maximum has weights that sum to 1 without a constraint."""
    moved = Densities(*(jnp.stack(density) + step.reshape(3, -1)))
    here = Blurred.on(seen.nodes, seen.widths, seen.blur, moved)
    terms, weights = here.shares * hermite(here.residuals, 5), moved.weights
    # A slope in the mean raises the order of a Hermite function by 1, and one in the variance by 2.
    factors = jnp.stack([jnp.ones_like(weights), here.spreads**-0.5, moved.variances / here.spreads / 2])
    scores, moments = (factors[..., None] * terms[:3]).reshape(len(step), -1), terms @ masses
    own = factors[:, None] * factors * jnp.stack([moments[:3], moments[1:4], moments[2:]])
    own = own[:, :, :, None] * jnp.eye(len(weights), dtype=step.dtype)
    slope = scores @ masses
    extra = jnp.concatenate([weights, 0 * weights, -slope.reshape(3, -1)[2]])
    curvature = (scores * masses) @ scores.T - own.swapaxes(1, 2).reshape(len(step), -1) + jnp.diag(extra)
    slope -= jnp.concatenate([weights, 0 * weights, 0 * weights])
    return _Local(step, masses @ (here.log_density - seen.log_density) - weights.sum(), slope, curvature, scores)


class Evidence(NamedTuple):
    """What a pass says of the sources' densities, per row."""

    likelihood: Densities
    """Its gradient."""
    objective: Densities
    """The gradient with the prior's."""
    bins: Array | None
    """The `histogram`, if the e-step sees the sources through their linear estimates."""
    row: Array
    """One row's share of the data."""


def _search(
    density: Densities, seen: Blurred, evidence: Evidence, stiffness: Array, units: tuple[Array, Array]
) -> Array:
    """Damped Newton steps on the nodes, with a linear term that gives their objective the true gradient."""
    assert evidence.bins is not None
    (unit, labelled), (seen, masses) = units, _pseudo_data(density, seen, evidence.bins)
    own, gradient = jnp.concatenate(evidence.likelihood), jnp.concatenate(evidence.objective)
    eps, is_width = jnp.finfo(own.dtype).eps, jnp.repeat(jnp.arange(3) == 2, len(density.means))

    def size(slope: Array) -> Array:
        return jnp.sqrt(slope @ (slope / labelled))

    # A linear term bends the valleys, so the nodes' weights take up as much of the true gradient as they can.
    first = _likelihood(density, 0 * own, seen, masses)
    information = (first.scores * masses) @ first.scores.T + jnp.diag(_RIDGE * labelled)
    masses *= jnp.clip(1 + solve(information, own - first.slope) @ first.scores, 0.1, 10)
    first = _likelihood(density, 0 * own, seen, masses)
    linear = gradient - first.slope
    stiffness += _CAUTION * (size(own - first.slope) + evidence.row) * labelled

    def completed(found: _Local) -> _Local:
        # A prior resists a shrinking variance like 1/variance, and anything else like a spring.
        step, growth = found.step, jnp.expm1(-found.step)
        return found._replace(
            value=found.value + linear @ step - stiffness @ jnp.where(is_width, growth + step, step**2 / 2),
            slope=found.slope + linear - stiffness * jnp.where(is_width, -growth, step),
            curvature=found.curvature + jnp.diag(stiffness * jnp.where(is_width, 1 + growth, 1)),
        )

    def attempt(_: Array, carry: tuple[_Local, Array]) -> tuple[_Local, Array]:
        best, caution = carry
        step = best.step + solve(best.curvature + jnp.diag(caution * size(best.slope) * labelled), best.slope)
        trial = completed(_likelihood(density, step, seen, masses))
        better = (
            (trial.value > best.value - 16 * eps) & (jnp.max(unit * step**2) < _REACH**2) & (step @ gradient >= 0)
        )
        return select(better, trial, best), jnp.where(better, caution / 2, jnp.maximum(4 * caution, 1))

    found = jax.lax.fori_loop(0, _TRIALS, attempt, (completed(first), jnp.ones((), own.dtype)))[0].step
    # Far from the maximum, or on a saddle, every trial can fail.
    plain = gradient / (labelled + stiffness)
    return jnp.where(found @ gradient > 0, found, plain / jnp.sqrt(1 + jnp.max(unit * plain**2)))


def _scoring(
    density: Densities, seen: Blurred, evidence: Evidence, stiffness: Array, units: tuple[Array, Array]
) -> Array:
    """One step of Fisher scoring, with a damping that fades with the gradient."""
    (unit, labelled), gradient = units, jnp.concatenate(evidence.objective)
    scores = _likelihood(density, 0 * gradient, seen, seen.masses).scores
    # Where a prior holds a variance up, the likelihood presses down as hard, and that adds curvature too.
    widths = stiffness.reshape(3, -1)[2]
    pressed = jnp.concatenate([evidence.row + 0 * widths, 2 * widths / density.variances, widths])
    damping = 0.3 * jnp.sqrt(gradient @ (gradient / labelled)) + evidence.row
    step = solve((scores * seen.masses) @ scores.T + jnp.diag(stiffness + pressed + damping * labelled), gradient)
    return step / jnp.maximum(1, jnp.max(jnp.sqrt(unit) * jnp.abs(step)) / _REACH)


@functools.partial(jax.vmap, in_axes=(0, 0, Evidence(0, 0, 0, None), 0, 0))  # type: ignore
def density_step(
    density: Densities, seen: Blurred, evidence: Evidence, stiffness: Densities, taken: Array
) -> Densities:
    """For each source. `taken` is the inverse information of a shift, as far as the sensors' mean makes it."""
    ones, gradient, springs = (
        jnp.ones_like(density.means),
        jnp.concatenate(evidence.objective),
        jnp.concatenate(stiffness),
    )
    # The inverse square of a large change in each parameter, and about its information if the labels were known.
    unit = jnp.concatenate([ones, 1 / seen.spreads, ones / 2])
    labelled = unit * (jnp.tile(density.weights, 3) + jnp.finfo(ones.dtype).tiny ** 0.25)
    evidence, fixed = jax.lax.stop_gradient((evidence, gradient))
    # A shift is taken out of the gradient and of the step alike, so that the step still ascends.
    shift, rule = jnp.concatenate([0 * ones, ones, 0 * ones]), _likelihood(density, 0 * fixed, seen, seen.masses)
    lowered = rule.scores @ (seen.masses * (shift @ rule.scores)) + shift * springs
    lowered *= jnp.minimum(taken, 1 / (shift @ lowered))
    own, whole = (
        Densities(*(jnp.concatenate(slope) - lowered * (shift @ fixed)).reshape(3, -1)) for slope in evidence[:2]
    )
    method = _scoring if evidence.bins is None else _search
    step = method(density, seen, evidence._replace(likelihood=own, objective=whole), springs, (unit, labelled))
    step -= shift * (lowered @ step)
    # The fixed point's derivative needs only some step that vanishes with the gradient, not that of the search.
    return Densities(*(step + (gradient - fixed) / (labelled + springs)).reshape(3, -1))
