"""What the second moments of a sample say: the units to work in, the level of the noise, and the rank."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from infogeo.families.frame import Frame
from infogeo.models.model import Model, Step
from infogeo.models.rows import Block, Rows, weighted_spread
from infogeo.models.separation.point import Structure
from infogeo.numerics.status import Status

_FACTOR_STEPS = 12


class Spectrum(NamedTuple):
    """Of the rows within `frame`, where the fit works."""

    frame: Frame
    noise: Array
    """A first guess at each sensor's noise variance."""
    floor: Array
    """The least noise variance that rounding lets a fit resolve."""
    axes: Array
    """The principal axes of the rows in units of that noise, as columns."""
    powers: Array
    """The variance along each."""
    rows: Array
    """How many distinct rows the sample has."""
    regular: Array
    """1, or NaN if the rank rules out a fit."""


def _root(block: Block) -> tuple[Array, Array, Array]:
    """The sensors' means and deviations, and a square root of their correlations. A dead sensor's are 0."""
    x, counted = block.x, block.weights > 0
    mean, deviation = weighted_spread(x, block.weights)
    lowest = jnp.where(counted, x, jnp.inf).min(1)
    alive = jnp.where(counted, x, -jnp.inf).max(1) > lowest
    mean = jnp.where(alive, mean, lowest)
    shares = jnp.sqrt(block.weights / block.weights.sum())
    standard = jnp.where(counted, x - mean[:, None], 0) / deviation[:, None]
    # The first mean is only as exact as the offset allows.
    standard = (standard - (standard @ shares**2)[:, None]) * shares
    root = jnp.linalg.qr(jnp.pad(standard.T, ((0, max(0, len(x) - len(shares))), (0, 0))), mode="r").T
    return mean, jnp.where(alive, deviation, 0), root


def _redundancy(mean: Array, deviation: Array, root: Array) -> tuple[Array, Array]:
    """The rank to within the rounding of the data, and which sensors are dead or follow from others."""
    vectors, values, _ = jnp.linalg.svd(root)
    offset = jnp.max(jnp.where(deviation > 0, jnp.abs(mean) / deviation, 0))
    null = values <= jnp.finfo(root.dtype).eps * (16 * values[0] + offset)
    return len(values) - null.sum(), jnp.linalg.norm(vectors * null, axis=1) > 1e-3


def _spectrum(block: Block, structure: Structure) -> Spectrum:
    sensors, sources = structure.sensors, structure.sources
    mean, deviation, root = _root(block)
    rank, size = _redundancy(mean, deviation, root)[0], min(sensors, sources)
    # Below full rank there is no noise, so the sources must account for all of it.
    regular = (rank == sensors) | (rank == sources)
    widest, isotropic = deviation.max(), structure.noise_name == "isotropic"
    scale = jnp.where(widest > 0, jnp.where(isotropic | (deviation == 0), widest, deviation), 1)
    root *= (deviation / scale)[:, None]

    def principal(noise: Array) -> tuple[Array, Array]:
        axes, values, _ = jnp.linalg.svd(root / jnp.sqrt(noise)[:, None])
        return axes[:, :size], values**2

    ones, eps = jnp.ones_like(scale), jnp.finfo(scale.dtype).eps
    powers = principal(ones)[1]
    floor = eps**0.75 * jnp.maximum(powers[0 if sensors > sources else -1], eps**2)
    level = powers[size:].mean() if sensors > sources else powers[-1] / 10
    noise = jnp.maximum(level, floor) * ones

    def factor_step(_: Array, noise: Array) -> Array:
        axes, powers = principal(noise)
        left = jnp.sum(root**2, 1) - noise * (axes**2 @ jnp.maximum(powers[:size] - 1, 0))
        return jnp.maximum(left, jnp.maximum(noise / 2, floor))

    if sensors > sources and not isotropic:
        # Factor analysis, from what each sensor does not share with the others.
        vectors, values, _ = jnp.linalg.svd(root)
        unshared = 1 / (vectors**2 @ (1 / (values**2 + floor)))
        noise = jax.lax.fori_loop(0, _FACTOR_STEPS, factor_step, unshared * (1 - sources / sensors / 2) + floor)
    axes, powers = principal(noise)
    rows = jnp.sum(block.weights > 0, dtype=scale.dtype)
    return Spectrum(
        Frame(mean, scale), noise, floor, axes, powers[:size], rows, jnp.where(regular, ones[0], jnp.nan)
    )


class SecondMoments(Model):
    """A separation's pilot. Its fit is a `Spectrum`."""

    structure: Structure = eqx.field(static=True)

    @property
    def rough_steps(self) -> int:
        return 0

    def pilot_fit(self, sample: Rows, key: Array) -> Step:
        spectrum = _spectrum(jax.lax.stop_gradient(sample.flat()), self.structure)
        return Step(spectrum, jnp.where(spectrum.regular == 1, Status.CONVERGED, Status.UNBOUNDED))


def explain_rank(structure: Structure, sample: Block, names: list[str]) -> str | None:
    """Why the rank of these concrete rows leaves no maximum, with the sensors at fault."""
    sensors, sources = structure.sensors, structure.sources
    with jax.enable_x64(sample.x.dtype == np.float64):
        mean, deviation, root = _root(sample)
        deviation, (rank, involved) = jax.device_get((deviation, _redundancy(mean, deviation, root)))
    rows = np.count_nonzero(sample.weights)
    if rank == sensors:
        return None
    if rows <= sensors:
        held = "one distinct row (1 sample)" if rows == 1 else f"{rows} distinct rows"
        return f"The data have {held}, too few to separate sources in {sensors} channels."
    causes = [f"{names[sensor]} is constant" for sensor in np.flatnonzero(deviation == 0)]
    if related := [names[sensor] for sensor in np.flatnonzero(involved & (deviation > 0))]:
        causes.append(f"these channels are linearly dependent: {', '.join(related)}")
    if rank < sources:
        remedy = f"Ask for at most {rank} sources instead of {sources}, or drop the redundant channels."
    elif rank == sources:
        remedy = 'There is no noise, so the likelihood is unbounded. Use prior="auto".'
    else:
        remedy = f"Drop the redundant channels, which have no noise of their own, or ask for {rank} sources."
    return f"The data have rank {rank} in {sensors} channels: {'; '.join(causes)}. {remedy}"
