"""Priors on a separation, as its step sees them."""

import jax.numpy as jnp
from jax import Array

from infogeo.models.model import Size
from infogeo.models.separation.point import Densities, Point, Structure
from infogeo.models.separation.scoring import Stiffness
from infogeo.models.separation.spectrum import Spectrum
from infogeo.numerics.module import Module

_TIGHT = 2e-3  # the variance, against its source's, below which a component costs about a row of likelihood
_QUIET = 1e-2  # the same for the noise, against the first guess at it


class Guard(Module):
    """The default prior. It weighs about one row for each parameter that could collapse, and none for the mixing."""

    unit: Array
    tight: Array
    quiet: Array
    """For each sensor."""
    lean: Array
    """Where the data cannot tell noise from sources, 1 prefers less noise and −1 more."""

    @classmethod
    def around(cls, spectrum: Spectrum, structure: Structure, size: Size) -> "Guard":
        # The floors grow with the rows, so that they hold however many there are.
        rows, eps = size.rows / size.unit, jnp.finfo(spectrum.floor.dtype).eps
        quiet = _QUIET * spectrum.noise + rows * structure.sensors / structure.noise.size * spectrum.floor
        lean = spectrum.regular * (1 if structure.sensors >= structure.sources else -1)
        return cls(size.unit, _TIGHT + 300 * eps * rows, quiet, lean)

    def _pressure(self, point: Point, structure: Structure) -> Array:
        return self.quiet[: structure.noise.size] * jnp.exp(-point.noise)

    def penalty(self, point: Point, structure: Structure) -> Array:
        own = point.densities
        spread = self.tight / own.variances + jnp.log1p(own.variances + own.means**2)
        sources = jnp.where(structure.present, spread / 2 - own.log_weights, 0).sum()
        noise = self._pressure(point, structure) + self.lean * (
            point.noise - jnp.log(self.quiet[: len(point.noise)])
        )
        return self.unit * (sources + noise.sum() / 2)

    def stiffness(self, point: Point, structure: Structure) -> Stiffness:
        own = point.densities
        extent = 1 + own.variances + own.means**2
        widths = (self.tight / own.variances + own.variances * (1 + own.means**2) / extent**2) / 2
        weights = own.weights * jnp.asarray(structure.components, extent.dtype)[:, None]
        densities = Densities(*(self.unit * table for table in (weights, 1 / extent, widths)))
        return Stiffness(0 * self.unit, densities, jnp.diag(self.unit * self._pressure(point, structure) / 2))
