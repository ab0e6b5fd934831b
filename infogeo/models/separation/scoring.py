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
from infogeo.models.separation.reshaping import Evidence, density_step
from infogeo.models.separation.subspace import Subspace
from infogeo.numerics.linalg import invert, solve

_FLAT = 3e-3  # the least information credited to a change of the mixing, against an ordinary one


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


def _traded(point: Point, slope: Point, stiffness: Stiffness, subspace: Subspace, precision: Array) -> Point:
    """A step that trades isotropic noise against the sources' widths. With more sources than sensors the two are
    nearly or wholly interchangeable, so the separate blocks would crawl along this ridge."""
    mixing, noise = subspace.mixing, subspace.noise
    seen = precision @ mixing
    overlaps = (mixing.T @ seen) ** 2
    ridge = jnp.finfo(noise.dtype).eps ** 0.5 * jnp.diag(jnp.diagonal(overlaps))
    widths = solve(overlaps + ridge, jnp.sum(seen * (noise @ seen), 0))
    rest, rates = precision @ (noise - mixing * widths @ mixing.T), -widths[:, None] / point.densities.variances
    held = jnp.sum(2 * stiffness.densities.log_variances * rates**2) + jnp.sum(stiffness.noise)
    size = (slope.noise[0] + jnp.sum(rates * slope.densities.log_variances)) / (
        jnp.sum(rest * rest.T) / 2 + held + 1e-9
    )
    size /= jnp.maximum(1, 2 * jnp.abs(size) * jnp.maximum(1, jnp.abs(rates).max()))
    still = jax.tree.map(jnp.zeros_like, point)
    return still._replace(
        noise=jnp.log1p(size)[None], densities=still.densities._replace(log_variances=jnp.log1p(size * rates))
    )


def natural_step(
    point: Point,
    slope: Point,
    evidence: Evidence,
    stiffness: Stiffness,
    structure: Structure,
    subspace: Subspace,
    seen: Blurred,
) -> Point:
    """The step from a point with standard sources, given the prior's curvature per row, and the sources as the
    e-step sees them."""
    blur = seen.blur
    mixing, root, noise = subspace.mixing, subspace.unsphering, structure.noise
    # The Gaussian sources that a shift of x would be as easy to see with.
    variances = jnp.clip(
        1 / jax.vmap(Blurred.location_information)(seen) - blur, jnp.finfo(blur.dtype).eps ** 0.5, 1
    )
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
    densities = density_step(point.densities, seen, evidence, stiffness.densities, taken)

    inside, outside = subspace.split(jnp.eye(structure.sensors, dtype=blur.dtype))
    whitened = subspace.join(subspace.sphering.T @ precision @ subspace.sphering @ inside, outside)
    damping = jnp.diag(jnp.abs(slope.noise) / 2 + jnp.finfo(blur.dtype).eps ** 0.9)
    noise_step = solve(noise.information(point.noise, whitened) + stiffness.noise + damping, slope.noise)
    step = Point.of(moves[:, :-1], moves[:, -1], _capped(noise_step, 2), densities)
    if structure.sensors < structure.sources and noise.size == 1:
        return jax.tree.map(jnp.add, step, _traded(point, slope, stiffness, subspace, precision))
    return step
