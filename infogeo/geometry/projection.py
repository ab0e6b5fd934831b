"""The e- and m-projections of a point on a submanifold, and their alternation between two."""

import dataclasses
import warnings
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from infogeo.geometry.descent import Coordinates, search_from
from infogeo.geometry.pointwise import as_vectors, map_items, poison
from infogeo.geometry.submanifolds import Curved, MFlat
from infogeo.numerics.detached import detached
from infogeo.numerics.fixed_point import Evaluation, attach_gradient
from infogeo.numerics.module import Module
from infogeo.numerics.precision import Precision, as_array, evaluate, is_traced, is_tracing
from infogeo.numerics.status import FitWarning, Status

_ENDINGS = {
    Status.BOUNDARY: "lies on the boundary, where a parameter is infinite; the result is a point next to it",
    Status.MAX_STEPS: "was not reached before the steps ran out",
    Status.STALLED: "was not found: no step lowers the divergence, as happens at an edge of the submanifold",
    Status.UNIDENTIFIED: "is not isolated: other points of the submanifold are as close",
}


class Solution(Module):
    """A solver's result. `status` is a `Status` after an eager call on one problem, and otherwise an array."""

    status: Any

    @property
    def converged(self) -> Any:
        return self.status == Status.CONVERGED


class Projection(Solution):
    """The closest point of a submanifold. Its numbers are NaN where none was found."""

    point: Any
    """Its θ."""
    coordinates: Any
    """Its coordinates in the submanifold."""
    divergence: Any
    """The Kullback–Leibler divergence that was minimised."""


class Alternation(Solution):
    """The pair of points at which alternating projection ended."""

    data_point: Any
    model_point: Any
    coordinates: Any
    """Of `model_point` in the model manifold."""
    divergence: Any
    """KL(data_point‖model_point)."""
    trace: Any
    """The divergence after the first e-step, and after each m-step and e-step that follow. Traced, NaN pads it."""
    steps: Any


def _has_point(status: Array) -> Array:
    return (status <= Status.BOUNDARY) | (status == Status.UNIDENTIFIED)


def _require_submanifold(value: Any, name: str) -> None:
    if not isinstance(value, Curved):
        raise TypeError(f"{name} must be an ig.EFlat, ig.MFlat or ig.Curved, not {type(value).__name__}.")


def _reported(result: Any, subject: str, expected: Status = Status.CONVERGED) -> Any:
    """An eager result, after a warning if any of its statuses is not the expected one."""
    statuses = np.asarray(result.status)
    irregular = np.argwhere((statuses != Status.CONVERGED) & (statuses != expected))
    if len(irregular):
        ending = _ENDINGS.get(Status(int(statuses[tuple(irregular[0])])), "does not exist")
        place = f" at index {irregular[0].tolist()} (one of {len(irregular)} such)" if statuses.ndim else ""
        warnings.warn(f"{subject}{place} {ending}.", FitWarning, stacklevel=4)
    return result if statuses.ndim else dataclasses.replace(result, status=Status(int(statuses)))


def _project_each(owner: tuple[Curved, float], arrays: dict[str, Array]) -> Projection:
    onto, delta = owner

    def one(p: Array, start: Array | None = None) -> tuple[Array, Array, Array]:
        point, (coordinates, status) = onto._project(p, delta, start)
        status = jnp.where(onto.ambient._contains(jax.lax.stop_gradient(p)), status, Status.INFEASIBLE)
        return status, point, coordinates

    status, point, coordinates = map_items(one, arrays, dict.fromkeys(arrays, 1))
    divergence = onto.ambient._divergence(jnp.broadcast_to(arrays["p"], point.shape), point, delta)
    return poison(Projection(status, point, coordinates, divergence), _has_point(status))


def _project(p: Any, onto: Curved, delta: float, start: Any) -> Projection:
    _require_submanifold(onto, "onto")
    arrays = {"p": as_vectors(p, onto.ambient.dim, "p")}
    if start is not None:
        arrays["start"] = as_vectors(start, onto.dim, "start")
    result = evaluate(_project_each, (onto, delta), arrays)
    if is_tracing():
        return result
    if (np.asarray(result.status) == Status.INFEASIBLE).any():
        onto.ambient._require_inside(arrays["p"], "p")
        if start is not None:
            onto._require_inside(arrays["start"], "start")
    return _reported(result, "The projection")


def e_project(p: Any, onto: Curved, start: Any = None) -> Projection:
    """The q in `onto` that minimises KL(q‖p), with implicit derivatives. It broadcasts over leading axes of p.

    On an `MFlat` it is unique. Elsewhere it is the best of several local searches around the submanifold's
    example, or the one downhill of the coordinates `start`.
    """
    return _project(p, onto, 0.0, start)


def m_project(p: Any, onto: Curved, start: Any = None) -> Projection:
    """The q in `onto` that minimises KL(p‖q), with implicit derivatives. It broadcasts over leading axes of p.

    On an `EFlat` it is unique. Elsewhere it is the best of several local searches around the submanifold's
    example, or the one downhill of the coordinates `start`.
    """
    return _project(p, onto, 1.0, start)


class _Pair(Coordinates):
    """The model's coordinates, with the data manifold's carried along as the start of its next projection."""

    def difference(self, base: Any, params: Any) -> Array:
        return params[0] - base[0]

    def displace(self, base: Any, tangent: Array) -> Any:
        return base[0] + tangent, base[1]

    def lower(self, base: Any, tangent: Array) -> Array:
        return super().lower(base[0], tangent)

    def rounding(self, params: Any) -> Array:
        return super().rounding(params[0])


def _alternate(owner: tuple[Curved, Curved, bool, Any], start: Array, tol: Array) -> Alternation:
    data, model, accelerate, max_steps = owner
    family, chart = model.ambient, _Pair(model)

    def sweep(pair: tuple[Array, Array | None]) -> Evaluation:
        u, v = pair
        p = model._embed(u)
        s, e_step = data._project(p, 0.0, v)
        m_step = model._project(s, 1.0, u)[1]
        divergence = jnp.where(model._contains(u), family._divergence(s, p, 1.0), jnp.nan)
        drifts = ~(jnp.abs(model._log_volume(m_step.value) - model._log_volume(u)) < 0.02)
        # A data manifold on the boundary is ordinary: any table with an empty cell gives one.
        found = _has_point(e_step.status) & _has_point(m_step.status) & jnp.isfinite(divergence)
        verdict = jnp.where(found, jnp.where(drifts, Status.BOUNDARY, m_step.status), Status.INFEASIBLE)
        image = m_step.value, None if v is None else e_step.value
        return Evaluation(jnp.where(found, -divergence, jnp.nan), image, verdict.astype(jnp.int32), divergence)

    def run(start: Array) -> tuple[Any, Array, Array, Array]:
        u = model._project(start, 1.0)[1].value if len(start) == family.dim else start
        v = None if isinstance(data, MFlat) else data._project(model._embed(u), 0.0)[1].value
        search = search_from(chart, (u, v), sweep, tol, max_steps, accelerate)
        return search.point, search.status(tol), -search.trace, search.steps

    pair, status, trace, steps = detached(run, start)
    inside = (family if len(start) == family.dim else model)._contains(jax.lax.stop_gradient(start))
    status = jnp.where(inside, status, Status.INFEASIBLE)

    def image_of(pair: Any) -> Any:
        # One scoring step has the m-step's fixed points, and needs no search inside the derivative.
        s = data._project(model._embed(pair[0]), 0.0, pair[1])[0]
        return pair[0] - model._metric_solve(pair[0], jax.grad(model._loss(s, 1.0))(pair[0])), pair[1]

    u, v = attach_gradient(chart, pair, image_of)
    p = model._embed(u)
    s = data._project(p, 0.0, v)[0]
    result = Alternation(status, s, p, u, family._divergence(s, p, 1.0), trace, steps)
    return poison(result, _has_point(status) | (status == Status.MAX_STEPS))


def alternate(
    data_manifold: Curved,
    model_manifold: Curved,
    start: Any,
    *,
    tol: float | None = None,
    max_steps: int = 2000,
    accelerate: bool = False,
) -> Alternation:
    """Lower KL(s‖p) by turns: e-project p on the data manifold to get s, then m-project s on the model's.

    The divergence never rises, but the limit need not be a minimum, even between flat manifolds: try several
    starts. Derivatives are implicit, so they need a limit that is isolated.

    Args:
        data_manifold: Where s lies.
        model_manifold: Where p lies. Both are submanifolds of one family.
        start: The first p: a θ, which is m-projected on the model manifold, or the model's fewer coordinates.
        tol: The estimated Fisher distance to the limit at which to stop: 1e-9 in float64 and 2e-5 in float32 by
            default. 0 runs exactly `max_steps`.
        max_steps: The most pairs of projections.
        accelerate: Whether to extrapolate, as `ig.fit` does. The steps are then no longer EM's.
    """
    _require_submanifold(data_manifold, "data_manifold")
    _require_submanifold(model_manifold, "model_manifold")
    family = model_manifold.ambient
    if type(data_manifold.ambient) is not type(family) or data_manifold.ambient.dim != family.dim:
        raise ValueError("The two manifolds must lie in the same family.")
    if model_manifold.dim == 0:
        raise ValueError("The model manifold is a single point. Use ig.e_project on the data manifold.")
    start = as_array(start, "start")
    if start.ndim > 1 or start.size not in (family.dim, model_manifold.dim):
        sizes = f"{family.dim} natural parameters or {model_manifold.dim} coordinates"
        raise ValueError(f"start must hold {sizes}, but has shape {start.shape}.")
    start = start.reshape(-1)
    if any(not is_traced(number) and not number >= 0 for number in (tol or 0, max_steps)):
        raise ValueError(f"tol and max_steps must be at least 0, but are {tol} and {max_steps}.")
    if tol is None:
        tol = 1e-9 if Precision.of(start).dtype == np.float64 else 2e-5
    limit = max_steps if is_traced(max_steps) else np.asarray(min(max_steps, 2**31 - 1), np.int32)
    result = evaluate(_alternate, (data_manifold, model_manifold, bool(accelerate), limit), start, as_array(tol))
    if is_tracing():
        return result
    if int(result.status) == Status.INFEASIBLE:
        (family if len(start) == family.dim else model_manifold)._require_inside(start, "start")
    result = dataclasses.replace(result, trace=result.trace[: int(result.steps) + 1], steps=int(result.steps))
    return _reported(result, "The closest pair", Status.MAX_STEPS if tol == 0 else Status.CONVERGED)
