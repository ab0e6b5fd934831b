"""A path as a chain of polynomial elements, and the weak form of the geodesic equation on it.

Each element has nine nodes, and shares its end nodes with its neighbours. A rough path joins the nodes by
straight segments, which cannot overshoot however coarse they are; a smooth one by a polynomial. The arrays have
a fixed capacity, and loops run over the elements in use.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.polynomial import legendre

DEGREE = 8
_ENDS = np.concatenate([[-1], np.sort(legendre.legroots(legendre.legder(np.eye(DEGREE + 1)[-1])).real), [1]])
LOBATTO = (_ENDS + 1) / 2
"""The times of a smooth element's nodes, as fractions of its duration."""

_GAUSS, _GAUSS_WEIGHTS = legendre.leggauss(2 * DEGREE)
_TO_LEGENDRE = np.linalg.inv(legendre.legvander(_ENDS, DEGREE))
_DIFFERENCES = np.diff(np.eye(DEGREE + 1), axis=0)
VELOCITY_MODES = 2 * legendre.legder(_TO_LEGENDRE) @ np.tri(DEGREE + 1, DEGREE, -1)
"""From the differences of an element's nodes to the Legendre coefficients of its velocity times its duration."""

_SMOOTH_PLACE = legendre.legvander(_GAUSS, DEGREE) @ _TO_LEGENDRE
_SMOOTH_RISE = legendre.legvander(_GAUSS, DEGREE - 1) @ VELOCITY_MODES
_ROUGH_PLACE = np.repeat(np.eye(DEGREE + 1), 2, 0)[1:-1]
_ROUGH_RISE = np.repeat(np.eye(DEGREE), 2, 0)


class Rule(NamedTuple):
    """An element's 16 quadrature points: Gauss's if it is smooth, and the ends of its segments if rough."""

    place: Array
    """From nodes to positions."""
    rise: Array
    """From differences of nodes, which keep more digits, to velocities."""
    weights: Array

    @classmethod
    def of(cls, times: Array, smooth: Any) -> "Rule":
        def constant(array: np.ndarray) -> Array:
            return jnp.asarray(array, times.dtype)

        whole, each = times[-1] - times[0], jnp.repeat(jnp.diff(times), 2)
        return cls(
            jnp.where(smooth, constant(_SMOOTH_PLACE), constant(_ROUGH_PLACE)),
            jnp.where(smooth, constant(_SMOOTH_RISE) / whole, constant(_ROUGH_RISE) / each[:, None]),
            jnp.where(smooth, constant(_GAUSS_WEIGHTS) * whole, each) / 2,
        )

    def states(self, nodes: Array) -> Array:
        """The position and the velocity at each point, shape (16, 2, dim)."""
        return jnp.stack([self.place @ nodes, self.rise @ jnp.diff(nodes, axis=0)], 1)

    def basis(self) -> Array:
        """The derivative of `states` in the nodes, shape (16, 2, 9)."""
        return jnp.stack([self.place, self.rise @ jnp.asarray(_DIFFERENCES, self.rise.dtype)], 1)

    def gather(self, fluxes: Array) -> Array:
        """The residual at each node."""
        return jnp.einsum("rai,ram->im", self.weights[:, None, None] * self.basis(), fluxes)

    def assemble(self, slopes: Array) -> Array:
        """The residual's Jacobian, from those of the fluxes, shape (16, 2, dim, 2, dim)."""
        basis, size = self.basis(), (DEGREE + 1) * slopes.shape[-1]
        pairs = self.weights[:, None, None, None, None] * basis[:, :, None, :, None] * basis[:, None, :, None, :]
        return jnp.einsum("rabij,rambn->imjn", pairs, slopes).reshape(size, size)


class Mesh(NamedTuple):
    """Nodes and their times. Past the `active` elements, the path rests at its end."""

    nodes: Array
    times: Array
    active: Array
    smooth: Array

    @property
    def capacity(self) -> int:
        return len(self.times) // DEGREE

    def rule(self, index: Array) -> Rule:
        return Rule.of(element(self.times, index), self.smooth)

    def at(self, t: Array) -> Array:
        """The point of a smooth path at time t."""
        index = jnp.minimum(jnp.sum(self.times[DEGREE::DEGREE] <= t, dtype=jnp.int32), self.active - 1)
        times, nodes = element(self.times, index), element(self.nodes, index)
        gaps = (t - times[0]) / (times[-1] - times[0]) - jnp.asarray(LOBATTO, t.dtype)
        own = np.eye(DEGREE + 1, dtype=bool)
        lagrange = jnp.where(own, 1, gaps / jnp.asarray(LOBATTO[:, None] - LOBATTO + own, t.dtype)).prod(1)
        return nodes[0] + lagrange @ (nodes - nodes[0])


def element(array: Array, index: Array) -> Array:
    """The entries that belong to one element's nodes."""
    return jax.lax.dynamic_slice_in_dim(array, index * DEGREE, DEGREE + 1)


def solve_chain(
    system: Callable[[Array], tuple[Array, Array, Array]], mesh: Mesh, definite: Any
) -> tuple[Array, Array]:
    """Solve the linear equations that the elements add up to, with both ends held at 0.

    `system(index)` is an element's matrix, its right side and a number; the sum of the numbers is returned too.
    If `definite`, the solution is NaN unless the whole matrix is positive definite.
    """
    dim, dtype = mesh.nodes.shape[1], mesh.nodes.dtype
    inner = DEGREE * dim

    def by_cholesky(matrix: Array, right: Array) -> Array:
        return jax.scipy.linalg.cho_solve((jnp.linalg.cholesky(matrix), True), right)

    def by_pivoting(matrix: Array, right: Array) -> Array:
        units = jax.lax.rsqrt(jnp.abs(jnp.diagonal(matrix)))[:, None]
        return units * jnp.linalg.solve(units * matrix * units.T, units * right)

    def eliminate(index: Array, carry: tuple[Array, ...]) -> tuple[Array, ...]:
        factors, inherited, total = carry
        matrix, right, number = system(index)
        rows = jnp.column_stack([matrix, right.ravel()])
        rows = rows.at[:dim, :dim].add(inherited[:, :dim]).at[:dim, -1].add(inherited[:, -1])
        held = (index == 0) & (jnp.arange(inner + dim + 1) < dim)
        rows = jnp.where(held | held[:-1, None], jnp.eye(*rows.shape, dtype=dtype), rows)
        block = rows[:inner, :inner], rows[:inner, inner:]
        if isinstance(definite, bool):
            factor = by_cholesky(*block) if definite else by_pivoting(*block)
        else:
            factor = jax.lax.cond(definite, by_cholesky, by_pivoting, *block)
        return factors.at[index].set(factor), rows[inner:, inner:] - rows[inner:, :inner] @ factor, total + number

    blank = (
        jnp.zeros((mesh.capacity, inner, dim + 1), dtype),
        jnp.zeros((dim, dim + 1), dtype),
        jnp.zeros((), dtype),
    )
    factors, _, total = jax.lax.fori_loop(jnp.int32(0), mesh.active, eliminate, blank)

    def substitute(done: Array, solution: Array) -> Array:
        index = mesh.active - 1 - done
        own = factors[index, :, -1] - factors[index, :, :-1] @ solution[(index + 1) * DEGREE]
        return jax.lax.dynamic_update_slice_in_dim(solution, own.reshape(DEGREE, dim), index * DEGREE, 0)

    return jax.lax.fori_loop(jnp.int32(0), mesh.active, substitute, jnp.zeros_like(mesh.nodes)), total


def remesh(mesh: Mesh, demand: Array, count: Array, smooth: Array) -> Mesh:
    """`count` elements along the same polyline, which share the `demand` of its segments equally."""
    index, last = jnp.arange(len(mesh.times)), mesh.active * DEGREE
    used = index[1:] <= last
    reached = jnp.append(0, jnp.cumsum(jnp.where(used, demand, 1)))
    wanted = reached[last] * jnp.minimum(index.astype(reached.dtype) / (count * DEGREE), 1)
    times = jnp.where(index < count * DEGREE, jnp.interp(wanted, reached, mesh.times), 1)

    ends = times[::DEGREE]
    spaced = ends[:-1, None] + jnp.diff(ends)[:, None] * jnp.asarray(LOBATTO[:-1], ends.dtype)
    times = jnp.where(smooth, jnp.append(spaced.ravel(), 1), times)

    keys, known = jnp.where(smooth, times, wanted), jnp.where(smooth, mesh.times, reached)
    right = jnp.clip(jnp.searchsorted(known, keys), 1, last)
    share = ((keys - known[right - 1]) / (known[right] - known[right - 1]))[:, None]
    nodes = (1 - share) * mesh.nodes[right - 1] + share * mesh.nodes[right]
    nodes = jnp.where((index < count * DEGREE)[:, None], nodes, mesh.nodes[-1])
    return Mesh(nodes, times + jnp.maximum(index - count * DEGREE, 0), count, smooth)
