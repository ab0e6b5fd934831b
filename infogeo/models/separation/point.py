"""The parameters of a separation, and the changes of them that leave the distribution of the data as it is."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from infogeo.families.frame import Frame
from infogeo.models.separation.noise import FORMS, Noise

ABSENT = -1e4  # the log-weight of a component that only pads a source: its weight is 0, and no slope is NaN


class Structure(NamedTuple):
    """What is known of a separation before it is fitted."""

    sensors: int
    components: tuple[int, ...]
    """Of each source."""
    noise_name: str

    @property
    def sources(self) -> int:
        return len(self.components)

    @property
    def noise(self) -> Noise:
        return FORMS[self.noise_name](self.sensors)

    @property
    def present(self) -> np.ndarray:
        """Which entries of a table of shape (sources, most components) are components."""
        return np.arange(max(self.components)) < np.array(self.components)[:, None]


class Densities(NamedTuple):
    """Each source's mixture of Gaussians, in tables of shape (sources, most components)."""

    log_weights: Array
    means: Array
    log_variances: Array

    @property
    def weights(self) -> Array:
        return jnp.exp(self.log_weights)

    @property
    def variances(self) -> Array:
        return jnp.exp(self.log_variances)

    def moments(self) -> tuple[Array, Array]:
        """Each source's mean and variance."""
        mean = jnp.sum(self.weights * self.means, -1)
        return mean, jnp.sum(self.weights * (self.variances + (self.means - mean[..., None]) ** 2), -1)

    def moved(self, scale: Array, shift: Array) -> "Densities":
        """The densities of scale · s + shift."""
        scale, shift = scale[..., None], shift[..., None]
        return Densities(self.log_weights, scale * self.means + shift, self.log_variances + jnp.log(scale**2))


class Point(NamedTuple):
    """x = mixing · s + mean + noise.

    The sources are held with mean 0 and variance 1, and shown as exp(log_scale) · (s + location), with the mixing
    and the mean to match. Those two fields do not touch the likelihood: only a user's prior has a say in them.
    """

    mixing: Array
    mean: Array
    noise: Array
    densities: Densities
    log_scale: Array
    location: Array

    @classmethod
    def of(cls, mixing: Array, mean: Array, noise: Array, densities: Densities) -> "Point":
        zero = jnp.zeros_like(mixing[0])
        return cls(mixing, mean, noise, densities, zero, zero)

    def rescaled(self, scale: Array, shift: Array) -> "Point":
        """The same distribution of x, with the sources scale · s + shift, and shown as they are held."""
        mixing = self.mixing / scale
        return Point.of(mixing, self.mean - mixing @ shift, self.noise, self.densities.moved(scale, shift))

    def held(self, structure: Structure) -> "Point":
        """The same point after a step, with weights that sum to 1 and standard sources again."""
        present = structure.present
        log_weights = jax.nn.log_softmax(jnp.where(present, self.densities.log_weights, ABSENT))
        densities = self.densities._replace(log_weights=log_weights)
        mean, variance = densities.moments()
        deviation = jnp.sqrt(variance)
        point = self._replace(densities=densities).rescaled(1 / deviation, -mean / deviation)
        return point._replace(
            densities=padded(point.densities, present),
            log_scale=self.log_scale + jnp.log(deviation),
            location=(self.location + mean) / deviation,
        )

    def shown(self) -> "Point":
        scale = jnp.exp(self.log_scale)
        return self.rescaled(scale, scale * self.location)

    def standard(self) -> "Point":
        """The point with its sources shown as they are held."""
        return Point.of(*self[:4])

    def flipped(self, which: Array) -> "Point":
        signs = jnp.where(which, -1, 1).astype(self.mixing.dtype)
        return self.rescaled(signs, 0 * signs)

    def reordered(self, order: Array) -> "Point":
        densities = Densities(*(table[order] for table in self.densities))
        return Point.of(self.mixing[:, order], self.mean, self.noise, densities)

    def with_components_in(self, order: Array) -> "Point":
        return self._replace(
            densities=Densities(*(jnp.take_along_axis(table, order, -1) for table in self.densities))
        )


def padded(densities: Densities, present: np.ndarray) -> Densities:
    """The densities with a standard normal of weight 0 wherever there is no component."""
    return Densities(
        *(jnp.where(present, table, filler) for table, filler in zip(densities, (ABSENT, 0, 0), strict=True))
    )


def places_by(keys: Array, structure: Structure) -> Array:
    """The order that sorts sources by their keys, among those with the same number of components."""
    counts = np.array(structure.components)
    return jnp.lexsort((keys, counts))[np.argsort(np.argsort(counts, kind="stable"))]


def conventional(point: Point, structure: Structure, units: Array) -> tuple[Point, Array]:
    """The point with the largest entry of each column of the mixing positive and components in order of their
    means, and the order of the sources by falling power. `units` are the sensors'."""
    point = point.held(structure)
    mixing = units[:, None] / units.max() * point.mixing
    point = point.flipped(jnp.take_along_axis(mixing, jnp.argmax(jnp.abs(mixing), 0)[None], 0)[0] < 0)
    point = point.with_components_in(jnp.argsort(jnp.where(structure.present, point.densities.means, jnp.inf)))
    return point, places_by(-jnp.sum(mixing**2, 0), structure)


def to_named(point: Point, structure: Structure, frame: Frame) -> dict[str, Array]:
    """The parameters of a point within `frame`, in the units of the data."""
    (shift, scale), densities = frame, padded(point.densities, structure.present)
    covariance = scale[:, None] * structure.noise.covariance(point.noise) * scale
    return {
        "mixing": scale[:, None] * point.mixing,
        "mean": shift + scale * point.mean,
        structure.noise.key: structure.noise.named(covariance),
        "weights": densities.weights,
        "source_means": densities.means,
        "source_variances": densities.variances,
    }


def from_named(named: dict[str, Array], structure: Structure, frame: Frame) -> Point:
    """The inverse of `to_named`. It is not finite if a weight or a variance is out of range."""
    (shift, scale), present = frame, structure.present
    noise = structure.noise.from_covariance(
        structure.noise.from_named(named[structure.noise.key]) / scale[:, None] / scale
    )
    weights, variances = (jnp.log(jnp.where(present, named[name], 1)) for name in ("weights", "source_variances"))
    densities = padded(Densities(weights, named["source_means"], variances), present)
    return Point.of(named["mixing"] / scale[:, None], (named["mean"] - shift) / scale, noise, densities)
