"""The forms that the sensors' noise can take, each with unconstrained parameters in one vector."""

import math
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array


def apply(operator: Array, x: Array) -> Array:
    """A matrix, or a diagonal one held as a vector, times the matrix `x`."""
    return operator[:, None] * x if operator.ndim == 1 else operator @ x


class Diagonal:
    """A variance for each sensor. The parameters are their logarithms."""

    key: ClassVar[str] = "noise_variance"

    def __init__(self, sensors: int):
        self.sensors = sensors

    @property
    def shape(self) -> tuple[int, ...]:
        """Of the named parameter."""
        return (self.sensors,)

    @property
    def size(self) -> int:
        return int(np.prod(self.shape))

    def log_variances(self, noise: Array) -> Array:
        """Of each sensor's noise, given that of the sensors before it. They sum to log det R."""
        return jnp.broadcast_to(noise, (self.sensors,))

    def whitening(self, noise: Array) -> Array:
        """W with W R Wᵀ = I, for `apply`."""
        return jnp.exp(-self.log_variances(noise) / 2)

    def colouring(self, noise: Array) -> Array:
        """W⁻¹."""
        return 1 / self.whitening(noise)

    def covariance(self, noise: Array) -> Array:
        return jnp.diag(jnp.exp(self.log_variances(noise)))

    def from_covariance(self, covariance: Array) -> Array:
        return jnp.log(jnp.diagonal(covariance))

    def named(self, covariance: Array) -> Array:
        return jnp.diagonal(covariance)

    def from_named(self, named: Array) -> Array:
        """The covariance."""
        return named * jnp.eye(self.sensors, dtype=named.dtype)

    def information(self, noise: Array, precision: Array) -> Array:
        """The Fisher metric of the parameters, for Gaussian rows whose whitened form has this precision."""
        return precision**2 / 2

    def log_volume(self, log_det: Array) -> Array:
        """½ log det of the Fisher metric in the named parameter, given log det R."""
        return -log_det - self.sensors * math.log(2) / 2


class Isotropic(Diagonal):
    """One variance for all sensors."""

    @property
    def shape(self) -> tuple[int, ...]:
        return ()

    def from_covariance(self, covariance: Array) -> Array:
        return jnp.log(self.named(covariance))[None]

    def named(self, covariance: Array) -> Array:
        return jnp.diagonal(covariance).mean()

    def information(self, noise: Array, precision: Array) -> Array:
        return super().information(noise, precision).sum(keepdims=True)

    def log_volume(self, log_det: Array) -> Array:
        return math.log(self.sensors / 2) / 2 - log_det / self.sensors


class Full(Diagonal):
    """R = L D Lᵀ with a unit lower triangular L. The parameters are log D, then L⁻¹ below its diagonal."""

    key: ClassVar[str] = "noise_covariance"

    @property
    def shape(self) -> tuple[int, ...]:
        return self.sensors, self.sensors

    @property
    def size(self) -> int:
        return self.sensors * (self.sensors + 1) // 2

    def log_variances(self, noise: Array) -> Array:
        return noise[: self.sensors]

    def whitening(self, noise: Array) -> Array:
        unit = jnp.eye(self.sensors, dtype=noise.dtype).at[np.tril_indices(self.sensors, -1)]
        return super().whitening(noise)[:, None] * unit.set(noise[self.sensors :])

    def colouring(self, noise: Array) -> Array:
        return _triangular_inverse(self.whitening(noise))

    def covariance(self, noise: Array) -> Array:
        root = self.colouring(noise)
        return root @ root.T

    def from_covariance(self, covariance: Array) -> Array:
        root = jnp.linalg.cholesky(covariance)
        deviations = jnp.diagonal(root)
        below = _triangular_inverse(root / deviations)[np.tril_indices(self.sensors, -1)]
        return jnp.concatenate([2 * jnp.log(deviations), below])

    def named(self, covariance: Array) -> Array:
        return covariance

    def from_named(self, named: Array) -> Array:
        return named

    def information(self, noise: Array, precision: Array) -> Array:
        half = jnp.einsum("ijp,jk->pik", jax.jacfwd(self.whitening)(noise), self.colouring(noise))
        changes = precision @ (half + half.mT)
        return jnp.einsum("pij,qji->pq", changes, changes) / 2

    def log_volume(self, log_det: Array) -> Array:
        return -((self.sensors + 1) * log_det + self.sensors * math.log(2)) / 2


def _triangular_inverse(lower: Array) -> Array:
    return jax.scipy.linalg.solve_triangular(lower, jnp.eye(len(lower), dtype=lower.dtype), lower=True)


Noise = Diagonal
FORMS: dict[str, type[Noise]] = {"isotropic": Isotropic, "diagonal": Diagonal, "full": Full}
