"""The two e-steps. Each is a few tables, made once per pass, that score rows in the coordinates of a `Subspace`."""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from infogeo.models.separation.point import Densities, Structure
from infogeo.models.separation.subspace import Subspace
from infogeo.numerics.linalg import invert
from infogeo.numerics.logarithm import log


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
    return top + log(jnp.exp(joint - top).sum(0))


@_log_sum.defjvp
def _log_sum_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    # One exponential per entry serves the value and the slope.
    top = jax.lax.stop_gradient(primals[0].max(0))
    masses = jnp.exp(primals[0] - top)
    total = masses.sum(0)
    return top + log(total), jnp.sum(masses * tangents[0], 0) / total


class Sums(NamedTuple):
    """Of a block's weighted log-densities."""

    value: Array
    tables: Any
    """The gradient in the tables."""
    y: Array
    """The gradient in each row."""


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

    def sums(self, y: Array, weights: Array) -> Sums:
        value, slopes = jax.value_and_grad(lambda tables, y: tables.log_density(y) @ weights, (0, 1))(self, y)
        return Sums(value, *slopes)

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


class _Tilt(NamedTuple):
    """A Gaussian posterior N(m, variance) of a standard normal source, when its own density replaces that prior.

    Each component then has the log-mass constant + linear · m + square · m², whose sum is the ratio of evidences.
    """

    constant: Array
    linear: Array
    square: Array

    @classmethod
    def of(cls, own: Densities, variance: Array) -> "_Tilt":
        spread = variance + (1 - variance) * own.variances
        constant = own.log_weights - (jnp.log(spread) + (1 - variance) * own.means**2 / spread) / 2
        return cls(constant, own.means / spread, (own.variances - 1) / (2 * spread))

    def joint(self, mean: Array) -> Array:
        return self.constant + mean * (self.linear + mean * self.square)


def _tilted(own: Densities, mean: Array, variance: Array) -> Belief:
    shares = jax.nn.softmax(_Tilt.of(own, variance).joint(mean), 0)
    spread = variance + (1 - variance) * own.variances
    means = (own.variances * mean + variance * own.means) / spread
    return Belief(*_moments(shares, means, own.variances * variance / spread), jnp.moveaxis(shares, 0, -2))


class Factorised(NamedTuple):
    """Each source is seen through its best linear estimate, in which the other sources count as Gaussian noise.

    The density is the Gaussian one times a ratio of evidences for each source. Each ratio is divided by its
    Gaussian mean given the estimates of the sources before, which makes the product integrate to 1, so that no two
    sources can take credit for the same signal. It is exact without noise and with orthogonal columns. Unlike a
    mean-field bound it keeps the posterior's correlations, so it does not pull the columns towards right angles.
    """

    estimates: Array
    """From y to each source's linear estimate, and then to the part of it that those before it predict."""
    tilts: _Tilt
    """For both halves."""
    errors: Array
    """The variance of each linear estimate's error."""
    own: Densities
    """Shape (most components, sources, 1)."""

    @classmethod
    def of(cls, subspace: Subspace, densities: Densities, structure: Structure) -> "Factorised":
        mixing, errors = subspace.mixing, subspace.errors[:, None]
        axes, triangle = jnp.linalg.qr(mixing)
        estimates = jnp.concatenate([mixing, axes @ jnp.triu(triangle, 1)], 1).T
        own = Densities(*(table.T[..., None] for table in densities))
        twice = Densities(*(jnp.concatenate([table, table], 1) for table in own))
        tilts = _Tilt.of(twice, jnp.concatenate([errors, errors + jnp.diagonal(triangle)[:, None] ** 2]))
        return cls(estimates, tilts, errors, own)

    def log_density(self, y: Array) -> Array:
        signs = jnp.repeat(jnp.array([1, -1], y.dtype), len(y))
        return signs @ _log_sum(self.tilts.joint(self.estimates @ y)) - jnp.sum(y**2, 0) / 2

    def sums(self, y: Array, weights: Array) -> Sums:
        sources, means = len(y), self.estimates @ y
        signs = np.repeat([1, -1], sources).astype(y.dtype)[:, None]
        joint = list(self.tilts.joint(means))
        top = functools.reduce(jnp.maximum, joint)
        masses = jax.lax.optimization_barrier([jnp.exp(one - top) for one in joint])
        total = functools.reduce(jnp.add, masses)
        # A logarithm costs several exponentials, so one serves a group of sources.
        ratios = total[:sources] / total[sources:]
        groups = (functools.reduce(jnp.multiply, ratios[first : first + 16]) for first in range(0, sources, 16))
        value = (jnp.sum(signs * top, 0) + sum(map(log, groups)) - jnp.sum(y**2, 0) / 2) @ weights
        shares = jnp.stack(masses) * (signs * weights / total)
        pulls = sum(shares * (self.tilts.linear + 2 * self.tilts.square * means))
        moments = jnp.stack([shares, shares * means, shares * means**2]).sum(-1, keepdims=True)
        slope = jax.tree.map(jnp.zeros_like, self)._replace(estimates=pulls @ y.T, tilts=_Tilt(*moments))
        return Sums(value, slope, self.estimates.T @ pulls - y * weights)

    def belief(self, y: Array, structure: Structure) -> Belief:
        return _tilted(self.own, self.estimates[: len(y)] @ y, self.errors)


Tables = Exact | Factorised
METHODS: dict[str, type[Tables]] = {"exact": Exact, "factorised": Factorised}
