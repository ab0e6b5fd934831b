"""An exponential family as a model: the e-step sums T, and the m-step is the Legendre map."""

import functools
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import PyTree

from infogeo.families.exponential import ExponentialFamily
from infogeo.families.frame import Frame
from infogeo.families.normal import FullNormal, Gaussian
from infogeo.geometry.pointwise import poison
from infogeo.geometry.potential import GivenPotential
from infogeo.models import contractions, missing
from infogeo.models.constraints import Constraint, constraint_on
from infogeo.models.degeneracy import explain_degenerate
from infogeo.models.model import Evaluated, Form, Layout, Model, Step, Summary
from infogeo.models.placed import Placed, recentred
from infogeo.models.pseudo import Fading, Pull, bind_prior
from infogeo.models.rows import Block, Rows, weighted_spread
from infogeo.numerics.fixed_point import select
from infogeo.numerics.newton import Expansion, Root
from infogeo.numerics.status import Status

_CHECKED_DIM = 64  # up to this dimension a leap in a bare ψ is checked against its metric


class FamilyModel(Model):
    """Its params are a `Placed` point, and its statistics Σ weight · T in that point's frame."""

    family: ExponentialFamily
    gaps: int = eqx.field(static=True, default=0)
    constraint: Constraint | None = None

    # The data

    def adapted(self, layout: Layout) -> Model:
        super().adapted(layout)
        if layout.covariates is not None or layout.offset:
            raise ValueError("covariates and offset are for a Regression, not for a family.")
        family = self.family._reading(layout.shape)
        if family.event_shape != layout.shape and (family.columns,) != (layout.shape or (1,)):
            expected = f"(rows, {', '.join(map(str, family.event_shape))})" if family.event_shape else "(rows,)"
            hint = (
                "" if family.event_shape else " For a copy of it per column, use ig.Independent(family, columns)."
            )
            raise ValueError(
                f"{family.name} expects data of shape {expected}, one row per observation, but a row has shape "
                f"{layout.shape}.{hint}"
            )
        is_set = family is self.family and layout.gaps == self.gaps
        return self if is_set else FamilyModel(family, layout.gaps, self.constraint)

    def readable(self, block: Block) -> Array:
        x = block.x
        inside = self.family._supported(x) & ~jnp.isinf(x)
        if self.family._movable.all():
            return inside
        # On the boundary of the support a statistic is infinite, and no fit exists.
        finite = jnp.isfinite(self.family._statistics(x, True).sum(0) + self.family._log_bases(x, True))
        return inside & (finite | ~inside.all(0))

    def needs(self, column: int) -> str:
        return self.family._support_of(column)

    def explain_failure(self, sample: Block, names: list[str]) -> str | None:
        return explain_degenerate(self.family, sample, names)

    def width(self, layout: Layout) -> int:
        columns = self.family.columns
        if layout.gaps and isinstance(self.family, FullNormal):
            return 4 * (layout.gaps**2 + columns) + self.family.dim
        return 2 * columns if self._is_wide else self.family.dim + columns

    @property
    def _is_wide(self) -> bool:
        return isinstance(self.family, FullNormal) and self.family.columns > contractions.WIDE

    # The e-step

    def _measure(self, frame: Frame, x: Array) -> Array:
        return frame.measure(x) if self.family._movable.any() else x

    def _read(self, params: Placed, block: Block) -> tuple[Array, missing.Gaps | None]:
        z, thetas = self._measure(params.frame, block.x), params.theta[None]
        return z, missing.integrate(self.family, thetas, params.frame, z, self.gaps) if self.gaps else None

    def _log_prob(self, params: Placed, z: Array, gaps: missing.Gaps | None) -> Array:
        products = self.family._dot_statistics(params.theta, z, gaps is not None) - params.log_normalizer
        return products if gaps is None else products + gaps.log_integral[0]

    def _statistics(self, weights: Array, z: Array, gaps: missing.Gaps | None) -> Array:
        sums = self.family._sum_statistics(weights, z, gaps is not None)
        return sums if gaps is None else sums + gaps.added(weights[None])[0]

    def log_prob(self, params: Placed, block: Block) -> Array:
        return self._log_prob(params, *self._read(params, block))

    def statistics(self, params: Placed, block: Block) -> Array:
        return self._statistics(block.weights, *self._read(params, block))

    def summarise(self, params: Placed, block: Block) -> Summary:
        read, weights = self._read(params, block), block.weights
        return Summary(self._log_prob(params, *read) @ weights, weights.sum(), self._statistics(weights, *read))

    def log_base(self, block: Block) -> Array:
        return self.family._log_bases(block.x, True)

    def _common_frame(self, stack: Placed) -> tuple[Frame, Array, Array]:
        """A frame amid the components, the size of the terms that cancel in it for each, and the most allowed."""
        shifts = jax.lax.stop_gradient(stack.frame.shift)
        common = Frame((shifts.min(0) + shifts.max(0)) / 2, stack.frame.scale[0])

        def cancellation(one: Placed) -> Array:
            origin = self.family._move_expectation(jnp.zeros_like(one.theta), common.within(one.frame))
            return jnp.abs(one.theta) @ jnp.abs(origin)

        limit = 1e6 if shifts.dtype == jnp.float64 else 500 * self.family.columns**0.5
        return common, jax.vmap(cancellation)(jax.lax.stop_gradient(stack)), jnp.asarray(limit, shifts.dtype)

    def _product_form(self, stack: Placed, common: Frame, cancellation: Array) -> Form:
        """All components in one frame, so that a block is one T and two matrix products."""
        family, gaps = self.family, self.gaps > 0
        thetas, constants = jax.vmap(lambda one: family._move_natural(one.theta, one.frame.within(common)))(stack)
        constants -= jax.vmap(lambda one: one.log_normalizer)(stack)

        shift, factor = common.shift[:, None], 1 / common.scale[:, None]

        def measure(x: Array) -> Array:  # with its factor made outside the pass, so that XLA forms T only once
            return (x - shift) * factor if family._movable.any() else x

        given = family, thetas, measure
        dot, sums, packed = contractions.by_features(*given, True) if gaps else contractions.fastest(*given)

        def evaluate(block: Block) -> Evaluated:
            log_prob = dot(block.x) + constants[:, None]
            if not gaps:
                return Evaluated(log_prob, functools.partial(sums, block.x))
            more = missing.integrate(family, thetas, common, measure(block.x), self.gaps)
            return Evaluated(
                log_prob + more.log_integral, lambda weights: packed(sums(block.x, weights)) + more.added(weights)
            )

        def move_home(one: Placed, sums: Array, count: Array, cancellation: Array) -> Array:
            eta = family._move_expectation(sums / jnp.where(count > 0, count, 1), common.within(one.frame))
            # A variance that shrinks below the rounding of this frame must not cancel to below 0.
            return count * (eta + 8 * jnp.finfo(eta.dtype).eps * cancellation * (one.eta - eta))

        def finish(sums: PyTree, counts: Array) -> Array:
            return jax.vmap(move_home)(stack, sums if gaps else packed(sums), counts, cancellation)

        return Form(evaluate, finish)

    def with_form(self, stack: Placed, use: Callable[[Form], Any], local: bool = False) -> Any:
        own_frames = super().with_form
        if not self.family._movable.any():
            return use(self._product_form(stack, jax.tree.map(lambda leaf: leaf[0], stack.frame), 0 * stack.psi))
        if local or (self._is_wide and self.gaps):
            return own_frames(stack, use)
        common, cancellation, limit = self._common_frame(stack)
        return jax.lax.cond(
            cancellation.max() < limit,
            lambda: use(self._product_form(stack, common, cancellation)),
            lambda: own_frames(stack, use),
        )

    # The m-step

    def _target(self, params: Placed, summary: Summary, prior: Pull | None) -> tuple[Array, Array]:
        """The count and the mean statistic of the data and the prior together."""
        count, sums = summary.weight, summary.statistics
        if prior is not None:
            count, sums = jax.tree.map(jnp.add, (count, sums), prior.pseudo(self.family, params, count, sums))
        return count, jnp.where(count > 0, sums / jnp.where(count > 0, count, 1), params.eta)

    def _solve(self, params: Placed, eta: Array, start: Array) -> tuple[Frame, Root]:
        frame, eta = recentred(self.family, params.frame, eta)
        return frame, self.family._legendre(eta, start)

    def _step(self, params: Placed, summary: Summary, prior: Pull | None, frame: Frame, root: Root) -> Step:
        exists = root.status <= Status.BOUNDARY
        status = jnp.where(exists, root.status, Status.UNBOUNDED)
        if prior is not None:
            held = exists & prior.holds_up(self.family, params, summary.weight)
            status = jnp.where(held, Status.AT_RESOLUTION, status)
        frame, theta = select(exists, (frame, root.value), (params.frame, params.theta))
        return Step(Placed.at(self.family, frame, theta), status.astype(jnp.int32))

    def update(self, params: Placed, summary: Summary, prior: Pull | None) -> Step:
        # From the example, since a search that starts beside the boundary cannot tell that it is there.
        start = jnp.asarray(self.family.example, params.theta.dtype)
        eta = self._target(params, summary, prior)[1]
        return self._step(params, summary, prior, *self._solve(params, eta, start))

    def update_stack(self, stack: Placed, summaries: Summary, priors: Any) -> Step:
        counts, etas = jax.vmap(self._target)(stack, summaries, priors)
        if self.constraint is None:
            frames, roots = jax.vmap(self._solve)(stack, etas, jax.lax.stop_gradient(stack.theta))
        else:
            frames, roots = self.constraint.solve(self.family, stack, counts, etas)
        return jax.vmap(self._step)(stack, summaries, priors, frames, roots)

    def constrained(self, shared: tuple[Any, ...], frozen: dict[str, Any], components: int) -> Model:
        return FamilyModel(self.family, self.gaps, constraint_on(self.family, shared, frozen, components))

    def conformed(self, stack: Placed, weights: Array) -> Placed:
        if self.constraint is None:
            return stack
        return self.update_stack(stack, Summary(0 * weights, weights, weights[:, None] * stack.eta), None).params

    def stack_parameters(self, params: Placed, components: int) -> int:
        held = 0 if self.constraint is None else self.constraint.held(self.family, components)
        return components * self.family.dim - held

    # Starts

    @property
    def rough_steps(self) -> int:
        return 8 if self.gaps else 1

    def initial(self, sample: Rows, key: Array, attempt: Array) -> Placed:
        return self.pilot_fit(sample, key).params

    def template(self, sample: Rows, key: Array) -> Placed:
        block = jax.lax.stop_gradient(sample.flat())
        mean, spread = weighted_spread(block.x, block.weights)
        # A power of two scales without rounding.
        scale = jnp.ldexp(jnp.ones_like(spread), jnp.frexp(self.family._scale(spread))[1] - 1)
        frame = Frame(jnp.where(self.family._movable, mean, 0), scale)
        return Placed.at(self.family, frame, jnp.asarray(self.family.example, mean.dtype))

    def landmarks(self, params: Placed, block: Block) -> Array:
        return self.family._landmarks(self._measure(params.frame, block.x), self.gaps > 0)

    def near(self, params: Placed, row: Block) -> Placed:
        shift = jnp.where(self.family._movable & ~jnp.isnan(row.x), row.x, params.frame.shift)
        return params._replace(frame=Frame(shift, params.frame.scale))

    # Priors

    def component_prior(self, params: Placed, sample: Rows, strength: Array, unit: Array) -> Pull:
        return Fading.around(self.family, params, sample.flat(), strength, unit)

    def bind(self, prior: Any, like: Placed) -> Pull:
        return bind_prior(self.family, prior, like)

    def penalty(self, params: Placed, summary: Summary, prior: Pull) -> Array:
        return prior.penalty(self.family, params)

    # The chart: θ in the base point's frame

    def difference(self, base: Placed, params: Placed) -> Array:
        return params.theta_in(self.family, base.frame) - base.theta

    def displace(self, base: Placed, tangent: Array) -> Placed:
        theta = base.theta + tangent
        here, there = jax.lax.stop_gradient((base.theta, theta))
        inside = self.family._admits(there)
        if _has_bare_psi(self.family) and self.family.dim <= _CHECKED_DIM:
            both = jax.vmap(lambda point: Expansion.at(self.family._psi, point))(jnp.stack([here, there]))
            ends = [jax.tree.map(lambda leaf, end=end: leaf[end], both) for end in (0, 1)]
            inside &= jax.lax.stop_gradient(ends[0].trusts(ends[1])) | jnp.all(here == there)
        return Placed.at(self.family, base.frame, poison(theta, inside))

    def lower(self, base: Placed, tangent: Array) -> Array:
        return self.family._covariance_times(base.theta, base.eta, tangent)

    def rounding(self, params: Placed) -> Array:
        return self.family._rounding(params.theta, params.eta, params.psi)

    def stack_rounding(self, stack: Placed) -> Array:
        _, cancellation, limit = self._common_frame(stack)
        shared = jnp.where(cancellation.max() < limit, cancellation.max(), 0)
        return super().stack_rounding(stack) + jnp.finfo(limit.dtype).eps * shared

    # Results

    def named(self, params: Placed) -> dict[str, Array]:
        return params.params(self.family)

    def placed(self, named: dict[str, Array], like: Placed) -> Placed:
        point = Placed.from_params(self.family, named, like.frame)
        return poison(point, self.family._contains(jax.lax.stop_gradient(point.theta)))

    def final_status(self, params: Placed, status: Array) -> Array:
        if not (self.gaps and isinstance(self.family, FullNormal)):
            return status
        return missing.singular_status(self.family, params.theta, status)

    def describe(self, status: Status, params: Placed) -> str | None:
        if status == Status.BOUNDARY and isinstance(self.family, FullNormal):
            return (
                "The maximum does not exist: the covariance tends to a singular one. A prior gives a regular fit."
            )
        return None

    def implied(self, params: Placed) -> Array:
        return params.eta

    def expected_cells(self, params: Placed, block: Block) -> Array:
        z = self._measure(params.frame, block.x)
        return missing.expected_cells(self.family, params.theta, params.frame, z, max(self.gaps, 1))

    def as_cells(self, expected: Array) -> Array:
        return missing.as_cells(self.family, expected)

    def free_parameters(self, params: Placed) -> int:
        return self.family.dim

    def draws_from(self, key: Array, stack: Placed, labels: Array) -> Array:
        if not isinstance(self.family, Gaussian):
            return super().draws_from(key, stack, labels)
        z = self.family._sample_each(key, stack.theta, labels)
        return (stack.frame.shift[labels] + stack.frame.scale[labels] * z).reshape(-1, *self.family.event_shape)

    def draw(self, key: Array, params: Placed) -> Array:
        z = self.family._sample(key, params.theta).astype(params.theta.dtype)
        return params.frame.shift.reshape(z.shape) + params.frame.scale.reshape(z.shape) * z


def _has_bare_psi(family: ExponentialFamily) -> bool:
    """Whether any part of the family has a domain that can only be checked locally."""
    parts = jax.tree.leaves(family, is_leaf=lambda part: isinstance(part, GivenPotential))
    return any(isinstance(part, GivenPotential) and part.domain is None for part in parts)
