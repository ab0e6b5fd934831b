"""Priors with no pseudo-observations of their own, and the binding of a user's prior to a fit.

Such a prior hands the m-step a count c and the sums c·η − ∇P. The step is then a natural-gradient step on the
penalised likelihood, damped by c, and its fixed point is the mode.
"""

from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from infogeo.families.exponential import ExponentialFamily
from infogeo.models.placed import Placed, raw_frame, recentred
from infogeo.models.pseudo import Conjugate, Pull
from infogeo.numerics.fixed_point import select
from infogeo.numerics.status import Status
from infogeo.priors.prior import Prior, effective_strength, penalty
from infogeo.priors.references import Densities, References

_MOST_RAISES = 48
# Multiples of the strength at which data and reference are blended. The weak ones lift a start off the boundary,
# where the metric vanishes and every step looks negligible.
_STRONG, _WEAK = 4.0 ** np.arange(8), 16.0 ** np.arange(-10, 0)


def _solved(family: ExponentialFamily, point: Placed, eta: Array) -> tuple[Placed, Array]:
    """The point whose mean statistic, in the frame of `point`, is η; and whether there is one."""
    frame, eta = recentred(family, point.frame, eta)
    root = family._legendre(eta, point.theta)
    return Placed.at(family, frame, root.value), root.status <= Status.BOUNDARY


def _damped(
    family: ExponentialFamily, point: Placed, count: Array, sums: Array, slope: Array, damping: Array
) -> tuple[Array, Array]:
    """The pseudo-observations of a penalty with this slope, with the damping raised until the step has room."""
    fixed = jax.lax.stop_gradient((point, count, sums, slope))

    def too_bold(carry: tuple[Array, Array]) -> Array:
        (point, count, sums, slope), (damping, raises) = fixed, carry
        eta = (sums + damping * point.eta - 1.25 * slope) / (count + damping)
        return ~_solved(family, point, eta)[1] & (raises < _MOST_RAISES)

    def raised(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        return 3 * carry[0] + fixed[1] / 8, carry[1] + 1

    damping = jax.lax.while_loop(too_bold, raised, (jax.lax.stop_gradient(damping), jnp.int32(0)))[0]
    return damping, damping * point.eta - slope


def _has_run_away(point: Placed) -> Array:
    """Whether the point is narrower than rounding can tell, so that only an unbounded objective led there."""
    eps = jnp.finfo(point.theta.dtype).eps
    return (jnp.abs(point.theta).max() > eps**-2) | (eps * jnp.abs(point.theta * point.eta).max() > 2e-3)


class Firth(Pull):
    """Jeffreys' prior as a density in θ: the penalty is −½ log det g."""

    no_mode: ClassVar[str] = (
        "No mode exists: under Jeffreys' prior in natural coordinates the objective rises all the way to the "
        "boundary. There are too few rows, or they are all alike. Give an ig.Prior with a strength above 0."
    )

    def penalty(self, family: ExponentialFamily, point: Placed) -> Array:
        return -family._log_volume(point.theta)

    def pseudo(self, family: ExponentialFamily, point: Placed, count: Array, sums: Array) -> tuple[Array, Array]:
        slope = -jax.grad(family._log_volume)(point.theta)
        added, extra = _damped(family, point, count, sums, slope, jnp.ones_like(count))
        # With too few rows the volume wins as the scale grows, along the ray from θ to 0.
        shrink = jnp.finfo(count.dtype).eps ** (np.arange(3, dtype=count.dtype) / 3)
        ray = jax.lax.stop_gradient(jnp.outer(shrink, point.theta))
        volumes = jax.vmap(family._log_volume)(ray)
        objectives = ray @ sums - count * jax.vmap(family._psi)(ray) + volumes
        noise = 16 * jnp.finfo(count.dtype).eps * jnp.abs(volumes).max()
        opens_up = jnp.all(jnp.diff(objectives) > -noise) & (volumes[2] > volumes[1] + 1)
        return added, jnp.where(opens_up | _has_run_away(point), jnp.nan, extra)


class Proximal(Pull):
    """Any (δ, α)-prior, around one reference or several."""

    references: Placed
    """With a leading axis. For references outside the family, their one projection."""
    shares: Array
    strength: Array
    alpha: Array | None
    """None for 1."""
    fixed_delta: float | None = eqx.field(static=True)
    free_delta: Array | None
    densities: Densities | None = None
    explores: bool = eqx.field(static=True, default=False)
    """Whether it leaves a local mode for a better point between the data and the references."""
    may_cut_off: bool = eqx.field(static=True, default=True)
    """Whether the penalty can be infinite inside the domain."""
    recalled: Array | None = None
    """If true, the next point must be one between the data and the references, inside the support."""

    @property
    def delta(self) -> Any:
        return self.free_delta if self.fixed_delta is None else self.fixed_delta

    def divergence(self, family: ExponentialFamily, point: Placed) -> Array:
        if self.densities is not None:
            return self.densities._divergence(
                family, point.theta_in(family, raw_frame(family, point.psi.dtype)), self.delta
            )
        if self.fixed_delta == 0:
            return self.shares @ jax.vmap(
                lambda one: Conjugate(one, self.strength, self.strength)._divergence(family, point)
            )(self.references)
        thetas = jax.vmap(lambda one: one.theta_in(family, point.frame))(self.references)
        return self.shares @ family._divergence(point.theta, thetas, self.delta)

    def _cost(self, divergence: Array) -> Array:
        return penalty(divergence, self.strength, 1.0 if self.alpha is None else self.alpha)

    def penalty(self, family: ExponentialFamily, point: Placed) -> Array:
        return self._cost(self.divergence(family, point))

    def _mean(self, family: ExponentialFamily, point: Placed) -> Array:
        return self.shares @ jax.vmap(lambda one: one.eta_in(family, point.frame))(self.references)

    def _step(
        self, family: ExponentialFamily, point: Placed, count: Array, sums: Array
    ) -> tuple[Array, Array, Array]:
        """Pseudo-observations from the slope here, and the penalty here."""
        divergence, slope = jax.value_and_grad(
            lambda theta: self.divergence(family, Placed.at(family, point.frame, theta))
        )(point.theta)
        alpha = 1.0 if self.alpha is None else self.alpha
        pull = effective_strength(divergence, self.strength, alpha)
        stiffness = 2 * jnp.maximum(alpha - 1, 0) * pull * divergence  # of the wall where the support ends
        if self.fixed_delta == 0:
            added, extra = pull * (1 + stiffness), pull * (self._mean(family, point) + stiffness * point.eta)
        else:
            overlap = jnp.maximum(1 - self.delta * (1 - self.delta) * divergence, 0)
            added, extra = _damped(family, point, count, sums, pull * slope, pull * (overlap + stiffness))
        return added, extra, self._cost(divergence)

    def _best_blend(
        self, family: ExponentialFamily, point: Placed, count: Array, sums: Array
    ) -> tuple[Array, Array]:
        """The strength at which the conjugate prior's mode has the highest objective, and that objective."""
        mean = self._mean(family, point)

        def objective(strength: Array) -> Array:
            blend, exists = _solved(family, point, (sums + strength * mean) / (count + strength))
            eta = family._move_expectation(sums / jnp.where(count > 0, count, 1), point.frame.within(blend.frame))
            value = count * (blend.theta @ eta - blend.psi) - self.penalty(family, blend)
            return jnp.where(exists & ~jnp.isnan(value), value, -jnp.inf)

        ladder = np.append(_WEAK, _STRONG) if self.explores else _STRONG
        overwhelming = (count + self.strength) * jnp.finfo(count.dtype).eps ** -2
        strengths = jnp.append(self.strength * ladder.astype(count.dtype), overwhelming)
        objectives = jax.lax.map(objective, strengths)
        return strengths[jnp.argmax(objectives)], objectives.max()

    def pseudo(self, family: ExponentialFamily, point: Placed, count: Array, sums: Array) -> tuple[Array, Array]:
        added, extra, cost = self._step(family, point, count, sums)
        extra = jnp.where(_has_run_away(point), jnp.nan, extra)
        if not (self.explores or self.may_cut_off):
            return added, extra
        fixed, point, count, sums, cost = jax.lax.stop_gradient((self, point, count, sums, cost))
        strength, best = fixed._best_blend(family, point, count, sums)
        leaps = ~jnp.isfinite(cost) if self.recalled is None else self.recalled | ~jnp.isfinite(cost)
        if self.explores:
            here = point.theta @ sums - count * point.psi - cost
            terms = (count + self.strength) * (1 + jnp.abs(point.psi) + jnp.abs(point.theta) @ jnp.abs(point.eta))
            leaps |= best > here + 256 * jnp.finfo(here.dtype).eps * (terms + jnp.abs(here))
        return select(leaps, (strength, strength * fixed._mean(family, point)), (added, extra))


def place_references(
    family: ExponentialFamily, named: dict[str, Array] | None, theta: Array, like: Placed
) -> Placed:
    """One reference in the fit's units, from its names where θ may have lost digits."""
    if named is None or not family._movable.any():
        return Placed.at(family, raw_frame(family, like.theta.dtype), theta)
    return Placed.from_params(family, named, like.frame)


def pull_of(prior: Prior, references: Placed, explores: bool = False) -> Proximal:
    """The prior's numbers, around references with a leading axis."""
    shares = getattr(prior.reference, "shares", None) if isinstance(prior.reference, References) else None
    return Proximal(
        references,
        jnp.ones(1, references.psi.dtype) if shares is None else shares,
        jnp.where(prior._is_valid(), prior.strength, jnp.nan),
        prior.free_alpha,
        prior.fixed_delta,
        prior.free_delta,
        prior.reference if isinstance(prior.reference, Densities) else None,
        explores,
        prior.fixed_delta is None or not (prior.free_alpha is None or prior.heavy_tailed),
    )


def require_on(family: Any, other: Any) -> None:
    """Raise unless a prior's family is the one that is being fitted."""
    built_in = getattr(family, "observation", None) is None and getattr(family, "potential", None) is None
    alike = type(other) is type(family) and other.dim == family.dim
    if not alike or (built_in and jax.tree.structure(other) != jax.tree.structure(family)):
        raise ValueError(f"The prior is on another family than the {family.name} that is being fitted.")


def bind(family: ExponentialFamily, prior: Any, like: Placed, explores: bool = True) -> Pull:
    if isinstance(prior, str) and prior == "firth":
        return Firth()
    if not isinstance(prior, Prior):
        raise ValueError(f'prior must be "auto", "firth", None or an ig.Prior, not {prior!r}.')
    require_on(family, prior.family)
    if prior.is_batch:
        raise ValueError(
            f"The prior has {len(prior.reference)} references, one for each component of a mixture. For several "
            "references to one family, use ig.References."
        )
    if isinstance(prior.reference, Densities):
        named, points = None, family._to_natural(prior.reference._mean_statistic(family))[None]
    else:
        named, points = prior.named_reference, prior._points
    if points.ndim == 1:
        named, points = jax.tree.map(lambda leaf: leaf[None], (named, points))
    pull = pull_of(
        prior, jax.vmap(lambda named, theta: place_references(family, named, theta, like))(named, points), explores
    )
    if prior.is_conjugate and not hasattr(prior.reference, "weights"):
        return Conjugate(
            jax.tree.map(lambda leaf: leaf[0], pull.references), pull.strength, jnp.ones_like(pull.strength)
        )
    return pull
