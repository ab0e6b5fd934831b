"""A geometric prior as a NumPyro distribution."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from numpyro.distributions import Distribution, constraints
from numpyro.distributions.transforms import Transform, biject_to

from infogeo.geometry.pointwise import map_points
from infogeo.numerics.precision import Precision, evaluate, is_traced
from infogeo.priors.coordinates import FreeChart, OwnChart, free_chart, has_own_chart
from infogeo.priors.densities import eagerly_if_concrete, in_coordinates
from infogeo.priors.normalising import ImproperPriorError, Method, method_for
from infogeo.priors.prior import Prior


def _like(tree: Any, value: Any) -> Any:
    return Precision(jnp.result_type(value, float), to_numpy=False, traced=True).cast(tree)


class Domain(constraints.Constraint):
    """The points of a manifold."""

    event_dim = 1  # pyright: ignore

    def __init__(self, manifold: Any, chart: FreeChart):
        self.manifold, self.chart = manifold, chart

    def __call__(self, x: Any) -> Array:
        return _like(self.manifold, x)._contains_each(jnp.asarray(x))

    def feasible_like(self, prototype: Any) -> Array:
        return Constrain(self.manifold, self.chart)(jnp.zeros_like(prototype))

    def tree_flatten(self) -> tuple:
        return (self.manifold, self.chart), (("manifold", "chart"), {})


class Constrain(Transform):
    """From unconstrained numbers onto a manifold's domain."""

    domain = constraints.real_vector  # pyright: ignore

    def __init__(self, manifold: Any, chart: FreeChart):
        self.manifold, self.chart = manifold, chart

    @property
    def codomain(self) -> Domain:  # pyright: ignore
        return Domain(self.manifold, self.chart)

    def __call__(self, x: Any) -> Array:
        return map_points(_like(self.chart, x).to_point, jnp.asarray(x))

    def _inverse(self, y: Any) -> Array:
        return map_points(_like(self.chart, y).from_point, jnp.asarray(y))

    def log_abs_det_jacobian(self, x: Any, y: Any, intermediates: Any = None) -> Array:
        return map_points(_like(self.chart, x).log_jacobian, jnp.asarray(x))

    def tree_flatten(self) -> tuple:
        return (self.manifold, self.chart), (("manifold", "chart"), {})


biject_to.register(Domain, lambda domain: Constrain(domain.manifold, domain.chart))


class _NoDraws(ImproperPriorError, NotImplementedError):
    """NumPyro's ways to start a chain fall back on a uniform draw at a `NotImplementedError`."""


class PriorDistribution(Distribution):
    """What `as_distribution` returns."""

    pytree_data_fields = ("prior", "chart", "log_normalizer")

    def __init__(self, prior: Prior, chart: FreeChart, log_normalizer: Any):
        self.prior, self.chart, self.log_normalizer = prior, chart, log_normalizer
        super().__init__(prior.reference.shape[:-1] if prior.is_batch else (), (prior.dim,))

    @constraints.dependent_property(is_discrete=False, event_dim=1)  # pyright: ignore
    def support(self) -> Domain:  # pyright: ignore
        return Domain(self.prior.family, self.chart)

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        value = jnp.asarray(value, jnp.result_type(value, float))
        density = in_coordinates(self.prior, value, "natural") - _like(self.log_normalizer, value)
        return jnp.where(Domain(self.prior.family, self.chart)(jax.lax.stop_gradient(value)), density, -jnp.inf)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        try:
            return jnp.asarray(self.prior.sample(key, sample_shape))
        except ImproperPriorError as error:
            raise _NoDraws(str(error)) from None


def _find_chart(prior: Prior) -> FreeChart:
    return free_chart(prior.family, prior._anchor().reshape(-1, prior.dim)[0])


def _log_normalizer(prior: Prior, normalize: bool | None) -> Any:
    varies = any(map(is_traced, jax.tree.leaves(prior)))
    if normalize is None and method_for(prior) is Method.CHAINS:
        if varies:
            raise ValueError(
                "The prior's numbers are traced, so its normaliser may matter, but only Monte Carlo can find it. "
                "Pass normalize=False if they are not being inferred, or normalize=True to accept the estimate."
            )
        return 0.0
    try:
        return 0.0 if normalize is False else prior.log_normalizer()
    except ImproperPriorError:
        if normalize:
            raise
        return 0.0


def as_distribution(prior: Prior, normalize: bool | None = None) -> PriorDistribution:
    """The prior as a distribution over θ, whose support lets NUTS and SVI work in unconstrained numbers.

    Args:
        prior: Its reference, strength, δ and α may themselves be latent.
        normalize: By default `log_prob` is normalised, unless the prior is a fixed one that is improper or would
            need Monte Carlo. A latent prior that is improper gives NaN.
    """
    if not isinstance(prior, Prior):
        raise TypeError(f"Expected an ig.Prior, but got {prior!r}.")
    with eagerly_if_concrete(prior):
        chart = OwnChart(prior.family) if has_own_chart(prior.family) else evaluate(_find_chart, prior)
        return PriorDistribution(prior, chart, _log_normalizer(prior, normalize))
