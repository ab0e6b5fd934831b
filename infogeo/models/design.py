"""Covariates in a basis where they are uncorrelated and of unit size, so that their own units do not matter."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from infogeo.models.rows import Block, weighted_spread

_ROUNDINGS = 500  # a column that differs from a sum of others by fewer roundings than this is that sum
_CHUNK_ROWS = 224  # few enough that LAPACK wakes no threads, which would spin through the passes that follow
_UNSEEN = 1e-3  # the size assumed of a direction that no row of the sample spans


# One matrix at a time: concurrent batched LAPACK calls can deadlock XLA's CPU thread pool.
@jax.custom_batching.sequential_vmap
def _whiten(columns: Array) -> tuple[Array, Array, Array]:
    """The triangular W that makes the lines of W · columns orthonormal, W⁻¹, and which lines add no direction."""
    count, chunk = len(columns), max(_CHUNK_ROWS, 4 * len(columns))
    identity = jnp.eye(count, dtype=columns.dtype)
    chunks = jnp.pad(columns.T, ((0, -columns.shape[1] % chunk), (0, 0))).reshape(-1, chunk, count)
    root = jax.lax.scan(
        lambda root, rows: (jnp.linalg.qr(jnp.concatenate([root, rows]), mode="r"), None), 0 * identity, chunks
    )[0]
    unseen = jnp.abs(jnp.diagonal(root)) < _ROUNDINGS * jnp.finfo(root.dtype).eps
    root = jnp.where(unseen[:, None], _UNSEEN * identity, root * jnp.sign(jnp.diagonal(root))[:, None])
    return jax.scipy.linalg.solve_triangular(root, identity).T, root.T, unseen


class Design(NamedTuple):
    """The basis z = W·x, computed as W·(x − centre) + W·centre, which keeps the digits of a distant x."""

    centre: Array
    whitening: Array
    whitened_centre: Array
    unwhitening: Array
    spread: Array
    radius: Array
    """The length of the sample's longest z."""
    blur: Array
    """The size below which each z cannot be told from the rounding of x."""
    deficient: Array
    """1 if the sample's covariates are linearly dependent, else 0."""
    mean_offset: Any
    """None for a fit without an offset."""

    @classmethod
    def of(cls, sample: Block) -> "Design":
        x, shares = sample.covariates, sample.weights / sample.weights.sum()
        x = jnp.where(shares > 0, x, 0)
        centre, spread = weighted_spread(x, shares)
        spread = jnp.where(jnp.any((x != centre[:, None]) & (shares > 0), 1), spread, 0)
        size = jnp.hypot(centre, spread)
        size = jnp.where(size > 0, size, 1)
        scaled = x / size[:, None] * jnp.sqrt(shares)
        whitening, inverse, unseen = _whiten(scaled)
        blur = _ROUNDINGS * jnp.finfo(x.dtype).eps * jnp.abs(whitening).sum(1)
        radius = jnp.linalg.norm(whitening @ (x / size[:, None]), axis=0).max()
        deficient = (unseen | (blur > 1)).any().astype(x.dtype)
        whitening, inverse = whitening / size, size[:, None] * inverse
        offset = None if sample.offset is None else sample.offset @ shares
        return cls(centre, whitening, whitening @ centre, inverse, spread, radius, blur, deficient, offset)

    def _centred(self, block: Block) -> Array:
        """Shape (rows, covariates), as a large design lies in memory, so that a pass does not transpose it."""
        if len(block.covariates) != len(self.centre):
            raise ValueError(f"The fit has {len(self.centre)} covariates, but {len(block.covariates)} are given.")
        return block.covariates.T - self.centre

    def basis(self, block: Block) -> Array:
        """z, shape (covariates, rows)."""
        return self.whitening @ self._centred(block).T + self.whitened_centre[:, None]

    def predictor(self, coefficients: Array, block: Block) -> Array:
        """coefficientsᵀ·z plus the offset, shape (dim, rows), without forming z."""
        linear = (self._centred(block) @ (self.whitening.T @ coefficients)).T
        linear += (self.whitened_centre @ coefficients)[:, None]
        if block.offset is None:
            if self.mean_offset is not None:
                raise ValueError("The fit had an offset, so new rows need one too. Pass zeros for none.")
            return linear
        require_offset(block, len(linear))
        return linear + block.offset

    def project(self, values: Array, block: Block) -> Array:
        """Σ z·valuesᵀ over the rows, shape (covariates, dim), without forming z."""
        return self.whitening @ (values @ self._centred(block)).T + self.whitened_centre[:, None] * values.sum(1)

    def rough_gram(self, weights: Array, block: Block) -> Array:
        """Σ weight·z·zᵀ from one quick product in float32. Its error grows with the square of `sizes`."""
        top = jnp.maximum(weights.max(), jnp.finfo(weights.dtype).tiny)
        units = jnp.where(self.spread > 0, self.spread, 1)
        centred, whitening = self._centred(block), self.whitening * units
        scaled = (centred * (1 / units) * jnp.sqrt(weights / top)[:, None]).astype(jnp.float32)
        cross = jnp.outer(
            self.whitening @ (weights @ centred) + weights.sum() / 2 * self.whitened_centre, self.whitened_centre
        )
        return top * whitening @ (scaled.T @ scaled).astype(top.dtype) @ whitening.T + cross + cross.T

    @property
    def sizes(self) -> Array:
        """The size of the terms that cancel in each z."""
        return jnp.abs(self.whitening) @ self.spread + jnp.abs(self.whitened_centre)

    def rounding(self, coefficients: Array) -> Array:
        """The rounding error of each entry of a typical row's predictor."""
        offset = 0 if self.mean_offset is None else jnp.abs(self.mean_offset)
        return jnp.finfo(coefficients.dtype).eps * (self.sizes @ jnp.abs(coefficients) + offset)


def require_offset(block: Block, dim: int) -> None:
    if len(block.offset) not in (1, dim):
        raise ValueError(f"offset must have one column, or one per predictor ({dim}), but has {len(block.offset)}.")


def explain_dependence(sample: Block, names: list[str]) -> str | None:
    """Name the covariates of a concrete sample that are linearly dependent, if any are."""
    x = np.asarray(sample.covariates, np.float64)[:, np.asarray(sample.weights) > 0]
    count, rows = x.shape
    names = names or [f"column {column}" for column in range(count)]
    if rows < count:
        return (
            f"{rows} distinct rows cannot fix the coefficients of {count} covariates, whose columns are then "
            "linearly dependent. Drop some, or give an ig.Prior."
        )
    sizes = np.abs(x).max(1)
    present = np.flatnonzero(sizes)
    scaled = x[present] / sizes[present, None]
    _, values, directions = np.linalg.svd((scaled / np.linalg.norm(scaled, axis=1)[:, None]).T, full_matrices=False)
    if len(values) and values[-1] < _ROUNDINGS * count * np.finfo(sample.covariates.dtype).eps:
        listed = ", ".join(names[column] for column in present[np.abs(directions[-1]) > 1e-10])
        return f"These covariates are linearly dependent (collinear): {listed}. Drop one of them."
    for column in np.flatnonzero(sizes == 0):
        return f"The covariates are linearly dependent: {names[column]} is 0 in every row. Drop it."
    return None
