"""The two e-steps. Each is a few tables, made once per pass, that score rows in the coordinates of a `Subspace`."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from infogeo.models.separation.point import Densities, Structure
from infogeo.models.separation.subspace import Subspace
from infogeo.numerics.linalg import invert


class Belief(NamedTuple):
    """The posterior of each source, with the rows on the last axis."""

    means: Array
    variances: Array
    label_probabilities: Array
    """Shape (sources, most components, rows)."""


def _moments(shares: Array, means: Array, variances: Array) -> tuple[Array, Array]:
    """Of mixtures whose components lie along the first axis."""
    mean = jnp.sum(shares * means, 0)
    return mean, jnp.sum(shares * (jnp.maximum(variances, 0) + (means - mean) ** 2), 0)


@jax.custom_jvp
def _log_sum(joint: Array) -> Array:
    top = joint.max(0)
    return top + jnp.log(jnp.exp(joint - top).sum(0))


@_log_sum.defjvp
def _log_sum_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    # One exponential per entry serves the value and the slope.
    top = jax.lax.stop_gradient(primals[0].max(0))
    masses = jnp.exp(primals[0] - top)
    total = masses.sum(0)
    return top + jnp.log(total), jnp.sum(masses * tangents[0], 0) / total


def joint_labels(components: tuple[int, ...]) -> int:
    return math.prod(components)


def _every_label(structure: Structure) -> np.ndarray:
    """Shape (joint labels, sources)."""
    return np.indices(structure.components).reshape(structure.sources, -1).T


class Exact(NamedTuple):
    """Given every source's label, y is Gaussian. Arrays have a first axis over those joint labels."""

    coefficients: Array
    """Of the joint log-density in (1, y, y yᵀ)."""
    gains: Array
    """Bᵀ C⁻¹, for the mixing B and the covariance C."""
    sharpness: Array
    """The diagonal of Bᵀ C⁻¹ B."""
    centres: Array
    chosen: Densities

    @classmethod
    def of(cls, subspace: Subspace, densities: Densities, structure: Structure) -> "Exact":
        mixing, places = subspace.mixing, (np.arange(structure.sources), _every_label(structure))
        chosen = Densities(*(table[places] for table in densities))
        covariances = jnp.einsum("zj,abj->zab", chosen.variances, mixing[:, None] * mixing) + subspace.noise
        precisions, log_dets = jax.vmap(invert)(covariances)
        centres = chosen.means @ mixing.T
        linear = jnp.sum(precisions * centres[:, None], -1)
        constant = chosen.log_weights.sum(1) - (log_dets + jnp.sum(linear * centres, 1)) / 2
        rows, columns = np.tril_indices(len(mixing))
        square = precisions[:, rows, columns] * np.where(rows == columns, -0.5, -1).astype(mixing.dtype)
        gains = jnp.einsum("aj,zab->zjb", mixing, precisions)
        coefficients = jnp.concatenate([constant[:, None], linear, square], 1)
        return cls(coefficients, gains, jnp.sum(gains * mixing.T, -1), centres, chosen)

    def _joint(self, y: Array) -> Array:
        squares = [y[index] * y[: index + 1] for index in range(len(y))]
        return self.coefficients @ jnp.concatenate([jnp.ones_like(y[:1]), y, *squares])

    def log_density(self, y: Array) -> Array:
        return _log_sum(self._joint(y))

    def belief(self, y: Array, structure: Structure) -> Belief:
        shares, variances = jax.nn.softmax(self._joint(y), 0), self.chosen.variances[..., None]
        pulls = self.gains @ y - self.gains @ self.centres[..., None]
        means = self.chosen.means[..., None] + variances * pulls
        members = _every_label(structure)[..., None] == np.arange(max(structure.components))
        return Belief(
            *_moments(shares[:, None], means, variances * (1 - variances * self.sharpness[..., None])),
            jnp.tensordot(members.astype(y.dtype), shares, (0, 0)),
        )

    def blur(self, tightest: Array) -> Array:
        """The variance of the noise through which each source is seen, if the others' labels are known."""
        blurs = jnp.maximum(1 / self.sharpness - self.chosen.variances, 0)
        return jnp.maximum(1 / (jnp.exp(self.chosen.log_weights.sum(1)) @ (1 / (tightest + blurs))) - tightest, 0)


class Factorised(NamedTuple):
    """Each source is seen through its best linear estimate z, in which the other sources count as Gaussian noise.

    The density is the Gaussian one, times p(z)/N(z; 0, 1) for each source. That is exact without noise, with
    orthogonal columns, and with one non-Gaussian source. Unlike a mean-field bound it keeps the correlations
    of the posterior, so it does not pull the columns towards right angles.
    """

    directions: Array
    """z = directions · y = share · s + noise, with variance 1."""
    share: Array
    leak: Array
    """The variance of that noise."""
    own: Densities
    """Of the sources. This and the rest have shape (most components, sources, 1)."""
    centres: Array
    precisions: Array
    constants: Array

    @classmethod
    def of(cls, subspace: Subspace, densities: Densities, structure: Structure) -> "Factorised":
        share = jnp.linalg.norm(subspace.mixing, axis=0)[:, None]
        directions = subspace.mixing.T / share
        # Equal to 1 − share², which cancels when the noise is low.
        others = directions @ subspace.mixing * (1 - jnp.eye(structure.sources, dtype=share.dtype))
        leak = jnp.sum(jnp.concatenate([others, directions @ subspace.sphering], 1) ** 2, 1, keepdims=True)
        own = Densities(*(table.T[..., None] for table in densities))
        variances = share**2 * own.variances + leak
        constants = own.log_weights - jnp.log(variances) / 2
        return cls(directions, share, leak, own, share * own.means, 1 / variances, constants)

    def _joint(self, z: Array) -> Array:
        return self.constants - self.precisions / 2 * (z - self.centres) ** 2

    def log_density(self, y: Array) -> Array:
        z = self.directions @ y
        return jnp.sum(_log_sum(self._joint(z)) + z**2 / 2, 0) - jnp.sum(y**2, 0) / 2

    def belief(self, y: Array, structure: Structure) -> Belief:
        z = self.directions @ y
        shares, gains = jax.nn.softmax(self._joint(z), 0), self.own.variances * self.precisions
        means = self.own.means + gains * self.share * (z - self.centres)
        return Belief(*_moments(shares, means, gains * self.leak), shares.swapaxes(0, 1))

    def blur(self, tightest: Array) -> Array:
        """The variance of the noise through which each source is seen."""
        return (self.leak / self.share**2)[:, 0]


Tables = Exact | Factorised
METHODS: dict[str, type[Tables]] = {"exact": Exact, "factorised": Factorised}
