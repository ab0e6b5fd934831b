"""The geodesic between two points, where it has no closed form.

The straight path in the chart is shortened as a polyline by Newton's method, whose steps may change the metric
only by a bounded factor. It is then refined as a piecewise polynomial until its highest coefficients vanish and
the second variation is positive. For δ ≠ ½ the connection is then turned, in stages, to the one wanted. Only
products with the metric and the cubic tensor are differentiated, so no Christoffel symbols are formed.
Derivatives are those of the converged equations.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from infogeo.geometry.elements import DEGREE, VELOCITY_MODES, Mesh, Rule, element, remesh, solve_chain
from infogeo.geometry.pointwise import poison
from infogeo.geometry.trust_region import Descent, Proposal, damped_newton, metric_change
from infogeo.numerics.detached import detached, differentiated_as
from infogeo.numerics.fixed_point import select
from infogeo.numerics.linalg import regular_inverse

MAX_DIM = 512
_ROUNDS = 100
_TRIALS = 14  # Newton trials between two changes of mesh
_CHANGE_PER_ELEMENT = 3.0
_TWIST_PER_ROUND = 0.125
# The highest coefficient of the velocity, relative to the speed. A length's error is below its square.
_PATH_TOLERANCE, _LENGTH_TOLERANCE = 1e-7, 3e-4


class _Problem(NamedTuple):
    manifold: Any
    origin: Array
    """What nodes are measured from, so that the differences between close points keep their digits."""
    twist: Array | None
    """δ − ½, or None for Levi-Civita's connection."""

    def flux(self, state: Array) -> Array:
        """The coefficients of a variation and of its derivative in the weak form of the geodesic equation."""
        point, velocity = self.origin + state[0], state[1]
        momentum, pull = jax.vjp(lambda x: self.manifold._metric_product(x, velocity), point)
        force = pull(velocity / 2)[0]
        if self.twist is not None:
            force -= self.twist * self.manifold._cubic_product(point, velocity, velocity)
        return jnp.stack([force, momentum])

    def linearize(self, mesh: Mesh, index: Array, damping: Array | None = None) -> tuple[Array, Array, Array]:
        """An element's Jacobian, its residual negated, and its energy, which is NaN outside the domain."""

        def at(state: Array) -> tuple[Array, Array, Array]:
            slope, flux = jax.jacfwd(lambda state: (self.flux(state),) * 2, has_aux=True)(state)
            speed = state[1] @ flux[1]
            if damping is not None:
                # At a damping near 1, this outweighs the terms that can make the energy's Hessian indefinite.
                metric, mixed = slope[1, :, 1], slope[1, :, 0]
                slope = slope.at[0, :, 0].add(
                    damping * (mixed.T @ regular_inverse(metric) @ mixed + speed * metric)
                )
            return slope, flux, jnp.where(self.manifold._contains(self.origin + state[0]), speed, jnp.nan)

        rule = mesh.rule(index)
        slopes, fluxes, speeds = jax.vmap(at)(rule.states(element(mesh.nodes, index)))
        return rule.assemble(slopes), -rule.gather(fluxes), rule.weights @ speeds

    def probe(self, points: Array, steps: Array) -> tuple[Array, Array]:
        return jax.vmap(lambda x, step: metric_change(self.manifold, self.origin + x, step))(points, steps)


def _squares(metrics: Array, vectors: Array) -> Array:
    return jnp.abs(jnp.sum(vectors[..., :, None] * metrics * vectors[..., None, :], (-2, -1)))


def _relax(problem: _Problem, mesh: Mesh) -> Descent:
    """Newton's method on one mesh."""
    zero = jnp.zeros((), mesh.nodes.dtype)
    minimising = True if problem.twist is None else problem.twist == 0

    def propose(nodes: Array, damping: Array) -> Proposal:
        here = mesh._replace(nodes=nodes)
        step, energy = solve_chain(lambda index: problem.linearize(here, index, damping), here, minimising)

        def measure(index: Array, sizes: tuple[Array, Array]) -> tuple[Array, Array]:
            rule = mesh.rule(index)
            moves = rule.states(element(step, index))
            metrics, changes = problem.probe(rule.place @ element(nodes, index), moves[:, 0])
            return sizes[0] + rule.weights @ _squares(metrics, moves[:, 1]), jnp.maximum(sizes[1], changes.max())

        moved, change = jax.lax.fori_loop(jnp.int32(0), mesh.active, measure, (zero, zero))
        return Proposal(energy, step, jnp.sqrt(moved / (energy + jnp.finfo(zero.dtype).tiny)), change)

    return damped_newton(propose, mesh.nodes, _TRIALS, ~mesh.smooth, minimising)


def _survey(problem: _Problem, mesh: Mesh) -> tuple[Array, Array, Array]:
    """Each segment's length and change of metric, and each element's relative error if it is smooth."""
    dtype = mesh.nodes.dtype

    def one(index: Array, found: tuple[Array, ...]) -> tuple[Array, ...]:
        nodes = element(mesh.nodes, index)
        rises = jnp.diff(nodes, axis=0)
        steps = jnp.repeat(rises, 2, 0)
        metrics, changes = problem.probe(jnp.repeat(nodes, 2, 0)[1:-1], steps)
        lengths = jnp.sqrt(_squares(metrics, steps).reshape(-1, 2).mean(1))
        # The second-highest coefficient counts too, since symmetry can cancel the highest.
        modes = jnp.asarray(VELOCITY_MODES[-2:] * [[0.05], [1]], dtype) @ rises
        error = jnp.sqrt(_squares(metrics[:, None], modes).max()) / (lengths.sum() + jnp.finfo(dtype).tiny)
        own = lengths, jnp.arcsinh(changes).reshape(-1, 2).mean(1), error
        return tuple(whole.at[index].set(part) for whole, part in zip(found, own, strict=True))

    blank = jnp.zeros((mesh.capacity, DEGREE), dtype)
    lengths, changes, errors = jax.lax.fori_loop(jnp.int32(0), mesh.active, one, (blank, blank, blank[:, 0]))
    return lengths.ravel(), changes.ravel(), errors


class _Search(NamedTuple):
    mesh: Mesh
    energy: Array
    twist: Array
    error: Array
    rounds: Array
    found: Array
    stride: Array
    """The most by which the twist may move next."""
    refuge: tuple[Mesh, Array]
    """The last mesh that was solved, and its twist."""


def _turned(old: _Search, new: _Search, settled: Array, wanted: Array) -> _Search:
    """Move the twist on from a solved mesh. After a failure, go back to the last one and move less far."""
    retreat = ~settled & (old.twist != old.refuge[1])
    mesh, twist = select(settled, (new.mesh, old.twist), old.refuge)
    stride = jnp.where(retreat, jnp.abs(old.twist - twist) / 3, jnp.minimum(1.5 * old.stride, _TWIST_PER_ROUND))
    onward = jnp.where(jnp.abs(wanted - twist) <= stride, wanted, twist + jnp.sign(wanted - twist) * stride)
    turned = new._replace(mesh=mesh, twist=onward, stride=stride, refuge=(mesh, twist))
    return select(settled | retreat, turned._replace(rounds=jnp.where(retreat, old.rounds + 1, new.rounds)), new)


def _search(problem: _Problem, ends: Array, tolerance: float) -> _Search:
    dim, dtype = ends.shape[1], ends.dtype
    eps, capacity = float(jnp.finfo(dtype).eps), 128 if dim <= 64 else 32
    tolerance, passable = max(tolerance, 3000 * eps), max(_LENGTH_TOLERANCE, 1e4 * eps)
    index, zero = jnp.arange(capacity * DEGREE + 1), jnp.zeros((), dtype)
    wanted = zero if problem.twist is None else problem.twist

    def improve(old: _Search) -> _Search:
        relaxed = _relax(problem if problem.twist is None else problem._replace(twist=old.twist), old.mesh)
        mesh = old.mesh._replace(nodes=relaxed.point)
        lengths, changes, errors = _survey(problem, mesh)
        used, full = index[1:] <= mesh.active * DEGREE, mesh.active == capacity

        settled = mesh.smooth & relaxed.converged
        final = settled & (old.twist == wanted)
        error = jnp.where(final, errors.max(), jnp.inf)
        found = (error < tolerance) | ((error < passable) & (full | (error > old.error / 2)))
        lost = ~jnp.isfinite(relaxed.last.value + changes.sum()) | (final & full & (error > old.error / 2))

        # A polyline's times are free, and a geodesic spends them in proportion to length.
        shares = (lengths + jnp.finfo(dtype).tiny) * used
        shares = jnp.where(used, jnp.maximum(shares / shares.sum(), 8 * eps), 0)
        elapsed = jnp.append(0, jnp.cumsum(shares))
        paced = elapsed / elapsed[-1] + jnp.maximum(index - mesh.active * DEGREE, 0)
        mesh = mesh._replace(times=jnp.where(mesh.smooth, mesh.times, paced))

        # How many elements each segment needs, by its change of metric and, once known, by its error.
        demand = changes / _CHANGE_PER_ELEMENT + 1.5 * shares
        splits = jnp.clip((errors / jnp.where(final, tolerance / 4, passable)) ** (1 / (DEGREE - 1)), 0.5, 4)
        fractions = jnp.diff(mesh.times).reshape(-1, DEGREE) / jnp.diff(mesh.times[::DEGREE])[:, None]
        demand = jnp.where(mesh.smooth, jnp.maximum(demand, (splits[:, None] * fractions).ravel()), demand) * used
        smooth = mesh.smooth | (relaxed.converged & (full | (changes.max() < 1)))
        most = jnp.where(relaxed.converged, 4 * mesh.active, mesh.active + 1 + mesh.active // 4)
        count = jnp.clip(jnp.ceil(demand.sum()).astype(jnp.int32), 1, jnp.minimum(most, capacity))
        mesh = jax.lax.cond(found, lambda: mesh, lambda: remesh(mesh, demand, count, smooth))
        rounds = jnp.where(lost, _ROUNDS, old.rounds + 1)
        new = old._replace(mesh=mesh, energy=relaxed.last.value, error=error, rounds=rounds, found=found)
        return new if problem.twist is None else _turned(old, new, settled, wanted)

    times = index.astype(dtype) / DEGREE
    along = jnp.minimum(times, 1)[:, None]
    straight = Mesh((1 - along) * ends[0] + along * ends[1], times, jnp.int32(1), jnp.asarray(False))
    unknown, stride = zero + jnp.inf, zero + _TWIST_PER_ROUND
    start = _Search(straight, zero, zero, unknown, jnp.int32(0), jnp.asarray(False), stride, (straight, zero))
    return jax.lax.while_loop(lambda search: ~search.found & (search.rounds < _ROUNDS), improve, start)


def _each_element(function: Callable[[Rule, Array], Array], mesh: Mesh) -> Array:
    """`function(rule, states)` of every element, in a form that can be differentiated."""
    members = DEGREE * np.arange(mesh.capacity)[:, None] + np.arange(DEGREE + 1)

    def one(times: Array, nodes: Array) -> Array:
        rule = Rule.of(times, True)
        return function(rule, rule.states(nodes))

    return jax.vmap(one)(mesh.times[members], mesh.nodes[members])


def _solve(manifold: Any, p: Array, q: Array, delta: Any, tolerance: float) -> tuple[_Problem, _Search]:
    """The solution, with nodes that are differentiable in the ends, δ and the manifold's own numbers."""
    if manifold.dim > MAX_DIM:
        raise ValueError(f"Geodesics without a closed form need dim ≤ {MAX_DIM}, but dim is {manifold.dim}.")
    twist = None if isinstance(delta, float) and delta == 0.5 else jnp.asarray(delta - 0.5, p.dtype)

    def search(p: Array, q: Array) -> tuple[Array, _Search]:
        origin = jnp.where(metric_change(manifold, p, q - p)[1] < 0.1, p, 0)
        return origin, _search(_Problem(manifold, origin, twist), jnp.stack([p, q]) - origin, tolerance)

    origin, result = detached(search, p, q)
    problem, mesh = _Problem(manifold, origin, twist), result.mesh
    index = jnp.arange(len(mesh.times))[:, None]
    free = (index > 0) & (index < mesh.active * DEGREE)

    def with_ends(nodes: Array) -> Mesh:
        return mesh._replace(nodes=jnp.where(free, nodes, jnp.where(index == 0, p, q) - origin))

    def residual(nodes: Array) -> Array:
        parts = _each_element(lambda rule, states: rule.gather(jax.vmap(problem.flux)(states)), with_ends(nodes))
        joined = jnp.concatenate([parts[:, :-1].reshape(-1, len(p)), jnp.zeros_like(nodes[:1])])
        return jnp.where(free, joined.at[DEGREE::DEGREE].add(parts[:, -1]), nodes - mesh.nodes)

    def inverse(transposed: bool) -> Callable[[Any, Array], Array]:
        def apply(right: Array) -> Array:
            def system(index: Array) -> tuple[Array, Array, Array]:
                matrix, _, energy = problem.linearize(mesh, index)
                return matrix.T if transposed else matrix, element(right, index).at[-1].set(0), energy

            return jnp.where(free, solve_chain(system, mesh, twist is None)[0], right)

        return lambda _, right: detached(apply, right)

    def tangent_solve(product: Callable[[Array], Array], right: Array) -> Array:
        if twist is None:
            return jax.lax.custom_linear_solve(product, right, inverse(False), symmetric=True)
        return jax.lax.custom_linear_solve(product, right, inverse(False), inverse(True))

    nodes = jax.lax.custom_root(residual, mesh.nodes, lambda _, nodes: nodes, tangent_solve)
    return problem, result._replace(mesh=with_ends(nodes))


def path(manifold: Any, p: Array, q: Array, delta: Any) -> Callable[[Array], Array]:
    """The δ-geodesic from p to q as a function on [0, 1]. It is NaN elsewhere, and if none was found."""
    problem, result = _solve(manifold, p, q, delta, _PATH_TOLERANCE)
    return lambda t: poison(problem.origin + result.mesh.at(t), result.found & (t >= 0) & (t <= 1))


def squared_length(manifold: Any, p: Array, q: Array) -> Array:
    """The squared length of the Levi-Civita geodesic from p to q, or NaN if none was found."""
    problem, result = _solve(manifold, p, q, 0.5, _LENGTH_TOLERANCE)

    def energy(rule: Rule, states: Array) -> Array:
        return rule.weights @ jax.vmap(lambda x, v: v @ manifold._metric_product(problem.origin + x, v))(
            *states.swapaxes(0, 1)
        )

    return differentiated_as(
        jnp.where(result.found, result.energy, jnp.nan), _each_element(energy, result.mesh).sum()
    )
