"""An accelerated, monotone search for the fixed point of a map that raises an objective.

A step of such a map (EM, Newton, alternating projection) is a natural gradient of the objective. So limited-
memory BFGS can treat it as one, in the same metric. A trial that lowers the objective is rejected, and the
search falls back on the plain step. Each `advance` consumes one evaluation, made by the caller at `trial`.
"""

from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree
from jaxtyping import PyTree

from infogeo.numerics.status import Status

_MEMORY = 8
_LOCAL = 0.25  # the length below which a step says something about the curvature at the next point
_HALVINGS = 30
_DENSE_SOLVE = 200  # parameters up to which an implicit derivative forms its Jacobian
TRACE_LENGTH = 2001


class Chart(Protocol):
    """Coordinates around a point, with a metric. Tangents are PyTrees of arrays."""

    def difference(self, base: Any, params: Any, /) -> PyTree: ...
    def displace(self, base: Any, tangent: PyTree, /) -> Any: ...
    def lower(self, base: Any, tangent: PyTree, /) -> PyTree: ...
    def rounding(self, params: Any, /) -> Array: ...


class Evaluation(NamedTuple):
    """What one application of the map finds at a point."""

    objective: Array
    image: PyTree
    verdict: Array
    """The `Status` that the search should end with, if this is the fixed point."""
    score: Array
    """A number kept for the caller."""


class _Memory(NamedTuple):
    """Recent moves, and the changes of the plain step along them. Each vector is held as a pair, shape (2, n):
    itself, and itself lowered by the metric. Inner products then need no further call to the metric."""

    moves: Array
    changes: Array
    weights: Array
    count: Array

    def remember(self, move: Array, change: Array, useful: Array) -> "_Memory":
        slot = self.count % _MEMORY
        new = move, change, 1 / _inner(move, change)
        kept = (
            old.at[slot].set(jnp.where(useful, item, old[slot])) for old, item in zip(self[:3], new, strict=True)
        )
        return _Memory(*kept, self.count + useful)  # pyright: ignore[reportCallIssue]

    def leap(self, step: Array) -> Array:
        """The quasi-Newton estimate of the way to the fixed point, by the two-loop recursion."""

        def undo(vector: Array, slot: Array) -> tuple[Array, Array]:
            share = self.weights[slot] * _inner(self.moves[slot], vector)
            return vector - share * self.changes[slot], share

        def redo(vector: Array, item: tuple[Array, Array]) -> tuple[Array, None]:
            slot, share = item
            return vector + (share - self.weights[slot] * _inner(self.changes[slot], vector)) * self.moves[
                slot
            ], None

        slots = (self.count + jnp.arange(_MEMORY, dtype=jnp.int32)) % _MEMORY
        vector, shares = jax.lax.scan(undo, step, slots, reverse=True)
        return jax.lax.scan(redo, vector, (slots, shares))[0]


class Search(NamedTuple):
    """The state of a search."""

    point: PyTree
    """The last accepted point."""
    found: Evaluation
    """Its evaluation."""
    trial: PyTree
    """Where to evaluate next."""
    steps: Array
    """Evaluations after the first."""
    distance: Array
    """The estimated distance from `point` to the fixed point; 0 once rounding hides it."""
    failure: Array
    """The `Status` that ended the search, or 0."""
    trace: Array
    """The objective of the accepted point after each step. The last entry is always the latest."""
    step: Array
    move: Array
    fraction: Array
    """The share of the plain step that leads to `trial`, or 0 for a leap."""
    memory: _Memory
    radius: Array
    gain: Array
    """How many times its own length a plain step may leave to go."""
    shortest: Array
    idle: Array

    def running(self, tol: Any, max_steps: Any) -> Any:
        return (self.failure == 0) & (self.steps < max_steps) & ((self.distance > tol) | (tol == 0))

    def status(self, tol: Any) -> Array:
        ending = jnp.where(self.distance <= tol, self.found.verdict, Status.MAX_STEPS)
        return jnp.where(self.failure == 0, ending, self.failure).astype(jnp.int32)


def _inner(a: Array, b: Array) -> Array:
    return jnp.sum(a[0] * b[1])


def _length(a: Array) -> Array:
    return jnp.sqrt(jnp.abs(_inner(a, a)))


def select(condition: Array, chosen: PyTree, other: PyTree) -> PyTree:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b).astype(b.dtype), chosen, other)


def is_failure(status: Any) -> Any:
    """Whether a status leaves no point to go on from."""
    return (status >= Status.INFEASIBLE) & (status <= Status.COLLAPSED)


def begin(chart: Chart, start: PyTree) -> Search:
    flat = jax.eval_shape(lambda: ravel_pytree(chart.difference(start, start))[0])
    zero, none, pair = jnp.zeros((), flat.dtype), jnp.int32(0), jnp.zeros((2, flat.size), flat.dtype)
    pairs = jnp.zeros((_MEMORY, *pair.shape), flat.dtype)
    start = jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.result_type(leaf)), start)
    return Search(
        point=start,
        found=Evaluation(zero - jnp.inf, start, none, zero + jnp.nan),
        trial=start,
        steps=none - 1,
        distance=zero + jnp.inf,
        failure=none,
        trace=jnp.full(TRACE_LENGTH, jnp.nan, flat.dtype),
        step=pair,
        move=pair,
        fraction=zero + 1,
        memory=_Memory(pairs, pairs, jnp.zeros(_MEMORY, flat.dtype), none),
        radius=zero + _LOCAL / 4,
        gain=zero,
        shortest=zero + jnp.inf,
        idle=none,
    )


def advance(chart: Chart, old: Search, found: Evaluation, accelerate: Any) -> Search:
    """Accept or reject `old.trial`, given its evaluation, and choose the next one."""
    tangent = chart.difference(old.trial, found.image)
    flat, unravel = ravel_pytree(tangent)
    step = jnp.stack([flat, ravel_pytree(chart.lower(old.trial, tangent))[0]])
    eps, first, leapt = jnp.finfo(flat.dtype).eps, old.steps < 0, old.fraction == 0
    usable = jnp.isfinite(step).all() & ~is_failure(found.verdict)

    # Where the objective's own rounding hides the change, the slopes at both ends tell its sign.
    noise = chart.rounding(old.point)
    rise = found.objective - old.found.objective
    hidden = rise > -16 * (noise + eps * jnp.abs(old.found.objective))
    uphill = (rise > 0) | (hidden & (~leapt | (_inner(old.move, old.step + step) > 0)))
    accepted = first | (uphill & (usable | ~leapt))

    moved, change = _length(old.move), old.step - step
    informative = ~first & usable & jnp.isfinite(rise) & (moved < _LOCAL)
    curved = _inner(old.move, change) > 1e-6 * moved**2
    memory = old.memory.remember(old.move, change, informative & curved & (moved > 0))
    secant = jnp.where(informative & curved, moved / _length(change), 1e3)
    gain = jnp.where(first | ~informative, jnp.maximum(old.gain, 1), jnp.maximum(0.7 * old.gain, secant))

    point, kept, step = select(accepted, (old.trial, found, step), (old.point, old.found, old.step))
    length = _length(step)
    # Without curvature the objective is still opening up along the last move, as it does beside a saddle.
    leap = memory.leap(step) + jnp.where(accepted & informative & ~curved, 2, 0) * jnp.nan_to_num(old.move)
    reach = _length(leap)
    radius = jnp.where(accepted, jnp.clip(3 * moved, old.radius, _LOCAL * 0.9), moved / 4)
    radius = jnp.where(leapt, radius, jnp.maximum(old.radius, jnp.minimum(2 * length, _LOCAL / 4)))
    leaps = accelerate & (length < radius) & (reach > 0) & (_inner(leap, step) > 0) & (accepted | leapt)
    leaps &= (memory.count > 0) | informative
    fraction = jnp.where(leaps, 0, jnp.where(accepted | leapt, 1, old.fraction / 2))
    move = jnp.where(leaps, jnp.minimum(1, radius / reach) * leap, fraction * step)
    trial = select(fraction == 1, kept.image, chart.displace(point, unravel(move[0])))

    idle = jnp.where(length < 0.9 * old.shortest, 0, old.idle + 1)
    at_rounding = ((idle >= 5) & (length < 4 * noise)) | ((idle >= 30) & (length < 100 * noise))
    # One step shows no rate, so it must be far shorter to count.
    distance = jnp.fmax(reach, length * jnp.where(first | (moved >= _LOCAL), 1e3, gain))
    broke = jnp.where(is_failure(found.verdict), found.verdict, Status.INFEASIBLE)
    stalled = jnp.where(~leaps & (fraction < 0.5**_HALVINGS), Status.STALLED, 0)
    new = Search(
        point=point,
        found=kept,
        trial=trial,
        steps=old.steps + 1,
        distance=jnp.where(at_rounding, 0, distance),
        failure=jnp.where(accepted & ~usable, broke, stalled),
        trace=old.trace.at[jnp.minimum(old.steps + 1, TRACE_LENGTH - 1)].set(kept.objective),
        step=step,
        move=move,
        fraction=fraction,
        memory=memory,
        radius=radius,
        gain=gain,
        shortest=jnp.where(idle == 0, length, old.shortest),
        idle=idle,
    )
    return jax.tree.map(lambda leaf, like: leaf.astype(like.dtype), new, old)


def attach_gradient(chart: Chart, point: PyTree, image_of: Any) -> PyTree:
    """A fixed point of `image_of`, with derivatives in whatever that closes over, by implicit differentiation."""
    point = jax.lax.stop_gradient(point)
    origin, unravel = ravel_pytree(jax.lax.stop_gradient(chart.difference(point, point)))

    def shortfall(offset: Array) -> Array:
        return offset - ravel_pytree(chart.difference(point, image_of(chart.displace(point, unravel(offset)))))[0]

    def tangent_solve(product: Any, right: Array) -> Array:
        if len(right) > _DENSE_SOLVE:
            accuracy = float(jnp.finfo(right.dtype).eps) ** 0.7
            return jax.scipy.sparse.linalg.gmres(product, right, tol=accuracy, restart=40, maxiter=50)[0]
        return jnp.linalg.solve(jax.lax.map(product, jnp.eye(len(right), dtype=right.dtype)).T, right)

    offset = jax.lax.custom_root(shortfall, jnp.zeros_like(origin), lambda _, zero: zero, tangent_solve)
    return chart.displace(point, unravel(offset))
