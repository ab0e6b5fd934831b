"""Submanifolds of a dually flat space: curved ones, and those that are flat in θ or in η."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax import Array

from infogeo.geometry.descent import Loss, descend
from infogeo.geometry.dually_flat import DuallyFlat
from infogeo.geometry.embedded import Embedded
from infogeo.geometry.pointwise import as_vectors
from infogeo.numerics.module import Module
from infogeo.numerics.newton import Root, match_gradient
from infogeo.numerics.precision import as_callable, as_leaf, evaluate, is_traced, is_tracing
from infogeo.numerics.status import Status

Found = tuple[Array, Root]
"""A projection's θ, and its coordinates with their status."""


def _require_potential(family: Any, natural: bool = False) -> None:
    if not isinstance(family, DuallyFlat):
        raise TypeError(f"Expected a family or a dually flat manifold, but got {family!r}.")
    if natural and family._dual_share(0.0) != 0:
        raise TypeError("This family's points are not natural parameters. Describe the set with ig.Curved.")


def _finite(value: Any, name: str) -> Any:
    array = as_leaf(value)
    if not is_traced(array) and not np.isfinite(array).all():
        raise ValueError(f"{name} must be finite.")
    return array


def _independent_first(columns: Any) -> tuple[Any, int]:
    """An order of the columns that puts independent ones first, and their number. Traced, rank is full."""
    if is_traced(columns):
        return jax.scipy.linalg.qr(jax.lax.stop_gradient(columns), mode="r", pivoting=True)[-1], min(columns.shape)
    triangle, order = scipy.linalg.qr(columns, mode="r", pivoting=True)  # type: ignore
    sizes = np.abs(np.diagonal(triangle))
    return order, int(np.sum(sizes > 1e-13 * sizes.max(initial=0)))


def _unit_columns(matrix: Any) -> Any:
    sizes = abs(matrix).max(0)
    return matrix / (sizes + (sizes == 0))


class _ByName(Module):
    """An embedding that may give a family's named parameters instead of θ."""

    family: Any
    function: Callable[..., Any]

    def __call__(self, u: Array) -> Any:
        point = self.function(u)
        return self.family.natural(**point) if isinstance(point, dict) else point


class Curved(Embedded):
    """The members θ(u) of a family. It is a manifold, a target of projections, and a model for `ig.fit`.

    Args:
        family: An exponential family, or any dually flat manifold.
        embedding: A JAX function from the coordinates u, a vector, to θ or to a dict of named parameters.
        example: The coordinates of any of its points. Searches stay in the connected piece that holds it.
    """

    def __init__(self, family: DuallyFlat, embedding: Callable[..., Any], example: Any):
        _require_potential(family)
        super().__init__(
            family, _ByName(family, as_callable(embedding)) if callable(embedding) else embedding, example
        )

    @property
    def family(self) -> Any:
        return self.ambient

    def _loss(self, p: Array, delta: float) -> Loss:
        """u ↦ D_δ(p, θ(u)) up to a constant, for δ = 0 or 1."""
        family = self.ambient

        def loss(u: Array) -> Array:
            q = self._embed(u)
            if family._dual_share(delta) == 1:
                return family._psi(q) - family._to_expectation(p) @ q
            return family._to_expectation(q) @ (q - p) - family._psi(q)

        return loss

    def _project(self, p: Array, delta: float, start: Array | None = None) -> Found:
        """The q that minimises D_δ(p, q), for δ = 0 or 1: the one downhill of `start`, or the best of several."""
        root = descend(self, self._loss(p, delta), start, self.ambient._rounding_at(p))
        return self._embed(root.value), root


class _Affine(Module):
    origin: Any
    basis: Any

    def __call__(self, u: Array) -> Array:
        return self.origin + self.basis @ u


def _first_inside(family: DuallyFlat, plane: _Affine) -> Array:
    """Coordinates of a point of the domain, if one of a few simple guesses is."""
    plane = jax.lax.stop_gradient(plane)
    nearest = jnp.linalg.lstsq(plane.basis, jnp.asarray(family.example, plane.basis.dtype) - plane.origin)[0]
    reaches = np.outer([1, 30, 1e3, 1e6], [1, -1]).reshape(-1, 1).astype(nearest.dtype)
    guesses = jnp.vstack([nearest, 0 * nearest, nearest + reaches * (1 + jnp.abs(nearest))])
    return guesses[jnp.argmax(jax.vmap(lambda u: family._contains(plane(u)))(guesses))]


class EFlat(Curved):
    """The e-flat submanifold θ = origin + basis · u.

    Args:
        family: An exponential family, or any dually flat manifold.
        origin: Shape (family.dim,). It need not be in the domain.
        basis: Shape (family.dim, dim), with independent columns. A vector is one column.
        example: The coordinates u of any point in the domain. By default a few simple ones are tried.
    """

    def __init__(self, family: DuallyFlat, origin: Any, basis: Any, example: Any = None):
        _require_potential(family, natural=True)
        origin, basis = _finite(as_vectors(origin, family.dim, "origin"), "origin"), _finite(basis, "basis")
        basis = basis.reshape(-1, 1) if basis.ndim < 2 else basis
        if origin.ndim != 1 or basis.shape[:-1] != origin.shape or not basis.size:
            raise ValueError(
                f"origin and basis must have shapes ({family.dim},) and ({family.dim}, directions), but have "
                f"{origin.shape} and {basis.shape}."
            )
        if not is_traced(basis) and _independent_first(_unit_columns(basis))[1] < basis.shape[1]:
            raise ValueError("The columns of basis are linearly dependent. Drop the redundant ones.")
        plane = _Affine(origin, basis)
        example = evaluate(_first_inside, family, plane) if example is None else example
        Embedded.__init__(self, family, plane, as_vectors(example, basis.shape[1], "example"))

    @property
    def origin(self) -> Any:
        return self.embedding.origin  # type: ignore

    @property
    def basis(self) -> Any:
        return self.embedding.basis  # type: ignore

    def _project(self, p: Array, delta: float, start: Array | None = None) -> Found:
        if delta == 0:
            return super()._project(p, delta, start)
        family = self.ambient
        # From the example, since a search that starts beside the boundary cannot tell that it is there.
        root = match_gradient(
            lambda u: family._psi(self._embed(u)),
            family._to_expectation(p) @ self.basis,
            jax.lax.stop_gradient(jnp.asarray(self.example, p.dtype)),
            lambda u: family._admits(self._embed(u)),
        )
        return self._embed(root.value), root


class _Moments(Module):
    """The constraints matrix · η = values, as a map to θ from the entries of η that they leave free."""

    family: DuallyFlat
    matrix: Any
    values: Any
    kept: Any
    """The independent rows."""
    order: Any
    """The entries of η: first those that the constraints decide, then the free ones."""

    @property
    def free(self) -> Any:
        return self.order[len(self.kept) :]

    def __call__(self, u: Array) -> Array:
        matrix, decided = self.matrix[self.kept], self.order[: len(self.kept)]
        eta = jnp.zeros_like(u, shape=self.family.dim).at[self.free].set(u)
        rest = jnp.linalg.solve(matrix[:, decided], self.values[self.kept] - matrix @ eta)
        return self.family._to_natural(eta.at[decided].set(rest))

    def tilt(self, p: Array) -> Found:
        """The e-projection of p, which is p + matrixᵀ · λ."""
        family, matrix = self.family, self.matrix[self.kept]
        root = match_gradient(
            lambda multipliers: family._psi(p + multipliers @ matrix),
            self.values[self.kept],
            jnp.zeros_like(p, shape=len(matrix)),
            lambda multipliers: family._admits(p + multipliers @ matrix),
        )
        theta = p + root.value @ matrix
        eta = family._to_expectation(theta)
        # The redundant rows hold by themselves, unless they contradict the others.
        sizes = jnp.abs(self.matrix) @ (1 + jnp.abs(eta))
        met = jnp.abs(self.matrix @ eta - self.values) <= jnp.finfo(p.dtype).eps ** 0.5 * sizes
        status = jnp.where(met.at[self.kept].set(True).all(), root.status, Status.INFEASIBLE)
        return theta, Root(eta[self.free], status)


def _tilted_example(moments: _Moments, values: Array) -> Root:
    return jax.lax.stop_gradient(moments.tilt(jnp.asarray(moments.family.example, values.dtype))[1])


class MFlat(Curved):
    """The m-flat submanifold matrix · η = values. Its coordinates are the entries `free` of η.

    Args:
        family: An exponential family, or any dually flat manifold.
        matrix: Shape (constraints, family.dim). A vector is one row. Rows may be redundant unless traced.
        values: Shape (constraints,). They may lie on the boundary, as a table's empty cell does.
    """

    def __init__(self, family: DuallyFlat, matrix: Any, values: Any):
        _require_potential(family, natural=True)
        matrix, values = _finite(as_vectors(matrix, family.dim, "matrix"), "matrix"), _finite(values, "values")
        matrix, values = matrix[None] if matrix.ndim == 1 else matrix, values.reshape(-1)
        if matrix.shape[:-1] != values.shape or not values.size:
            raise ValueError(f"matrix has shape {matrix.shape}, so values cannot have shape {values.shape}.")
        rows = _unit_columns(matrix.T).T
        kept, rank = _independent_first(rows.T)
        if rank == 0:
            raise ValueError("matrix is all zero, so it constrains nothing.")
        moments = _Moments(family, matrix, values, kept[:rank], _independent_first(rows[kept[:rank]])[0])
        root = evaluate(_tilted_example, moments, values)
        if not is_tracing() and root.status > Status.BOUNDARY:
            raise ValueError(f"No point of the family has matrix · eta = {values}: the constraints are infeasible.")
        self.ambient, self.embedding, self.example = family, moments, root.value

    def _require_inside(self, points: Any, name: str) -> None:
        # The constructor found the example, which may be on the boundary or have no coordinates at all.
        if points is not self.example:
            super()._require_inside(points, name)

    @property
    def _moments(self) -> _Moments:
        assert isinstance(self.embedding, _Moments)
        return self.embedding

    @property
    def matrix(self) -> Any:
        return self._moments.matrix

    @property
    def values(self) -> Any:
        return self._moments.values

    @property
    def free(self) -> Any:
        """The entries of η that serve as coordinates."""
        return self._moments.free

    def _project(self, p: Array, delta: float, start: Array | None = None) -> Found:
        return self._moments.tilt(p) if delta == 0 or self.dim == 0 else super()._project(p, delta, start)
