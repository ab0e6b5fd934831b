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

_LOCAL = 0.25  # the length below which a step says something about the curvature at the next point
_FLAT = 1e-6  # the least curvature that counts as any
_UNKNOWN_GAIN = 1e3  # assumed until two steps show a rate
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
    """The plain step from `point`."""
    move: Array
    """From `point` to `trial`."""
    moved: Array
    fraction: Array
    """The share of the plain step that leads to `trial`, or 0 for a leap."""
    memory: Array
    """Recent moves, and the changes of the plain step along them: shape (2, slots, n)."""
    remembered: Array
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


def select(condition: Array, chosen: PyTree, other: PyTree) -> PyTree:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b).astype(b.dtype), chosen, other)


def _like(tree: PyTree, model: PyTree) -> PyTree:
    return jax.tree.map(lambda leaf, other: jnp.asarray(leaf, other.dtype), tree, model)


def is_failure(status: Any) -> Any:
    """Whether a status leaves no point to go on from."""
    return (status >= Status.INFEASIBLE) & (status <= Status.COLLAPSED)


def begin(chart: Chart, start: PyTree, accelerate: bool = True) -> Search:
    """A search whose first evaluation is to be at `start`."""
    flat = jax.eval_shape(lambda: ravel_pytree(chart.difference(start, start))[0])
    zero, none, nothing = jnp.zeros((), flat.dtype), jnp.int32(0), jnp.zeros(flat.size, flat.dtype)
    # Each slot costs two products with the metric per step.
    slots = 1 if not accelerate else 16 if flat.size <= 512 else 8 if flat.size <= 2048 else 4
    start = jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.result_type(leaf)), start)
    return Search(
        point=start,
        found=Evaluation(zero - jnp.inf, start, none, zero + jnp.nan),
        trial=start,
        steps=none - 1,
        distance=zero + jnp.inf,
        failure=none,
        trace=jnp.full(TRACE_LENGTH, jnp.nan, flat.dtype),
        step=nothing,
        move=nothing,
        moved=zero + jnp.inf,
        fraction=zero + 1,
        memory=jnp.zeros((2, slots, flat.size), flat.dtype),
        remembered=none,
        radius=zero + _LOCAL / 4,
        gain=zero + 1,
        shortest=zero + jnp.inf,
        idle=none,
    )


def _quasi_newton(gram: Array, step: Array, newest: Array) -> Array:
    """The estimated way to the fixed point, by the two-loop recursion.

    Vectors are coefficients over the remembered moves, their changes and two more, whose inner products are `gram`.
    """
    slots = len(gram) // 2 - 1
    basis, curvatures = jnp.eye(len(gram), dtype=gram.dtype), jnp.diagonal(gram, slots)[:slots]
    weights = jnp.where(curvatures > _FLAT * jnp.diagonal(gram)[:slots], 1 / curvatures, 0)

    def undo(vector: Array, slot: Array) -> tuple[Array, Array]:
        share = weights[slot] * (gram[slot] @ vector)
        return vector - share * basis[slots + slot], share

    def redo(vector: Array, item: tuple[Array, Array]) -> tuple[Array, None]:
        slot, share = item
        return vector + (share - weights[slot] * (gram[slots + slot] @ vector)) * basis[slot], None

    order = (newest + 1 + jnp.arange(slots, dtype=jnp.int32)) % slots
    vector, shares = jax.lax.scan(undo, step, order, reverse=True)
    return jax.lax.scan(redo, vector, (order, shares))[0]


def advance(chart: Chart, old: Search, found: Evaluation, accelerate: Any) -> Search:
    """Accept or reject `old.trial`, given its evaluation, and choose the next one."""
    step, unravel = ravel_pytree(chart.difference(old.trial, found.image))
    eps, first, leapt = jnp.finfo(step.dtype).eps, old.steps < 0, old.fraction == 0
    rise = found.objective - old.found.objective
    usable = jnp.isfinite(step).all() & ~is_failure(found.verdict)
    informative = usable & jnp.isfinite(rise) & (old.moved < _LOCAL)

    # All inner products are taken anew in one metric. Mixing metrics swamps the small curvatures that matter.
    slots = old.memory.shape[1]
    slot = (old.remembered - 1 + informative) % slots
    memory = old.memory.at[:, slot].set(
        jnp.where(informative, jnp.stack([old.move, old.step - step]), old.memory[:, slot])
    )
    vectors = jnp.concatenate([memory.reshape(2 * slots, -1), jnp.stack([old.step, jnp.where(usable, step, 0)])])
    base = select(usable & jnp.isfinite(rise) | first, old.trial, old.point)
    gram = vectors @ jax.vmap(lambda vector: ravel_pytree(chart.lower(base, unravel(vector)))[0])(vectors).T

    # Where the objective's own rounding hides the change, the slopes at both ends tell its sign.
    noise = chart.rounding(old.point)
    hidden = rise > -16 * (noise + eps * jnp.abs(old.found.objective))
    hidden = hidden if getattr(chart, "ascends", True) else jnp.isfinite(rise)
    uphill = (rise > 0) | (hidden & (~leapt | (gram[slot, -2] + gram[slot, -1] > 0)))
    accepted = first | (uphill & (usable | ~leapt))
    point, kept, step = select(accepted, (old.trial, found, step), (old.point, old.found, old.step))

    positions = jnp.arange(len(gram))
    plain = (positions == len(gram) - 2 + accepted).astype(step.dtype)
    curved = gram[slot, slots + slot] > _FLAT * gram[slot, slot]
    # Without curvature the objective is still opening up along the last move, as it does beside a saddle.
    leap = _quasi_newton(gram, plain, slot) + 2 * (accepted & informative & ~curved) * (positions == slot)
    length, reach = jnp.sqrt(jnp.abs(plain @ gram @ plain)), jnp.sqrt(jnp.abs(leap @ gram @ leap))
    radius = jnp.where(accepted, jnp.clip(3 * old.moved, old.radius, 0.9 * _LOCAL), old.moved / 4)
    radius = jnp.where(leapt, radius, jnp.maximum(old.radius, jnp.minimum(2 * length, _LOCAL / 4)))
    leaps = accelerate & (slots > 1) & (length < radius) & (leap @ gram @ plain > 0) & (accepted | leapt)
    leaps &= old.remembered + informative > 0
    fraction = jnp.where(leaps, 0, jnp.where(accepted | leapt, 1, old.fraction / 2))
    move = jnp.where(leaps, (jnp.minimum(1, radius / reach) * leap) @ vectors, fraction * step)

    secant = jnp.where(curved, jnp.sqrt(gram[slot, slot] / gram[slots + slot, slots + slot]), _UNKNOWN_GAIN)
    gain = jnp.where(informative, jnp.fmax(0.7 * old.gain, secant), old.gain)
    distance = jnp.fmax(reach, length * jnp.where(old.moved < _LOCAL, gain, _UNKNOWN_GAIN))
    distance = jnp.where(jnp.isnan(distance), jnp.inf, distance)

    # Beside a boundary the metric vanishes, so a step away from it is long only as seen from its far end.
    def from_far_end() -> Array:
        back = chart.difference(kept.image, point)
        return jnp.sqrt(jnp.abs(ravel_pytree(back)[0] @ ravel_pytree(chart.lower(kept.image, back))[0]))

    far = jax.lax.cond(jnp.abs(step).max(initial=0) > 100 * length, from_far_end, lambda: length)
    idle = jnp.where(length < 0.9 * old.shortest, 0, old.idle + 1)
    at_rounding = ((idle >= 5) & (length < 4 * noise)) | ((idle >= 30) & (length < 100 * noise))
    broke = jnp.where(is_failure(found.verdict), found.verdict, Status.INFEASIBLE)
    stalled = jnp.where(~leaps & (fraction < 0.5**_HALVINGS), Status.STALLED, 0)
    new = Search(
        point=point,
        found=kept,
        trial=jax.lax.cond(
            fraction == 1, lambda: kept.image, lambda: _like(chart.displace(point, unravel(move)), kept.image)
        ),
        steps=old.steps + 1,
        distance=jnp.where(far > 2 * length + noise, jnp.fmax(far, distance), jnp.where(at_rounding, 0, distance)),
        failure=jnp.where(accepted & ~usable, broke, stalled),
        trace=old.trace.at[jnp.minimum(old.steps + 1, TRACE_LENGTH - 1)].set(kept.objective),
        step=step,
        move=move,
        moved=jnp.where(leaps, jnp.minimum(reach, radius), fraction * length),
        fraction=fraction,
        memory=memory,
        remembered=old.remembered + informative,
        radius=radius,
        gain=gain,
        shortest=jnp.where(idle == 0, length, old.shortest),
        idle=idle,
    )
    return _like(new, old)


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
