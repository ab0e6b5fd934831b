"""The natural-gradient step on the observed likelihood.

EM measures a step by the metric of (x, s, labels), which is 1/noise times too stiff, so it crawls when the noise
is low. This step uses the metric of x alone, in blocks: mixing and mean, each source's density, and the noise.
Without noise, the mixing's block is the Hessian of noiseless ICA; for Gaussian sources, that of factor analysis.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from infogeo.models.separation.blurred import Blurred
from infogeo.models.separation.noise import apply
from infogeo.models.separation.point import Densities, Point, Structure
from infogeo.models.separation.subspace import Subspace
from infogeo.numerics.linalg import invert, solve

_FLAT = 3e-3  # the least information credited to a change of the mixing, against an ordinary one
_DAMPING = 1.0


class Stiffness(NamedTuple):
    """About how curved a prior's penalty is."""

    mixing: Array
    """As a number of rows whose sources are known."""
    densities: Densities
    noise: Array


def _power(matrix: Array, exponent: float) -> Array:
    values, vectors = jnp.linalg.eigh(matrix)
    return vectors * jnp.maximum(values, jnp.finfo(matrix.dtype).eps * values[-1]) ** exponent @ vectors.T


def _capped(step: Array, most: float) -> Array:
    return step / jnp.maximum(1, jnp.abs(step).max() / most)


def _mixing_step(mixing: Array, slope: Array, precision: Array, cross: Array, power: Array) -> Array:
    """Solve the metric tr(Δᵀ·precision·Δ·power) + tr((crossᵀΔ)²), leaving the columns' lengths to the densities.

    Once whitened on both sides, it couples only the entries (i, j) and (j, i) in the singular vectors of `cross`.
    """
    left, right = _power(precision, -0.5), _power(power, -0.5)
    u, values, vt = jnp.linalg.svd(left @ cross @ right, full_matrices=False)
    coupling = jnp.minimum(values[:, None] * values, 1 - _FLAT)
    white = left @ slope @ right
    pairs = u.T @ white @ vt.T
    step = left @ (white + u @ (coupling * (coupling * pairs - pairs.T) / (1 - coupling**2)) @ vt) @ right
    overlaps = mixing.T @ cross
    stretching = (mixing.T @ precision @ mixing) * power + overlaps * overlaps.T
    stretching += _FLAT * jnp.diag(jnp.diagonal(stretching))
    return step - mixing * solve(stretching, jnp.sum(mixing * slope, 0))


@jax.vmap
def _density_step(
    density: Densities, slope: Densities, information: Array, stiffness: Densities, blur: Array, taken: Array
) -> Densities:
    """`taken` is the inverse information of a shift, as far as the step of the sensors' mean makes it already."""
    weights, limits = density.weights, jnp.finfo(blur.dtype)
    unit = jnp.concatenate([jnp.ones_like(weights), 1 / (density.variances + blur), jnp.ones_like(weights) / 2])
    labelled = unit * (jnp.tile(weights, 3) + limits.tiny**0.25)
    gradient = jnp.concatenate(slope)
    # Overlapping components leave nearly flat directions. Damping that fades with the gradient bounds the step.
    damping = _DAMPING * jnp.sqrt(gradient @ (gradient / labelled)) + limits.eps**0.6
    metric = information + jnp.diag(jnp.concatenate(stiffness) + damping * labelled)
    shift = jnp.concatenate([0 * weights, jnp.ones_like(weights), 0 * weights])
    step = solve(metric, gradient) - shift * (shift @ gradient) * jnp.minimum(taken, 1 / (shift @ metric @ shift))
    return Densities(*(_capped(step * jnp.sqrt(unit), 1.5) / jnp.sqrt(unit)).reshape(3, -1))


def natural_step(
    point: Point, slope: Point, stiffness: Stiffness, structure: Structure, seen: tuple[Subspace, Array, Blurred]
) -> Point:
    """The step from a point with standard sources, given the objective's gradient and the prior's curvature,
    both per row, and the noise through which the e-step sees each source."""
    subspace, blur, sources = seen
    mixing, root, noise = subspace.mixing, subspace.unsphering, structure.noise
    # The Gaussian sources that a shift of x would be as easy to see with.
    variances = jnp.clip(1 / sources.location - blur, jnp.finfo(blur.dtype).eps ** 0.5, 1)
    precision = invert(mixing * variances @ mixing.T + subspace.noise).matrix
    cross = precision @ mixing * variances
    power = jnp.diag(1 - variances) + (mixing * variances).T @ cross
    added = _FLAT + stiffness.mixing
    power = (power + added * jnp.eye(len(power), dtype=power.dtype)) / (1 + stiffness.mixing)
    stiffened = precision + stiffness.mixing * root.T @ root

    colouring = noise.colouring(point.noise)
    inside, outside = subspace.split(apply(colouring.T, jnp.column_stack([slope.mixing, slope.mean])))
    inside = root.T @ inside
    turn = _capped(_mixing_step(mixing, inside[:, :-1], stiffened, cross, power), 0.5)
    inside = root @ jnp.column_stack([turn, solve(stiffened, inside[:, -1])])
    outside = jnp.column_stack([outside[:, :-1] @ invert(power).matrix, outside[:, -1]]) / (1 + stiffness.mixing)
    moves = apply(colouring, subspace.join(inside, outside))

    taken = 1 / jnp.sum(mixing * (stiffened @ mixing), 0)
    taken = jnp.where(stiffness.mixing > 0, taken, jnp.inf)
    densities = _density_step(
        point.densities, slope.densities, sources.information, stiffness.densities, blur, taken
    )

    inside, outside = subspace.split(jnp.eye(structure.sensors, dtype=blur.dtype))
    whitened = subspace.join(subspace.sphering.T @ precision @ subspace.sphering @ inside, outside)
    damping = jnp.diag(jnp.abs(slope.noise) / 2 + jnp.finfo(blur.dtype).eps ** 0.9)
    noise_step = solve(noise.information(point.noise, whitened) + stiffness.noise + damping, slope.noise)
    return Point.of(moves[:, :-1], moves[:, -1], _capped(noise_step, 2), densities)
