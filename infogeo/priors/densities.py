"""A prior's log-density in each system of coordinates."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.core
import jax.numpy as jnp
from jax import Array

from infogeo.families import naming
from infogeo.families.exponential import ExponentialFamily
from infogeo.families.frame import Frame
from infogeo.geometry.pointwise import map_items, map_points, poison
from infogeo.numerics.precision import Precision, evaluate, is_traced, is_tracing
from infogeo.priors.coordinates import constrain_log_jacobian, log_jacobian, named_log_volume
from infogeo.priors.kernel import Kernel, cancels


def eagerly_if_concrete(*inputs: Any) -> Any:
    """A context in which work on constants is done at once, and checked, even inside a caller's transform."""
    return contextlib.nullcontext() if any(map(is_traced, jax.tree.leaves(inputs))) else jax.core.eval_context()


def penalty(prior: Any, theta: Array) -> Array:
    return prior._checked(prior._penalty(theta), theta)


def in_natural(prior: Any, theta: Array) -> Array:
    density = prior._checked(prior._log_density(theta), theta)
    return poison(density, prior.family._keeps_digits(theta)) if prior.family._has_given_psi else density


def in_expectation(prior: Any, eta: Array) -> Array:
    theta = map_points(prior.family._to_natural, eta)
    return -map_points(prior.family._log_volume, theta) - penalty(prior, theta)


def in_unconstrained(prior: Any, free: Array) -> Array:
    jacobians = map_points(functools.partial(constrain_log_jacobian, prior.family), free)
    return in_natural(prior, map_points(prior.family._constrain, free)) + jacobians


def in_chart(owner: tuple[Any, Callable[..., Any]], point: Array) -> Array:
    prior, function = owner

    def to_natural(point: Array) -> Array:
        theta = jnp.asarray(function(point), point.dtype)
        if theta.size != prior.dim:
            raise ValueError(f"coordinates must return {prior.dim} numbers, but returns shape {theta.shape}.")
        return theta.reshape(-1)

    return in_natural(prior, map_points(to_natural, point)) + map_points(
        functools.partial(log_jacobian, to_natural), point
    )


def shifted(prior: Any, shift: Array) -> Any:
    """The prior on x − shift, for a family with movable columns and one reference."""
    family, frame = prior.family, Frame(-shift, jnp.ones_like(shift))
    if (named := prior.named_reference) is None:
        return prior._with(reference=family._move_natural(prior.reference, frame)[0])
    return prior._with(reference=family._natural(**family._move_params(named, frame)), named=None)


def location(prior: Any) -> Array:
    """The reference's mean in the movable columns, near which θ keeps its digits."""
    return jax.lax.stop_gradient(prior.family._location(prior.family._to_expectation(prior.reference)))


def centred(prior: Any) -> tuple[Any, Frame | None]:
    """The prior in a frame at its reference, and that frame; or as it is, if it has no such frame."""
    family = prior.family
    if not (
        isinstance(family, ExponentialFamily)
        and getattr(prior.reference, "ndim", 0) == 1
        and family.observation is None
        and family._movable.any()
    ):
        return prior, None
    shift = location(prior)
    return shifted(prior, shift), Frame(shift, jnp.ones_like(shift))


def in_named(prior: Any, params: dict[str, Array]) -> Array:
    family, ranks = (
        prior.family,
        {name: len(shape) for name, shape in naming.parameter_shapes(prior.family).items()},
    )
    prior, frame = centred(prior)
    if frame is not None:
        params = map_items(lambda **own: family._move_params(own, frame.inverse()), params, ranks)
    theta = map_items(family._natural, params, ranks)
    return map_points(functools.partial(named_log_volume, family), theta) - penalty(prior, theta)


def _constant_kernel(prior: Any, point: Any) -> Kernel | None:
    """The fast form of a conjugate prior that a caller's transform holds constant."""
    simple = prior.is_conjugate and isinstance(prior.family, ExponentialFamily)
    if not (simple and is_tracing() and getattr(prior.reference, "ndim", 0) == 1) or any(
        map(is_traced, jax.tree.leaves(prior))
    ):
        return None
    with eagerly_if_concrete(prior):
        kernel = evaluate(Kernel.of, prior)
    return None if cancels(kernel.scale, Precision.of(point).dtype) else kernel


def in_coordinates(prior: Any, point: Any, coordinates: str) -> Any:
    if coordinates == "natural" and (kernel := _constant_kernel(prior, point)):
        return evaluate(Kernel.log_density, kernel, point)
    family, known = prior.family, {"natural": in_natural}
    known |= {"expectation": in_expectation} if hasattr(family, "_to_natural") else {}
    known |= {"unconstrained": in_unconstrained} if hasattr(family, "_constrain") else {}
    if coordinates not in known:
        raise ValueError(
            f"coordinates must be a function or, on this manifold, one of {list(known)}, not {coordinates!r}. "
            "Named parameters are given as a dict."
        )
    return evaluate(known[coordinates], prior, point)


def explain(family: Any, point: Any, coordinates: Any) -> None:
    """Raise the reason why a density is NaN at concrete points."""
    if isinstance(point, dict):
        family.natural(**point)
    elif coordinates == "natural":
        family._require_inside(point, "theta")
    elif coordinates == "expectation":
        family.to_natural(point)
    if isinstance(point, dict) or coordinates != "expectation":
        raise ValueError(
            "The prior cannot be evaluated here: the point maps outside the domain, or its divergence from the "
            "references or its volume cannot be computed, as when their nodes do not cover its density, or psi's "
            "second derivative has lost its digits."
        )
