"""The m-step of a mixture whose components share some parameters, or have some held fixed."""

import numbers
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from infogeo.families.exponential import ExponentialFamily
from infogeo.families.frame import Frame
from infogeo.families.naming import parameter_shapes, shaped_params
from infogeo.families.normal import Gaussian
from infogeo.models.placed import Placed, recentred
from infogeo.numerics.module import Module
from infogeo.numerics.newton import Root, match_gradient
from infogeo.numerics.precision import as_leaf, evaluate
from infogeo.numerics.status import Status


class Constraint(Module):
    frozen: dict[str, Any]
    """Named parameters, with a leading axis over the components."""

    def solve(self, family: Any, stack: Placed, counts: Array, etas: Array) -> tuple[Frame, Root]:
        """The constrained points nearest to the mean statistics `etas`, with their new frames."""
        raise NotImplementedError

    def held(self, family: Any, components: int) -> int:
        """How many free parameters the constraint removes."""
        raise NotImplementedError

    def _frozen_in(self, family: ExponentialFamily, stack: Placed, frames: Frame) -> dict[str, Array]:
        """The stack's named parameters in `frames`, with the frozen values in place."""
        named = jax.vmap(lambda one: one.params(family))(stack) | self.frozen
        return jax.vmap(lambda own, frame: family._move_params(own, frame.inverse()))(named, frames)


class GaussianConstraint(Constraint):
    """Closed forms for a shared spread, and for a frozen mean or spread."""

    tied: bool = eqx.field(static=True)

    def solve(self, family: Gaussian, stack: Placed, counts: Array, etas: Array) -> tuple[Frame, Root]:
        frames, etas = jax.vmap(lambda frame, eta: recentred(family, frame, eta))(stack.frame, etas)
        means, central = etas[:, : family.size], jax.vmap(family._central)(etas)
        if "mean" in self.frozen:
            fixed = self.frozen["mean"].reshape(means.shape)
            gaps = means - (fixed - frames.shift) / frames.scale
            central += jax.vmap(family._cross)(gaps, gaps)
            frames = Frame(jax.lax.stop_gradient(fixed), frames.scale)
            means = (fixed - frames.shift) / frames.scale
        if family.spread_name in self.frozen:
            spreads = self._frozen_in(family, stack, frames)[family.spread_name]
            thetas = jax.vmap(family._from_moments)(means, spreads)
            return frames, Root(thetas, jnp.where(jax.vmap(family._contains)(thetas), 0, Status.INFEASIBLE))
        if self.tied:
            central = jnp.broadcast_to(counts @ central / counts.sum(), central.shape)
        etas = jnp.concatenate([means, central + jax.vmap(family._cross)(means, means)], axis=1)
        return frames, jax.vmap(family._legendre)(etas, stack.theta)

    def held(self, family: Gaussian, components: int) -> int:
        spreads = components if family.spread_name in self.frozen else (components - 1) * self.tied
        return components * family.size * ("mean" in self.frozen) + spreads * (family.dim - family.size)


class NaturalConstraint(Constraint):
    """Any family's entries of θ, shared or frozen. The m-step stays convex, and Newton's method solves it."""

    shared_entries: tuple[int, ...] = eqx.field(static=True)
    frozen_entries: tuple[int, ...] = eqx.field(static=True)

    def solve(self, family: ExponentialFamily, stack: Placed, counts: Array, etas: Array) -> tuple[Frame, Root]:
        frames, etas = jax.vmap(lambda frame, eta: recentred(family, frame, eta))(stack.frame, etas)
        shared, frozen = (np.isin(np.arange(family.dim), own) for own in (self.shared_entries, self.frozen_entries))
        # Entry [k, i] of the stack is entry places[k, i] of one vector of free parameters.
        numbering = np.arange(stack.theta.size).reshape(stack.theta.shape)
        sources, places = np.unique(np.where(shared, numbering[0], numbering)[:, ~frozen], return_inverse=True)
        start = stack.theta
        if self.frozen:
            given = jax.vmap(lambda named: family._natural(**named))(self._frozen_in(family, stack, frames))
            start = jnp.where(frozen, given, start)
        if frozen.all():
            return frames, Root(start, jnp.zeros(len(counts), jnp.int32))
        shares = counts / counts.sum() + jnp.finfo(counts.dtype).eps ** 2  # an empty component stays put

        def spread_out(free: Array) -> Array:
            return start.at[:, ~frozen].set(free[places.reshape(len(counts), -1)])

        guess = jax.lax.stop_gradient(start).ravel()[sources]
        root = match_gradient(
            lambda free: shares @ jax.vmap(family._psi)(spread_out(free)),
            jax.grad(lambda free: shares @ jnp.sum(spread_out(free) * etas, 1))(guess),
            guess,
            lambda free: jax.vmap(family._admits)(spread_out(free)).all(),
        )
        return frames, Root(spread_out(root.value), jnp.full(len(counts), root.status))

    def held(self, family: ExponentialFamily, components: int) -> int:
        return (components - 1) * len(self.shared_entries) + components * len(self.frozen_entries)


def _dependence(family: ExponentialFamily, wobble: Array) -> dict[str, Array]:
    """Which entries of θ each named parameter depends on, read off its gradient at a generic point."""
    example = jnp.asarray(family.example, wobble.dtype)
    theta = example + wobble / jnp.sqrt(jnp.abs(wobble @ family._metric_product(example, wobble))) / 8

    def blend(theta: Array) -> dict[str, Array]:
        named = family._params(theta)
        return {
            name: value.ravel() @ jnp.cos(jnp.arange(value.size, dtype=theta.dtype))
            for name, value in named.items()
        }

    return {name: slope != 0 for name, slope in jax.jacrev(blend)(theta).items()}


def _entries(family: ExponentialFamily, names: Any) -> tuple[int, ...]:
    """The entries of θ that these parameters, or positions in θ, amount to."""
    entries = {int(name) for name in names if not isinstance(name, str)}
    if not entries <= set(range(family.dim)):
        raise ValueError(f"shared names entries {sorted(entries)} of theta, which has only {family.dim}.")
    if names := [name for name in names if isinstance(name, str)]:
        with jax.ensure_compile_time_eval():
            depends = evaluate(_dependence, family, np.sin(1.0 + np.arange(family.dim)))
        used = np.flatnonzero(np.any([depends[name] for name in names], axis=0))
        if len(used) > sum(np.prod(parameter_shapes(family)[name], dtype=int) for name in names):
            raise ValueError(
                f"{family.name} cannot share or freeze {names} alone: only parameters that amount to some entries "
                "of theta can be."
            )
        entries |= set(used.tolist())
    return tuple(sorted(entries))


def constraint_on(
    family: ExponentialFamily, shared: tuple[Any, ...], frozen: dict[str, Any], components: int
) -> Constraint:
    shapes = parameter_shapes(family)
    if isinstance(family, Gaussian):
        shared = tuple(family.spread_name if name == "covariance" else name for name in shared)
    for name in (*shared, *frozen):
        if name not in shapes and not isinstance(name, numbers.Integral):
            raise ValueError(
                f"{family.name} has no parameter {name!r} to share or freeze; it has {sorted(shapes)}."
            )
    shared = tuple(name for name in shared if name not in frozen)
    values = shaped_params(frozen, {name: (components, *shapes[name]) for name in frozen}, "frozen", exact=True)
    values = {name: as_leaf(value) for name, value in values.items()}
    if isinstance(family, Gaussian) and set(shared) <= {family.spread_name}:
        return GaussianConstraint(values, bool(shared))
    return NaturalConstraint(values, _entries(family, shared), _entries(family, frozen))
