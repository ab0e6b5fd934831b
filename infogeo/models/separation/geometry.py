"""The complete data (x, sources, labels) of a separation as a manifold, on which its priors are built."""

import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from infogeo.families import naming
from infogeo.families.frame import Frame
from infogeo.geometry.manifold import Manifold, is_exactly
from infogeo.geometry.pointwise import DELTA, POINT, pointwise
from infogeo.models.separation.noise import apply
from infogeo.models.separation.point import Densities, Point, Structure, from_named


def component_kl(p: Densities, q: Densities) -> Array:
    """KL(p‖q) of each pair of Gaussian components."""
    log_ratio = p.log_variances - q.log_variances
    return (jnp.expm1(log_ratio) - log_ratio + (p.means - q.means) ** 2 / q.variances) / 2


def misfit(p: Point, q: Point, structure: Structure) -> Array:
    """Under p, the mean square of each entry of what q takes for its whitened noise."""
    whitening, colouring = structure.noise.whitening(q.noise), structure.noise.colouring(p.noise)
    (mean, variance), gap = p.densities.moments(), p.mixing - q.mixing
    root = jnp.diag(colouring) if colouring.ndim == 1 else colouring
    parts = jnp.column_stack([root, gap * jnp.sqrt(variance), gap @ mean + p.mean - q.mean])
    return jnp.sum(apply(whitening, parts) ** 2, 1)


def divergence(p: Point, q: Point, delta: Any, structure: Structure) -> Array:
    """D₁ = KL(p‖q) or D₀ = KL(q‖p) of the complete data, for points as they are shown."""
    if not is_exactly(delta, 0, 1):
        raise ValueError("The divergence of a separation has a closed form only at a concrete delta of 0 or 1.")
    p, q = (p, q) if delta == 1 else (q, p)
    log_ratios = structure.noise.log_variances(q.noise) - structure.noise.log_variances(p.noise)
    own = p.densities.log_weights - q.densities.log_weights + component_kl(p.densities, q.densities)
    return jnp.sum(log_ratios + misfit(p, q, structure) - 1) / 2 + jnp.sum(p.densities.weights * own)


class SeparationGeometry(Manifold):
    """A point holds the mixing row by row, the mean, the noise's variances or lower triangle, each source's
    weights but its last, and then the means and the variances of all components."""

    structure: Structure = eqx.field(static=True)
    name = "SourceSeparation"

    @property
    def _free(self) -> dict[str, np.ndarray]:
        """Which entries of each named parameter are coordinates."""
        structure, noise = self.structure, self.structure.noise
        return {
            "mixing": np.ones((structure.sensors, structure.sources), bool),
            "mean": np.ones(structure.sensors, bool),
            noise.key: np.tri(structure.sensors, dtype=bool)
            if len(noise.shape) == 2
            else np.ones(noise.shape, bool),
            "weights": np.pad(structure.present[:, 1:], ((0, 0), (0, 1))),
            "source_means": structure.present,
            "source_variances": structure.present,
        }

    @property
    def dim(self) -> int:
        return sum(int(free.sum()) for free in self._free.values())

    @property
    def example(self) -> np.ndarray:
        structure = self.structure
        values = {"mean": 0, "source_means": 0, "weights": 1 / np.array(structure.components)[:, None]}
        values["noise_covariance"] = np.eye(structure.sensors)
        return np.concatenate([(values.get(name, 1.0) * free)[free] for name, free in self._free.items()])

    def _natural(self, **params: Array) -> Array:
        flat = [params[name].ravel()[np.flatnonzero(free)] for name, free in self._free.items()]
        totals = jnp.where(self.structure.present, params["weights"], 0).sum(1)
        return jnp.where(jnp.all(jnp.abs(totals - 1) < 1e-5), jnp.concatenate(flat), jnp.nan)

    def _params(self, theta: Array) -> dict[str, Array]:
        named, free = {}, self._free
        parts = jnp.split(theta, np.cumsum([entries.sum() for entries in free.values()])[:-1])
        for (name, entries), part in zip(free.items(), parts, strict=True):
            blank = jnp.full(entries.size, name == "source_variances", theta.dtype)
            named[name] = blank.at[np.flatnonzero(entries)].set(part).reshape(entries.shape)
        last = self.structure.present & ~free["weights"]
        named["weights"] += last * (1 - named["weights"].sum(1, keepdims=True))
        if "noise_covariance" in named:
            named["noise_covariance"] += jnp.tril(named["noise_covariance"], -1).T
        return named

    def natural(self, **params: Any) -> Any:
        """The point with these named parameters, which are those of a fit."""
        return naming.natural(self, params)

    @pointwise(theta=POINT)
    def params(self, theta: Array) -> dict[str, Array]:
        """The inverse of `natural`."""
        return self._params(theta)

    def _point(self, theta: Array) -> Point:
        zeros = jnp.zeros(self.structure.sensors, theta.dtype)
        return from_named(self._params(theta), self.structure, Frame(zeros, zeros + 1))

    def _contains(self, p: Array) -> Array:
        return jnp.stack([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(self._point(p))]).all()

    def _why_outside(self, p: np.ndarray) -> str:
        return "each source's weights must be positive and sum to 1, and the variances and the noise be positive"

    def _divergence(self, p: Array, q: Array, delta: Any) -> Array:
        return divergence(self._point(p), self._point(q), delta, self.structure)

    @pointwise(p=POINT, q=POINT, delta=DELTA)
    def divergence(self, p: Array, q: Array, delta: Any) -> Array:
        """D₁ = KL(p‖q) or D₀ = KL(q‖p)."""
        return self._divergence(p, q, delta)

    def _metric(self, p: Array) -> Array:
        return jax.hessian(self._divergence, 1)(p, p, 1.0)

    def _cubic_product(self, p: Array, u: Array, v: Array) -> Array:
        def connection(delta: float) -> Array:
            def along(a: Array) -> Array:
                return jax.jvp(lambda b: jax.grad(self._divergence, 1)(b, p, delta), (a,), (u,))[1]

            return -jax.jvp(along, (p,), (v,))[1]

        return connection(1.0) - connection(0.0)

    def _log_volume(self, p: Array) -> Array:
        point, structure = self._point(p), self.structure
        own, log_det = point.densities, structure.noise.log_variances(point.noise).sum()
        linear = structure.sensors * jnp.log(own.moments()[1]).sum() - (structure.sources + 1) * log_det
        components = jnp.where(structure.present, own.log_weights - 3 * own.log_variances - math.log(2), 0)
        return (linear + components.sum()) / 2 + structure.noise.log_volume(log_det)
