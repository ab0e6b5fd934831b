"""A regression's parameters, and priors on them as its Newton step sees them."""

import enum
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from infogeo.models.design import Design
from infogeo.models.responses import Dispersed, Response
from infogeo.models.rows import Block, resolution, weighted_spread
from infogeo.numerics.linalg import invert
from infogeo.numerics.module import Module
from infogeo.priors.prior import Prior, penalty


class Effort(enum.IntEnum):
    """The information costs more than all the rest of a pass, and near the maximum it hardly changes."""

    SUM = 0
    REUSE = 1
    BORROW = 2
    """Use the sample's for now, and sum it roughly one step nearer to the maximum."""
    ROUGH = 3


class Course(NamedTuple):
    """What the last step learnt. It steers the next one, and has no part in the distribution."""

    information: Array
    """Of the coefficients, per row and at precision 1."""
    length: Array
    unsettled: Array
    """1 if the information was still changing, else 0."""
    reach: Array
    """The most that the next step may move the coefficients, or 0 for no limit."""
    effort: Array
    """What the next pass does for the information: one of `Effort`."""


class Line(NamedTuple):
    """A regression's parameters."""

    coefficients: Array
    """In the design's basis, shape (covariates, dim)."""
    log_precision: Array
    design: Design
    null_curvature: Array
    """The kernel's curvature in a fit without covariates, which is the yardstick for the information."""
    cancellation: Array
    course: Course

    @property
    def given_coefficients(self) -> Array:
        """For the covariates as given."""
        return self.design.whitening.T @ self.coefficients


class Sums(NamedTuple):
    """A pass over the rows, at precision 1 and with the coefficients flat."""

    loss: Array
    """Minus the kernel."""
    score: Array
    information: Array


class LinePrior(Module):
    def penalty(self, response: Response, line: Line, sums: Sums, count: Array) -> Array:
        raise NotImplementedError

    def expansion(self, response: Response, line: Line) -> tuple[Any, Any]:
        """The penalty's gradient in the coefficients, and a matrix for its curvature."""
        return 0, 0

    def pseudo(self, response: Dispersed, line: Line, coefficients: Array) -> tuple[Any, Any]:
        """A count and a loss to add to the data's, for the precision that goes with the next coefficients."""
        return 0, 0

    def holds_up(self, line: Line, count: Array) -> Array:
        """Whether the line owes its dispersion to a floor."""
        return jnp.asarray(False)

    def admitted(self, line: Line, coefficients: Array) -> Array:
        """The next coefficients, unless the line is outside the prior's support; then some inside it."""
        return coefficients


class GivenPrior(LinePrior):
    """A user's prior on the flat coefficients."""

    prior: Prior

    def _penalty(self, line: Line, flat: Array) -> Array:
        given = line._replace(coefficients=flat.reshape(line.coefficients.shape)).given_coefficients.reshape(-1)
        return jnp.where(
            self.prior.family._contains(jax.lax.stop_gradient(given)), self.prior._penalty(given), jnp.inf
        )

    def penalty(self, response: Response, line: Line, sums: Sums, count: Array) -> Array:
        return self._penalty(line, line.coefficients.reshape(-1))

    def expansion(self, response: Response, line: Line) -> tuple[Array, Array]:
        gradient = jax.grad(lambda flat: self._penalty(line, flat))
        curvature, slope = jax.jacfwd(lambda flat: (gradient(flat),) * 2, has_aux=True)(
            line.coefficients.reshape(-1)
        )
        slope, curvature = jnp.nan_to_num(slope), jnp.nan_to_num(curvature)
        # A heavy tail bends the wrong way only along its slope. Straightening that gives the tangent prior.
        return slope, curvature + jnp.maximum(1 - self.prior.alpha, 0) * jnp.outer(slope, slope)

    def admitted(self, line: Line, coefficients: Array) -> Array:
        reference = self.prior._anchor().reshape(coefficients.shape)
        inside = jnp.isfinite(self._penalty(line, line.coefficients.reshape(-1)))
        return jnp.where(inside, coefficients, line.design.unwhitening.T @ reference)


class FirthLine(LinePrior):
    """Jeffreys' density in the natural parameters. Its gradient in the coefficients takes a second pass."""

    @staticmethod
    def _in_precision(response: Response, line: Line, log_precision: Array) -> Array:
        if not isinstance(response, Dispersed):
            return 0 * log_precision
        size = line.coefficients.size
        return ((size + 2) * log_precision - jnp.log(response.precision_metric(log_precision))) / 2

    def penalty(self, response: Response, line: Line, sums: Sums, count: Array) -> Array:
        basis = response.dim * jnp.log(jnp.diagonal(line.design.whitening)).sum()
        return basis - invert(sums.information).log_det / 2 + self._in_precision(response, line, line.log_precision)

    def pseudo(self, response: Dispersed, line: Line, coefficients: Array) -> tuple[Array, Any]:
        slope = jax.grad(lambda log_precision: self._in_precision(response, line, log_precision))
        return -slope(line.log_precision) / jax.grad(response.normalizer)(line.log_precision), 0


class FadingLine(LinePrior):
    """The default prior of a mixture's component, as `Fading` is for a family: a heavy tail in the divergence
    from the fit of all the rows, to second order in the coefficients, and a floor under the dispersion."""

    whole: Line
    strength: Array
    floor: Array
    """The loss of rounding one response to the data's resolution."""
    unit: Array

    @classmethod
    def around(cls, response: Response, whole: Line, sample: Block, fade: Array, unit: Array) -> "FadingLine":
        if not isinstance(response, Dispersed):
            return cls(whole, fade, 0 * fade, unit)
        mean, spread = weighted_spread(sample.x, sample.weights)
        finest = jnp.clip(resolution(sample, spread), jnp.finfo(spread.dtype).eps * spread, spread)
        stretch = response.power * mean ** (response.power - 1)
        return cls(whole, fade, (whole.null_curvature[0] * (stretch * finest) ** 2)[0] / 24, unit)

    def _loss(self, response: Response, coefficients: Array) -> Array:
        gap = (coefficients - self.whole.coefficients).reshape(-1)
        own = response.expected_loss(self.whole.log_precision) if isinstance(response, Dispersed) else 0
        return gap @ self.whole.course.information @ gap / 2 + own

    def _divergence(self, response: Response, line: Line) -> Array:
        def cross_entropy(line: Line) -> Array:
            loss = self._loss(response, line.coefficients)
            return jnp.exp(line.log_precision) * loss - response.normalizer(line.log_precision)

        return cross_entropy(line) - cross_entropy(self.whole)

    def _bend(self, response: Response) -> float:
        return 2 / (self.whole.coefficients.size + isinstance(response, Dispersed))

    def _count(self, response: Response, line: Line) -> Array:
        """The strength of the conjugate prior that touches this one at the line."""
        damping = 1 + self._bend(response) * self.strength * self._divergence(response, line)
        return self.unit * self.strength / damping

    def penalty(self, response: Response, line: Line, sums: Sums, count: Array) -> Array:
        tail = penalty(self._divergence(response, line), self.strength, 1 - self._bend(response))
        return self.unit * (tail + self.floor * jnp.exp(line.log_precision))

    def expansion(self, response: Response, line: Line) -> tuple[Array, Array]:
        curvature = self._count(response, line) * jnp.exp(line.log_precision) * self.whole.course.information
        return curvature @ (line.coefficients - self.whole.coefficients).reshape(-1), curvature

    def pseudo(self, response: Dispersed, line: Line, coefficients: Array) -> tuple[Array, Array]:
        count = self._count(response, line)
        return count, count * self._loss(response, coefficients) + self.unit * self.floor

    def holds_up(self, line: Line, count: Array) -> Array:
        return self.floor * jnp.exp(line.log_precision) > jnp.maximum(count / self.unit, 1) / 4
