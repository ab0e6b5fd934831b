"""Affine subfamilies: some natural parameters of a family are fixed, or tied together."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from infogeo.families.exponential import ExponentialFamily, NamedFamily
from infogeo.families.products import _require_family
from infogeo.geometry.pointwise import POINT, as_vectors, pointwise
from infogeo.numerics.precision import as_leaf, is_tracing


def _combine(weights: Array, statistics: Array) -> Array:
    """weights · statistics, where a zero weight drops even an infinite statistic, such as log 0."""
    return jnp.sum(weights * jnp.where(jnp.isinf(statistics) & (weights == 0), 0, statistics), -1)


class Restriction(NamedFamily):
    """The members of `family` on an affine set, which a subclass gives by `_embed`."""

    family: Any
    """An exponential family. A subclass may narrow its type."""

    def _embed(self, theta: Array) -> Array:
        raise NotImplementedError

    def _origin(self, dtype: Any) -> Array:
        return self._embed(jnp.zeros(self.dim, dtype))

    def _project(self, statistic: Array) -> Array:
        """The transpose of the linear part of `_embed`, which takes the family's T to this one's."""
        return jax.vjp(self._embed, jnp.zeros(self.dim, statistic.dtype))[1](statistic)[0]

    @pointwise(theta=POINT)
    def embed(self, theta: Array) -> Array:
        """The same distribution's θ in the whole `family`."""
        return self._embed(theta)

    @property
    def event_shape(self) -> tuple[int, ...]:
        return self.family.event_shape

    @property
    def _placeholder(self) -> Any:
        return self.family._placeholder

    def _psi(self, theta: Array) -> Array:
        return self.family._psi(self._embed(theta))

    def _contains(self, p: Array) -> Array:
        return self.family._contains(self._embed(p))

    def _admits(self, theta: Array) -> Array:
        return self.family._admits(self._embed(theta))

    def _to_expectation(self, theta: Array) -> Array:
        return self._project(self.family._to_expectation(self._embed(theta)))

    def _statistic(self, x: Array) -> Array:
        return self._project(self.family._statistic(x))

    def _log_base(self, x: Array) -> Array:
        return self.family._log_base(x) + _combine(self._origin(x.dtype), self.family._statistic(x))

    def _supports(self, x: Array) -> Array:
        return self.family._supports(x)

    def _log_density(self, theta: Array, x: Array) -> Array:
        return self.family._log_density(self._embed(theta), x)

    def _log_marginal(self, theta: Array, x: Array) -> Array:
        return self.family._log_marginal(self._embed(theta), x)

    def _entropy(self, theta: Array) -> Array:
        return self.family._entropy(self._embed(theta))

    def _sample(self, key: Array, theta: Array) -> Array:
        return self.family._sample(key, self._embed(theta))

    def _statistics(self, z: Array, gaps: bool = False) -> Array:
        return jax.vmap(self._project, -1, -1)(self.family._statistics(z, gaps))

    def _log_bases(self, z: Array, gaps: bool = False) -> Array:
        return self.family._log_bases(z, gaps) + _combine(self._origin(z.dtype), self.family._statistics(z, gaps).T)

    def _supported(self, z: Array) -> Array:
        return self.family._supported(z)

    def _log_missing(self, theta: Array, z: Array) -> Array:
        return self.family._log_missing(self._embed(theta), z)

    def _landmarks(self, z: Array, gaps: bool = False) -> Array:
        return self.family._landmarks(z, gaps)


class Subfamily(Restriction):
    """The exponential family of the members of `family` with natural parameters origin + basis · θ.

    Args:
        family: The whole family.
        origin: Shape (family.dim,). It need not be in the domain.
        basis: Shape (family.dim, dim), with independent columns.
        example: A θ of the subfamily. By default, the nearest to the family's example.
    """

    origin: Any
    basis: Any
    start: Any

    def __init__(self, family: ExponentialFamily, origin: Any, basis: Any, example: Any = None):
        self.family, self.origin, self.basis = _require_family(family), as_leaf(origin), as_leaf(basis)
        if self.origin.shape != (family.dim,) or self.basis.shape[:-1] != (family.dim,) or not self.basis.size:
            raise ValueError(
                f"origin and basis must have shapes ({family.dim},) and ({family.dim}, at least 1), but have "
                f"{self.origin.shape} and {self.basis.shape}."
            )
        if not is_tracing():
            if not (np.isfinite(self.origin).all() and np.isfinite(self.basis).all()):
                raise ValueError("origin and basis must be finite.")
            lengths = np.linalg.norm(self.basis, axis=0)
            if not lengths.all() or np.linalg.matrix_rank(self.basis / lengths) < len(lengths):
                raise ValueError("The columns of basis are linearly dependent, so the subfamily is not minimal.")
        if example is None:
            example = (jnp if is_tracing() else np).linalg.lstsq(self.basis, family.example - self.origin)[0]
        self.start = as_leaf(as_vectors(example, self.basis.shape[1], "example"))
        if not is_tracing() and not self.contains(self.start):
            raise ValueError(
                f"theta = {self.start} is outside the domain: {self._why_outside(self.start)}. Pass an `example` "
                "inside it."
            )

    @classmethod
    def constraining(
        cls,
        family: ExponentialFamily,
        fixed: dict[int, float] | None = None,
        tied: Sequence[Sequence[int]] = (),
        example: Any = None,
    ) -> "Subfamily":
        """The subfamily in which θ[i] = fixed[i], and the entries in each group of `tied` are equal.

        Its parameters are the free entries in order, a group standing at its first.
        """
        fixed, dim = fixed or {}, _require_family(family).dim
        named = [*fixed, *(index for group in tied for index in group)]
        if len(set(named)) < len(named) or not set(named) <= set(range(dim)):
            raise ValueError(f"fixed and tied must name distinct entries from 0 to {dim - 1}, but name {named}.")
        groups = sorted([*map(list, tied), *([index] for index in range(dim) if index not in named)], key=min)
        basis = np.array([[index in group for group in groups] for index in range(dim)], float)
        return cls(family, [fixed.get(index, 0.0) for index in range(dim)], basis, example)

    @property
    def example(self) -> Any:
        return self.start

    def _embed(self, theta: Array) -> Array:
        return self.origin + self.basis @ theta

    def _project(self, statistic: Array) -> Array:
        return _combine(self.basis.T, statistic)

    _constrain = ExponentialFamily._constrain
    _unconstrain = ExponentialFamily._unconstrain

    def _why_outside(self, p: np.ndarray) -> str:
        return self.family._why_outside(self.origin + self.basis @ p)

    def _support_of(self, column: int) -> str:
        return self.family._support_of(column)
