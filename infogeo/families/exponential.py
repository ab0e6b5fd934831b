"""Exponential families: p(x | θ) = h(x) · exp(θ·T(x) − ψ(θ))."""

import math
from collections.abc import Callable
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from infogeo.families import naming, scoring
from infogeo.families.frame import Frame
from infogeo.families.observation import GivenObservation
from infogeo.families.overlap import LogPartition
from infogeo.geometry.pointwise import POINT, VECTOR, as_vectors, has_nan, pointwise, poison
from infogeo.geometry.potential import GivenPotential
from infogeo.numerics.linalg import total
from infogeo.numerics.precision import evaluate
from infogeo.numerics.rounding import least_accuracy


class ExponentialFamily(LogPartition):
    """The family with log-partition ψ. The geometry needs only ψ; fitting needs the statistic T.

    Args:
        psi: A JAX function from the natural parameters θ, to a scalar.
        example: Any point of the domain. If it is a PyTree, such as a dict, the functions here take θ in that
            form and `statistic` returns it. Points stay flat vectors; `natural` and `params` translate.
        statistic: T, of one observation. The identity by default.
        log_base: log h, of one observation, and −inf outside the support. Zero by default.
        domain: θ ↦ whether it is in the domain.
        sampler: (key, θ) ↦ one observation.
        event_shape: The shape of one observation, where the data should not decide it.

    A built-in family is a subclass. Its underscored methods take one point θ, and either one observation
    `x` or a block `z` of shape (columns, rows). With `gaps`, a NaN in the block is a missing cell.
    """

    observation: GivenObservation | None = eqx.field(default=None, kw_only=True)

    support: ClassVar[str] = "a finite statistic and base measure"
    """What an observation needs, as error messages put it."""

    def __init__(
        self,
        psi: Callable[..., Any],
        example: Any,
        statistic: Callable[..., Any] | None = None,
        log_base: Callable[..., Any] | None = None,
        domain: Callable[..., Any] | None = None,
        sampler: Callable[..., Any] | None = None,
        event_shape: tuple[int, ...] | None = None,
    ):
        self.potential = GivenPotential(psi, example, domain)
        self.observation = GivenObservation(
            statistic, log_base, sampler, self.dim, event_shape, self.potential.layout
        )

    @staticmethod
    def from_statistic(
        statistic: Callable[..., Any], support: Any, log_base: Callable[..., Any] | None = None, example: Any = None
    ) -> "ExponentialFamily":
        """The family with this T, whose ψ is summed or integrated. A θ where that is not accurate is refused.

        Args:
            statistic: T, of one observation.
            support: `ig.Interval(lower, upper)`, `ig.Integers(lower, upper)`, or a list or array of states.
            log_base: log h, of one observation. Zero by default.
            example: Any point of the domain. By default a few simple ones are tried.
        """
        from infogeo.families.integrated import FromStatistic  # a subclass of this class

        return FromStatistic(statistic, support, log_base, example)

    def check(self, theta: Any = None, support: Any = None) -> None:
        """Raise a ValueError that says what is wrong with this family at θ, the example by default.

        ψ must be finite, convex, rightly differentiated and minimal. The density must integrate to 1 with the
        moments that ψ gives, on `support` or else on one of the usual ones, and the sampler must agree.
        """
        from infogeo.families.checks import check  # builds on a subclass of this class

        check(self, theta, support)

    # One observation

    @property
    def _observed(self) -> GivenObservation:
        assert self.observation is not None
        return self.observation

    @property
    def name(self) -> str:
        return type(self).__name__

    @property
    def event_shape(self) -> tuple[int, ...]:
        """The shape of one observation."""
        if self._observed.event_shape is None:
            raise ValueError("The statistic does not take a number. Give the family an `event_shape`.")
        return self._observed.event_shape

    @property
    def columns(self) -> int:
        return math.prod(self.event_shape)

    @property
    def _placeholder(self) -> Any:
        """What stands in for a missing observation. Its T must be finite, or gradients turn NaN."""
        return 1 / (self.columns + 1)

    def _reading(self, shape: tuple[int, ...]) -> "ExponentialFamily":
        """This family on observations of this shape. Only a user's family leaves that open."""
        if self.observation is None or self.observation.event_shape == shape:
            return self
        return eqx.tree_at(lambda family: family.observation, self, self.observation.shaped(shape))

    def _statistic(self, x: Array) -> Array:
        return self._observed.statistic(x)

    def _log_base(self, x: Array) -> Array:
        return jnp.zeros((), x.dtype) if self.observation is None else self.observation.log_measure(x)

    def _supports(self, x: Array) -> Array:
        """Whether x is in the support or on its boundary."""
        return ~jnp.isnan(self._statistic(x)).any() & (self._log_base(x) > -jnp.inf)

    def _log_density(self, theta: Array, x: Array) -> Array:
        """log p(x | θ) for a complete observation in the support."""
        statistic = self._statistic(x)
        terms = theta * jnp.where(jnp.isinf(statistic) & (theta == 0), 0, statistic)
        psi, log_base = self._psi(theta), self._log_base(x)
        density = total(terms) - psi + log_base
        if self.potential is None:  # where these terms cancel, a built-in family has a closed form
            return density
        error = jnp.finfo(theta.dtype).eps * (total(jnp.abs(terms)) + jnp.abs(psi) + jnp.abs(log_base)) / 2
        return poison(density, ~(error > least_accuracy(theta.dtype) * (1 + jnp.abs(density))))

    def _log_marginal(self, theta: Array, x: Array) -> Array:
        """`_log_density` with the NaN cells integrated out, where `_supported` allows them."""
        missing = jnp.isnan(x).any()
        filled = jnp.where(missing, jnp.asarray(self._placeholder, x.dtype), x)
        return jnp.where(missing, 0, self._log_density(theta, filled))

    def _sample(self, key: Array, theta: Array) -> Array:
        return self._observed.draw(key, theta)

    # A block of observations

    def _each_row(self, function: Callable[[Array], Array], z: Array, missing: Any = None) -> Array:
        """`function` of each row, stacked along the last axis; `missing`, if given, where a row is empty."""
        if missing is None:
            return jax.vmap(lambda x: function(x.reshape(self.event_shape)), -1, -1)(z)
        empty = jnp.isnan(z).all(0)
        return jnp.where(empty, missing, self._each_row(function, jnp.where(empty, 1, z)))

    def _statistics(self, z: Array, gaps: bool = False) -> Array:
        """T, shape (dim, rows), with 0 for whatever involves a missing cell."""
        return self._each_row(self._statistic, z, 0 if gaps else None)

    def _log_bases(self, z: Array, gaps: bool = False) -> Array:
        return self._each_row(self._log_base, z, 0 if gaps else None)

    def _supported(self, z: Array) -> Array:
        """Which cells the family can read, shape (columns, rows). Missing ones count if it can skip them."""
        return jnp.broadcast_to(self._each_row(self._supports, z, True), z.shape)

    def _log_missing(self, theta: Array, z: Array) -> Array:
        """What integrating out each row's missing cells adds to θ·T. Its gradient is their expected T."""
        return jnp.isnan(z).all(0) * self._psi(theta)

    def _dot_statistics(self, theta: Array, z: Array, gaps: bool = False) -> Array:
        """θ·T of each row."""
        return theta @ self._statistics(z, gaps)

    def _sum_statistics(self, weights: Array, z: Array, gaps: bool = False) -> Array:
        """Σ weight · T over the rows."""
        return self._statistics(z, gaps) @ weights

    def _landmarks(self, z: Array, gaps: bool = False) -> Array:
        """The statistics that say where a row lies, by which starts group the rows; NaN where missing."""
        return self._each_row(self._statistic, z, jnp.nan if gaps else None)

    def _support_of(self, column: int) -> str:
        return f"{self.name} needs {self.support}"

    # What a fit keeps of a point, and reads off it

    def _psi_and_expectation(self, theta: Array) -> tuple[Array, Array]:
        return jax.value_and_grad(self._psi)(theta)

    def _covariance_times(self, theta: Array, eta: Array, v: Array) -> Array:
        """`_metric_product`, for a point whose η is at hand and whose mean is near 0."""
        return self._metric_product(theta, v)

    # Changes of units that map the family onto itself. By default there are none.

    @property
    def _movable(self) -> np.ndarray:
        """Which columns may be shifted and scaled."""
        return np.zeros(self.columns, bool)

    def _scale(self, spread: Array) -> Array:
        """The allowed scale nearest to these spreads of the columns."""
        return jnp.where(self._movable, spread, 1)

    def _location(self, eta: Array) -> Array:
        """The mean of each movable column, and 0 for the others."""
        return jnp.zeros(self.columns, eta.dtype)

    def _move_expectation(self, eta: Array, frame: Frame) -> Array:
        """The η of shift + scale · x. It is affine in η, as computed too."""
        return eta

    def _move_params(self, params: dict[str, Array], frame: Frame) -> dict[str, Array]:
        return params

    def _move_natural(self, theta: Array, frame: Frame) -> tuple[Array, Array]:
        """The θ′ of shift + scale · x, and the c with θ·T(x) = θ′·T(shift + scale · x) + c."""
        pulled = jax.value_and_grad(lambda eta: theta @ self._move_expectation(eta, frame.inverse()))
        return pulled(jnp.zeros_like(theta))[::-1]

    # Named parameters

    def _params(self, theta: Array) -> dict[str, Array]:
        layout = self.potential and self.potential.layout
        return {"theta": theta} if layout is None else layout.named(theta)

    def _natural(self, **params: Array) -> Array:
        layout = self.potential and self.potential.layout
        return params["theta"] if layout is None else layout.unnamed(params)

    def natural(self, **params: Any) -> Any:
        """θ from the usual parameters, named as in `params`."""
        return naming.natural(self, params)

    @pointwise(theta=POINT)
    def params(self, theta: Array) -> dict[str, Array]:
        """The usual parameters by name; `theta` itself for a family without names."""
        return self._params(theta)

    def _constrain(self, free: Array) -> Array:
        """A smooth bijection from all of ℝ^dim onto the domain."""
        raise ValueError("The domain of a family given as ψ is not known, so nothing maps onto it.")

    def _unconstrain(self, theta: Array) -> Array:
        raise ValueError("The domain of a family given as ψ is not known, so nothing maps onto it.")

    @pointwise(free=VECTOR)
    def constrain(self, free: Array) -> Array:
        """θ from `dim` unconstrained numbers, such as a network's outputs. It is a smooth bijection."""
        return self._constrain(free)

    @pointwise(theta=POINT)
    def unconstrain(self, theta: Array) -> Array:
        """The inverse of `constrain`."""
        return self._unconstrain(theta)

    # Densities

    def _entropy(self, theta: Array) -> Array:
        """Right where h = 1. A built-in family with another base measure overrides it."""
        if self.observation is not None and self.observation.log_base is not None:
            raise ValueError("The entropy needs the mean of log_base, which ψ does not determine.")
        return self._psi(theta) - theta @ self._to_expectation(theta)

    @pointwise(theta=POINT)
    def entropy(self, theta: Array) -> Array:
        """−E[log p(x)]. Refused for a user's family with a `log_base`, whose mean is unknown."""
        return self._entropy(theta)

    def log_prob(self, theta: Any, x: Any) -> Any:
        """log p(x | θ), broadcast. It is −inf outside the support; a NaN cell is missing and integrated out."""
        return scoring.log_prob(self, theta, x)

    def sample(self, key: Array, theta: Any, shape: int | tuple[int, ...] = ()) -> Any:
        """Draws of shape `shape + theta.shape[:-1] + event_shape`."""
        theta = as_vectors(theta, self.dim, "theta")
        shape = (shape,) if isinstance(shape, int) else tuple(shape)
        draws = evaluate(scoring.draw, (self, shape), key, theta)
        if has_nan(draws):
            self._require_inside(theta, "theta")
        return draws


class NamedFamily(ExponentialFamily):
    """The base of the built-in families, which define ψ and the rest as methods."""

    parameter_domain: ClassVar[str] = "finite parameters"
    """What `_contains` asks, as error messages put it."""

    def __init__(self):
        pass

    @property
    def event_shape(self) -> tuple[int, ...]:
        return ()

    @property
    def _bounds(self) -> tuple[Any, Any]:
        """The open box that is the domain: each entry of θ has a lower bound, an upper one or neither."""
        return -np.inf, np.inf

    def _edges(self, dtype: Any) -> tuple[np.ndarray, np.ndarray]:
        """The finite bound of each entry, and the side of it (±1, or 0 without one) that the domain is on."""
        lower, upper = (np.broadcast_to(bound, self.dim) for bound in self._bounds)
        side = np.isfinite(lower).astype(dtype) - np.isfinite(upper)
        return np.select([side > 0, side < 0], [lower, upper], 0).astype(dtype), side

    def _contains(self, p: Array) -> Array:
        edge, side = self._edges(p.dtype)
        return jnp.all(jnp.isfinite(p) & ((side * (p - edge) > 0) | (side == 0)))

    def _constrain(self, free: Array) -> Array:
        edge, side = self._edges(free.dtype)
        return jnp.where(side == 0, free, edge + side * jnp.exp(jnp.abs(side) * free))

    def _unconstrain(self, theta: Array) -> Array:
        edge, side = self._edges(theta.dtype)
        return jnp.where(side == 0, theta, jnp.log(jnp.where(side == 0, 1, side * (theta - edge))))

    def _why_outside(self, p: np.ndarray) -> str:
        return f"{self.name} needs {self.parameter_domain}"
