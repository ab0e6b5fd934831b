"""The (δ, α)-prior: closeness to a reference, traded against closeness to Jeffreys' measure."""

import copy
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from infogeo.families import naming
from infogeo.families.exponential import ExponentialFamily
from infogeo.geometry.dually_flat import DuallyFlat
from infogeo.geometry.pointwise import as_delta, as_vectors, has_nan, map_items, map_points, poison
from infogeo.numerics.detached import differentiated_as
from infogeo.numerics.module import Module
from infogeo.numerics.precision import as_array, as_callable, as_leaf, evaluate, is_traced, is_tracing
from infogeo.numerics.special import log1p_ratio
from infogeo.priors import bayes, densities
from infogeo.priors.kernel import conjugate_divergence
from infogeo.priors.normalising import Estimate, normalise
from infogeo.priors.projected import ProjectedPrior, require_within
from infogeo.priors.references import Densities, References, ReferenceSet, divergences, home_of
from infogeo.priors.summary import ReferenceSummary, summarise


def penalty(divergence: Array, strength: Array, alpha: Any) -> Array:
    """P(D) = log(1 + (1 − α)·c·D) / (1 − α), which is c·D at α = 1 and infinite outside the support."""
    infinite = jnp.isinf(divergence)
    scaled = strength * jnp.where(infinite, 0, divergence)
    outside = infinite & (strength > 0)
    if isinstance(alpha, float) and alpha == 1:
        return jnp.where(outside, jnp.inf, scaled)
    bend = (1 - alpha) * scaled
    outside |= bend <= -1
    return jnp.where(outside, jnp.inf, scaled * log1p_ratio(jnp.where(outside, 0, bend)))


def effective_strength(divergence: Array, strength: Array, alpha: Any) -> Array:
    """P′(D): the strength of the α = 1 prior that pulls as hard at this divergence."""
    return strength / (1 + (1 - alpha) * strength * divergence)


def _number(value: Any, name: str, least: float = -np.inf) -> Any:
    number = as_leaf(value)
    if number.ndim:
        raise ValueError(f"{name} must be one number, but has shape {number.shape}.")
    if not is_traced(number) and not (least <= number and np.isfinite(number)):
        bound = f" and at least {least:g}" if np.isfinite(least) else ""
        raise ValueError(f"{name} must be finite{bound}, but is {value}.")
    return number


class Named(NamedTuple):
    """A reference as it was named, since θ loses digits far from the origin, and the θ that it gave."""

    params: dict[str, Any]
    point: Any


def _read_points(family: Any, given: Any) -> tuple[Any, Named | None]:
    params = given if isinstance(given, dict) else getattr(given, "params", None)
    if not isinstance(params, dict):
        point = as_array(given, "reference")
        return as_leaf(as_vectors(point, home_of(family, point).dim, "reference")), None
    if not hasattr(family, "natural"):
        if len(params) != 1:
            raise ValueError(f"This manifold has no named parameters, but the reference names {sorted(params)}.")
        return _read_points(family, *params.values())
    params = family._completed(params) if hasattr(family, "_completed") else params
    point = as_leaf(family.natural(**params))
    if hasattr(family, "_natural"):
        params = naming.shaped_params(params, naming.parameter_shapes(family), "The reference")
    return point, Named({name: as_leaf(params[name]) for name in params}, point + 0)


class Prior(Module):
    """The density √det g(θ) · [1 + (1 − α)·c·D]^(−1/(1 − α)), with D = D_δ(θ, reference).

    Args:
        family: What the prior is on: a family, any manifold, or a `Mixture`.
        reference: θ, a dict of named parameters, a `Fit` or `References`. With a leading axis it gives one prior
            for each entry, such as for each component of a mixture.
        strength: c, in virtual observations. At 0 the prior is Jeffreys'.
        delta: Which divergence: 0 gives the conjugate prior and 1 the entropic one.
        alpha: The tails: exponential at 1, polynomial below it, and cut off above it.

    A concrete δ of 0, ½ or 1 and a concrete α of 1 pick closed forms, and are not leaves of the PyTree.
    """

    family: Any
    reference: Any
    named: Named | None
    strength: Any
    fixed_delta: float | None = eqx.field(static=True)
    free_delta: Any
    free_alpha: Any
    heavy_tailed: bool = eqx.field(static=True)
    """Whether α was known to be below 1 when the prior was made."""

    def __init__(self, family: Any, reference: Any, strength: Any = 1.0, delta: Any = 0.0, alpha: Any = 1.0):
        self.family = getattr(family, "geometry", family)
        if not hasattr(self.family, "_divergence"):
            raise TypeError(f"A prior is on a family, a manifold or a mixture, not on {family!r}.")
        self.strength, alpha = _number(strength, "strength", least=0), _number(alpha, "alpha")
        self.free_alpha = alpha if is_traced(alpha) or alpha != 1 else None
        self.heavy_tailed = not is_traced(alpha) and bool(alpha < 1)
        delta = as_delta(delta)
        self.fixed_delta, self.free_delta = (delta, None) if isinstance(delta, float) else (None, delta)
        self.reference, self.named = reference, None
        with densities.eagerly_if_concrete(self.family, reference):
            if isinstance(reference, References):
                points, self.named = _read_points(self.family, reference.points)
                self.reference = eqx.tree_at(
                    lambda given: given.points, reference, points.reshape(-1, points.shape[-1])
                )
            elif not isinstance(reference, Densities):
                self.reference, self.named = _read_points(self.family, reference)
            if not is_tracing():
                self._require_reference()
        if self._points is not None and self._points.ndim > 2:
            raise ValueError(f"reference may have one leading axis, but has shape {self._points.shape}.")

    @classmethod
    def jeffreys(cls, family: Any) -> "Prior":
        """Jeffreys' prior, √det g."""
        example = getattr(getattr(family, "geometry", family), "example", None)
        if example is None:
            raise ValueError("Jeffreys' prior needs a point of the manifold. Give the manifold an `example`.")
        return cls(family, example, strength=0.0)

    @classmethod
    def conjugate(cls, family: Any, reference: Any, strength: Any = 1.0) -> "Prior":
        """δ = 0 and α = 1: √det g · exp(−c·KL(reference‖θ))."""
        return cls(family, reference, strength)

    @classmethod
    def entropic(cls, family: Any, reference: Any, strength: Any = 1.0) -> "Prior":
        """δ = 1 and α = 1: √det g · exp(−c·KL(θ‖reference))."""
        return cls(family, reference, strength, delta=1.0)

    @classmethod
    def student(cls, family: Any, reference: Any, strength: Any = 1.0, dof: Any = 4.0, delta: Any = 0.0) -> "Prior":
        """α = 1 − 2/(dof + dim). On ψ = ½‖θ‖² it is Student's t, with scale matrix (1 + dim/dof)·I/c."""
        dof = _number(dof, "dof", least=0)
        return cls(family, reference, strength, delta, 1 - 2 / (dof + getattr(family, "geometry", family).dim))

    def _with(self, **fields: Any) -> "Prior":
        changed = copy.copy(self)
        for name, value in fields.items():
            object.__setattr__(changed, name, value)
        return changed

    # Its numbers

    @property
    def delta(self) -> Any:
        return self.free_delta if self.fixed_delta is None else self.fixed_delta

    @property
    def alpha(self) -> Any:
        return 1.0 if self.free_alpha is None else self.free_alpha

    @property
    def dim(self) -> int:
        return self.family.dim

    @property
    def is_conjugate(self) -> bool:
        return self.fixed_delta == 0 and self.free_alpha is None

    @property
    def is_batch(self) -> bool:
        """Whether it is one prior for each entry along the reference's leading axis."""
        return not isinstance(self.reference, ReferenceSet) and self.reference.ndim > 1

    @property
    def _points(self) -> Any:
        """The references as points, unless they lie outside every manifold."""
        return None if isinstance(self.reference, Densities) else getattr(self.reference, "points", self.reference)

    @property
    def named_reference(self) -> dict[str, Array] | None:
        """For compiled code: the reference with the digits that it was named with, unless it has since moved."""
        if self.named is None or not hasattr(self.family, "_natural"):
            return self.named and self.named.params
        points = jnp.asarray(self._points)
        derived = map_points(self.family._params, points)
        given = jax.lax.stop_gradient(
            {name: jnp.broadcast_to(self.named.params[name], derived[name].shape) for name in derived}
        )
        # An optimiser moves the reference alone, or with weight decay every leaf, each in its own way.
        again = map_items(self.family._natural, given, {name: given[name].ndim - points.ndim + 1 for name in given})
        agrees = jnp.abs(again - points).max() <= jnp.sqrt(jnp.finfo(points.dtype).eps) * (
            1 + jnp.abs(points).max()
        )
        fresh = jnp.all(points == self.named.point) & agrees
        return jax.tree.map(
            lambda own, other: differentiated_as(jnp.where(fresh, own, other), other), given, derived
        )

    @property
    def reference_params(self) -> dict[str, Any]:
        """The reference's parameters by name."""
        if self.named is None:
            return self.family.params(self._points)
        return evaluate(Prior.named_reference.fget, self)  # pyright: ignore

    def _anchor(self) -> Array:
        """A point of the manifold near the prior's mass."""
        points = self._points
        if points is None or points.shape[-1] != self.dim:
            return jnp.asarray(self.family.example, self.strength.dtype)
        return points[jnp.argmax(self.reference.weights)] if isinstance(self.reference, References) else points

    def _reduced(self) -> tuple["Prior", Any]:
        """For δ = 0 on a family: the prior around one reference that this is a multiple of, and the log of that."""
        if not isinstance(self.reference, ReferenceSet):
            return self, 0.0
        return self._around(self.family._to_natural(self.reference._mean_statistic(self.family)))

    def _around(self, projection: Array) -> tuple["Prior", Array]:
        offset = self._divergence(projection)
        strength = effective_strength(offset, self.strength, self.alpha)
        return self._with(reference=projection, named=None, strength=strength), -self._penalty(projection)

    def _is_valid(self) -> Array:
        """Whether its numbers are in range, which training may have changed."""
        if (points := self._points) is None:
            return self.strength >= 0
        inside = home_of(self.family, points)._contains_each(points)
        return inside.all() & (self.strength >= 0) & jnp.all(getattr(self.reference, "weights", 0) >= 0)

    def _require_reference(self) -> None:
        if self._points is not None:
            home_of(self.family, self._points)._require_inside(self._points, "reference")
        elif not isinstance(self.family, ExponentialFamily):
            raise TypeError("References given by their densities need a prior on an exponential family.")
        elif not np.isfinite(self.family.log_prob(self.family.example, self.reference.support)).all():
            raise ValueError(f"The references' nodes must lie in the support: {self.family._support_of(0)}.")

    def _require_valid(self) -> None:
        _number(self.strength, "strength", least=0)
        self._require_reference()

    # Densities. The underscored methods take any leading axes.

    def _divergence(self, theta: Array) -> Array:
        if isinstance(self.reference, ReferenceSet):
            return self.reference._divergence(self.family, theta, self.delta)
        if (
            self.fixed_delta == 0
            and isinstance(self.family, ExponentialFamily)
            and self.reference.shape[-1] == self.dim
        ):
            return conjugate_divergence(self.family, theta, self.reference, self.strength)
        return divergences(self.family, theta, self.reference, self.delta)

    def _penalty(self, theta: Array) -> Array:
        return penalty(self._divergence(theta), self.strength, self.alpha)

    def _log_density(self, theta: Array) -> Array:
        return map_points(self.family._log_volume, theta) - self._penalty(theta)

    def _integrand(self, points: Array) -> Array:
        """The log-density of rows of points; NaN outside the domain, and where rounding swamps it."""
        divergence, known = self._divergence(points), jax.vmap(self.family._contains)(points)
        cost = penalty(divergence, self.strength, self.alpha)
        if isinstance(self.family, DuallyFlat):
            size = jnp.abs(jax.vmap(self.family._psi)(points))
            size += jnp.abs(points) @ jnp.abs(self.family._to_expectation(self._anchor()))
            pull = effective_strength(divergence, jnp.clip(self.strength, 1, 10), jnp.minimum(self.alpha, 1))
            known &= ~(jnp.finfo(points.dtype).eps * size * pull > 0.03 * (1 + jnp.abs(cost)))
        return jnp.where(known, jax.vmap(self.family._log_volume)(points) - cost, jnp.nan)

    def log_density(self, theta: Any, coordinates: str | Callable[..., Any] = "natural") -> Any:
        """The unnormalised log-density at a point, with the Jacobian of the coordinates that it is given in.

        Args:
            theta: The point. A dict is named parameters, of which a symmetric matrix counts one triangle and
                probabilities all but the last.
            coordinates: "natural" for the manifold's own, "expectation", "unconstrained" for the input of
                `constrain`, or a JAX function from the user's coordinates to the manifold's.
        """
        if isinstance(theta, dict):
            point = naming.shaped_params(theta, naming.parameter_shapes(self.family), self.family.name)
            density = evaluate(densities.in_named, self, point)
        elif callable(coordinates):
            point = as_vectors(theta, self.dim, "theta")
            density = evaluate(densities.in_chart, (self, as_callable(coordinates)), point)
        else:
            point = as_vectors(theta, self.dim, "theta")
            density = densities.in_coordinates(self, point, coordinates)
        if has_nan(density):
            self._require_valid()
            densities.explain(self.family, point, coordinates)
        return density

    def penalty(self, theta: Any) -> Any:
        """P(D), which is minus the log-density with respect to the Fisher volume, and what `fit` subtracts."""
        theta = as_vectors(theta, self.dim, "theta")
        cost = evaluate(densities.penalty, self, theta)
        if has_nan(cost):
            self._require_valid()
            densities.explain(self.family, theta, "natural")
        return cost

    def _contains(self, p: Array) -> Array:
        return self.family._contains(p)

    def _checked(self, value: Array, theta: Array) -> Array:
        inside = map_points(self._contains, jax.lax.stop_gradient(theta))
        return poison(value, jnp.broadcast_to(inside & self._is_valid(), value.shape))

    # Normalising and sampling. An improper prior raises `ImproperPriorError`, and under a transform gives NaN.

    def estimate_normalizer(self, key: Array | None = None) -> Estimate:
        """`log_normalizer` and its error. Only the Monte Carlo estimate uses `key`, which has a fixed default."""
        return normalise(self, key).estimate

    def log_normalizer(self) -> Any:
        """log ∫ exp(log_density): in closed form, else by quadrature up to 3 dimensions, else by Monte Carlo."""
        return self.estimate_normalizer().value

    def sample(self, key: Array, shape: int | tuple[int, ...] = ()) -> Any:
        """Draws of θ, with shape `shape + reference.shape`. They are exact where the normaliser is."""
        shape = (shape,) if isinstance(shape, int) else tuple(shape)
        draws = normalise(self, key, max(1, math.prod(shape))).draws
        return draws[: math.prod(shape)].reshape(shape + draws.shape[1:])

    # Reference sets and submanifolds

    def summary(self, support: Any = None, measure: Any = None, key: Array | None = None) -> ReferenceSummary:
        """A reference set's projection, accuracy, dispersion and barycentre, and the equivalent prior.

        Accuracy and dispersion integrate over x: on the nodes `support` with the weights `measure` (1 by default),
        or else on draws, with a standard `error`.
        """
        return summarise(self, support, measure, key)

    def project(self, onto: Any) -> ProjectedPrior:
        """The prior on a submanifold that gives each point the mass of all that projects to it."""
        return ProjectedPrior(self, onto)

    def restrict(self, onto: Any) -> "Prior":
        """The same penalty on a submanifold, as a density with respect to the submanifold's own volume."""
        require_within(self, onto)
        return Prior(onto, self.reference, self.strength, self.delta, self.alpha)

    # Bayes' rule for δ = 0 and α = 1

    def posterior(self, data: Any, weights: Any = None) -> "Prior":
        """The posterior, a conjugate prior whose reference is the mode and whose strength counts the data too."""
        return bayes.posterior(self, data, weights)

    def log_evidence(self, data: Any, weights: Any = None) -> Any:
        """The log of the marginal likelihood of the rows together."""
        return bayes.log_evidence(self, data, weights)

    def log_predictive(self, x: Any) -> Any:
        """log ∫ p(x | θ) dΠ(θ) of each row alone. On a posterior it is the posterior predictive density."""
        return bayes.log_predictive(self, x)
