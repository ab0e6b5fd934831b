"""Priors on a separation, as its step sees them."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from infogeo.models.assignment import cheapest_assignment
from infogeo.models.model import Size
from infogeo.models.separation.geometry import SeparationGeometry, component_kl, divergence, misfit
from infogeo.models.separation.noise import apply
from infogeo.models.separation.point import Densities, Point, Structure, from_named
from infogeo.models.separation.scoring import Stiffness
from infogeo.models.separation.spectrum import Spectrum
from infogeo.numerics.fixed_point import select
from infogeo.numerics.module import Module
from infogeo.priors.prior import Prior, effective_strength, penalty

_TIGHT = 2e-3  # the variance, against its source's, below which a component costs about a row of likelihood
_QUIET = 1e-2  # the same for the noise, against the first guess at it
_CAP = 3e-3  # per row, at the first guess


class Guard(Module):
    """The default prior. It weighs about one row on each parameter that could collapse, and none on the mixing."""

    unit: Array
    tight: Array
    quiet: Array
    """For each sensor."""
    lean: Array
    """Where the data cannot tell noise from sources, 1 prefers less noise and −1 more."""
    cap: Array
    """With no spare sensor, the noise shows only in how the sources' estimates depend on each other, which the
    factorised step approximates. There the noise is held near the first guess, by a penalty (cap · variance)⁴."""

    @classmethod
    def around(cls, spectrum: Spectrum, structure: Structure, size: Size, exact: bool) -> "Guard":
        # The floors grow with the rows, so that they hold however many there are.
        rows, eps = size.rows / size.unit, jnp.finfo(spectrum.floor.dtype).eps
        quiet = _QUIET * spectrum.noise + rows * structure.sensors / structure.noise.size * spectrum.floor
        lean = spectrum.regular * (1 if structure.sensors >= structure.sources else -1)
        capped = structure.sensors == structure.sources and not exact
        return cls(
            size.unit, _TIGHT + 300 * eps * rows, quiet, lean, (capped * _CAP * rows) ** 0.25 / spectrum.noise
        )

    def _pressure(self, point: Point, structure: Structure) -> Array:
        return self.quiet[: structure.noise.size] * jnp.exp(-point.noise)

    def _excess(self, point: Point) -> Array:
        return (self.cap[: len(point.noise)] * jnp.exp(point.noise)) ** 4

    def penalty(self, point: Point, structure: Structure) -> Array:
        own = point.densities
        spread = self.tight / own.variances + jnp.log1p(own.variances + own.means**2)
        sources = jnp.where(structure.present, spread / 2 - own.log_weights, 0).sum()
        noise = self._pressure(point, structure) + self.lean * (
            point.noise - jnp.log(self.quiet[: len(point.noise)])
        )
        return self.unit * (sources + jnp.sum(noise / 2 + self._excess(point)))

    def stiffness(self, point: Point, structure: Structure) -> Stiffness:
        own = point.densities
        extent = 1 + own.variances + own.means**2
        widths = (self.tight / own.variances + own.variances * (1 + own.means**2) / extent**2) / 2
        densities = Densities(*(self.unit * table for table in (0 * extent, 1 / extent, widths)))
        return Stiffness(
            0 * self.unit,
            densities,
            jnp.diag(
                self.unit * (self._pressure(point, structure) + (1 - self.lean) / 4 + 16 * self._excess(point))
            ),
        )


class Referenced(Module):
    """A user's 0-prior or 1-prior on the complete data, with its reference in the fit's frame."""

    reference: Point
    strength: Array
    alpha: Any
    delta: float = eqx.field(static=True)

    @classmethod
    def of(cls, prior: Any, structure: Structure, spectrum: Spectrum) -> "Referenced":
        if not isinstance(prior, Prior):
            raise ValueError(f'prior must be "auto", None or an ig.Prior on the separation, not {prior!r}.')
        if not isinstance(prior.family, SeparationGeometry) or prior.family.structure != structure:
            raise ValueError("The prior is not on a separation with these sensors, sources, components and noise.")
        if prior.fixed_delta not in (0, 1):
            raise ValueError("A separation needs a prior with a concrete delta of 0 or 1.")
        if getattr(prior.reference, "ndim", None) != 1:
            raise ValueError("A separation needs a prior with a single reference.")
        reference = from_named(prior.family._params(prior.reference), structure, spectrum.frame)
        return cls(reference, prior.strength, prior.alpha, float(prior.fixed_delta))

    @property
    def unit(self) -> int:
        return 1

    def _divergence(self, point: Point, structure: Structure) -> Array:
        return divergence(point.shown(), self.reference, self.delta, structure)

    def penalty(self, point: Point, structure: Structure) -> Array:
        return penalty(self._divergence(point, structure), self.strength, self.alpha)

    def stiffness(self, point: Point, structure: Structure) -> Stiffness:
        strength = jnp.abs(effective_strength(self._divergence(point, structure), self.strength, self.alpha))
        shown, noise = point.shown(), structure.noise
        p, q = (shown, self.reference) if self.delta == 1 else (self.reference, shown)
        own, other = p.densities, q.densities
        # Under the 1-prior, the mixing's distance from the reference weighs on the sources' second moments.
        gaps = apply(noise.whitening(q.noise), p.mixing - q.mixing)
        precisions = 1 / other.variances + self.delta * jnp.sum(gaps**2, 0)[:, None]
        spreads = own.variances + (1 - self.delta) * (own.means - other.means) ** 2
        tables = 1, precisions * jnp.exp(2 * point.log_scale)[:, None], precisions * spreads / 2
        densities = Densities(*(strength * jnp.maximum(own.weights, other.weights) * table for table in tables))
        louder = jnp.exp(noise.log_variances(p.noise) - noise.log_variances(q.noise)).max()
        excess = louder if self.delta == 1 else misfit(p, q, structure).max()
        information = noise.information(point.noise, jnp.eye(structure.sensors, dtype=louder.dtype))
        return Stiffness(strength * louder**self.delta, densities, strength * jnp.maximum(excess, 1) * information)

    def rescaling(self, point: Point, structure: Structure) -> Array:
        """A Newton step in the sources' log-scales and locations, which the likelihood does not see."""

        def moved(change: Array) -> Point:
            log_scale, location = change.reshape(2, -1)
            return point._replace(log_scale=point.log_scale + log_scale, location=point.location + location)

        def distance(change: Array) -> Array:
            return self._divergence(moved(change), structure)

        zeros = jnp.zeros(2 * structure.sources, point.mean.dtype)
        values, vectors = jnp.linalg.eigh(jax.lax.stop_gradient(jax.hessian(distance)(zeros)))
        change = -vectors @ (jax.grad(distance)(zeros) @ vectors / (jnp.abs(values) + 0.1))
        # The other blocks go part of the same way under a strong prior, so the step is a short one.
        return 0.7 * change.reshape(2, -1) / jnp.maximum(1, 2 * jnp.abs(change).max())

    def aligned(self, point: Point, structure: Structure) -> Point:
        """A start, with the order, signs, scales and components of the reference."""
        reference, counts, present = self.reference, np.array(structure.components), structure.present
        whitening = structure.noise.whitening(point.noise)
        theirs, ours = (apply(whitening, own.mixing) for own in (reference, point))
        cosines = (theirs / jnp.linalg.norm(theirs, axis=0)).T @ (ours / jnp.linalg.norm(ours, axis=0))
        order = cheapest_assignment(-jnp.abs(cosines))
        point = point.reordered(order).flipped(cosines[np.arange(len(counts)), order] < 0)
        # A source that lands on a place with another number of components takes the reference's density.
        fits = (jnp.asarray(counts)[order] == counts)[:, None]
        point = point._replace(densities=select(fits, point.densities, reference.held(structure).densities))
        mean, variance = reference.densities.moments()
        point = point._replace(log_scale=jnp.log(variance) / 2, location=mean / jnp.sqrt(variance))
        wanted = Densities(*(table[:, :, None] for table in reference.densities))
        costs = jnp.log1p(component_kl(wanted, Densities(*(table[:, None] for table in point.shown().densities))))
        costs = jnp.where(present[:, :, None] == present[:, None], costs, 1e4)
        return point.with_components_in(jax.lax.map(cheapest_assignment, costs))
