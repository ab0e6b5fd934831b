"""A prior carried onto a submanifold: each point gets the mass of everything that projects to it."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from infogeo.geometry.manifold import Manifold
from infogeo.geometry.pointwise import as_vectors, has_nan, poison
from infogeo.geometry.projection import e_project, m_project
from infogeo.geometry.submanifolds import Curved, EFlat, MFlat
from infogeo.numerics.detached import differentiated_as
from infogeo.numerics.module import Module
from infogeo.numerics.precision import evaluate, is_tracing
from infogeo.priors import quadrature
from infogeo.priors.coordinates import free_chart, log_abs_det
from infogeo.priors.normalising import ImproperPriorError


class _Fibre(Manifold):
    """The points that project to `foot`: a plane through it, in θ or in η."""

    prior: Any
    foot: Array
    directions: Array
    in_expectation: bool = eqx.field(static=True)

    @property
    def dim(self) -> int:
        return len(self.directions)

    def _chart(self, theta: Array) -> Array:
        return self.prior.family._to_expectation(theta) if self.in_expectation else theta

    def _theta(self, p: Array) -> Array:
        moved = self._chart(self.foot) + p @ self.directions
        return self.prior.family._natural_near(moved, self.foot) if self.in_expectation else moved

    def _contains(self, p: Array) -> Array:
        return self.prior.family._contains(self._theta(p))

    def _metric(self, p: Array) -> Array:
        family, theta = self.prior.family, self._theta(p)
        product = family._metric_solve if self.in_expectation else family._metric_product
        return jax.vmap(lambda direction: product(theta, direction))(self.directions) @ self.directions.T

    def integrand(self, points: Array) -> Array:
        thetas = jax.vmap(self._theta)(points)
        volumes = jax.vmap(self.prior.family._log_volume)(thetas) if self.in_expectation else 0
        return self.prior._integrand(thetas) - 2 * volumes


def _log_densities(owner: tuple[Any, Any, bool], coordinates: Array) -> Array:
    prior, onto, differentiable = owner
    if isinstance(onto, EFlat):
        directions = jnp.linalg.qr(onto.basis, mode="complete")[0][:, onto.dim :].T
    else:
        directions = onto.matrix[onto._moments.kept]

    def one(u: Array) -> Array:
        fibre = _Fibre(prior, onto._embed(u), directions, isinstance(onto, EFlat))
        fixed, start = jax.lax.stop_gradient(fibre), jnp.zeros(fibre.dim, u.dtype)
        precision = jnp.maximum(fixed.prior.strength, 1) * fixed._metric(start)
        nodes = quadrature.place_nodes(fixed.integrand, free_chart(fixed, start), start, precision)
        mass = (
            differentiated_as(nodes.log_total, nodes.formula(fibre.integrand))
            if differentiable
            else nodes.log_total
        )
        along = jax.jacfwd(lambda u: fibre._chart(onto._embed(u)))(u)
        valid = nodes.ends_in_time & nodes.resolved & prior._is_valid()
        return poison(mass + log_abs_det(jnp.vstack([along.T, directions])), valid)

    return jax.lax.map(one, coordinates.reshape(-1, onto.dim)).reshape(coordinates.shape[:-1])


def require_within(prior: Any, onto: Any) -> None:
    if not isinstance(onto, Curved):
        raise TypeError(f"Expected an ig.EFlat, ig.MFlat or ig.Curved, not {type(onto).__name__}.")
    if type(onto.ambient) is not type(prior.family) or onto.ambient.dim != prior.dim:
        raise ValueError("The submanifold must lie in the family that the prior is on.")
    if not 0 < onto.dim < prior.dim or prior.is_batch:
        raise ValueError(f"This needs one prior, and a submanifold of 1 to {prior.dim - 1} dimensions.")


class ProjectedPrior(Module):
    """The law of a draw's e-projection on an `MFlat`, or of its m-projection on any other submanifold."""

    prior: Any
    onto: Curved

    def __check_init__(self) -> None:
        require_within(self.prior, self.onto)

    def log_density(self, coordinates: Any) -> Any:
        """In a flat submanifold's coordinates, by quadrature over what projects there. It is unnormalised."""
        if not isinstance(self.onto, EFlat | MFlat) or self.prior.dim - self.onto.dim > quadrature.MOST_DIMENSIONS:
            raise ValueError(
                "The projected density needs a flat submanifold with at most "
                f"{quadrature.MOST_DIMENSIONS} dimensions fewer than the family. Use `sample`."
            )
        coordinates = as_vectors(coordinates, self.onto.dim, "coordinates")
        density = evaluate(_log_densities, (self.prior, self.onto, is_tracing()), coordinates)
        if has_nan(density):
            self.onto._require_inside(coordinates, "coordinates")
            raise ImproperPriorError(
                "The mass that projects to this point cannot be integrated: this is an improper prior, or its "
                "tails are too heavy."
            )
        return density

    def log_normalizer(self) -> Any:
        """The prior's own, since projection keeps the mass."""
        return self.prior.log_normalizer()

    def sample(self, key: Array, shape: int | tuple[int, ...] = ()) -> Any:
        """Draws, in the submanifold's coordinates."""
        project = e_project if isinstance(self.onto, MFlat) else m_project
        return project(self.prior.sample(key, shape), self.onto).coordinates
