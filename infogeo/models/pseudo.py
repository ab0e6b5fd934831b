"""A prior as the m-step of a family sees it: a penalty, and pseudo-observations to add to the data's."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from infogeo.families.exponential import ExponentialFamily
from infogeo.families.frame import Frame
from infogeo.families.normal import FullNormal
from infogeo.models.placed import Placed
from infogeo.models.rows import Block, repeats, resolution, weighted_spread
from infogeo.numerics.module import Internal
from infogeo.priors.prior import penalty

_FLOOR = 1e-9  # the most that the floor counts for, in observations
_HEAVIEST = 3  # the most by which repeats multiply the tail, so that it does not hide a point mass


class Pull(Internal):
    """A prior on one family's point."""

    def penalty(self, family: ExponentialFamily, point: Placed) -> Array:
        raise NotImplementedError

    def pseudo(self, family: ExponentialFamily, point: Placed, count: Array, sums: Array) -> tuple[Array, Array]:
        """A count and a sum of statistics, in the point's frame, to add to the data's `count` and `sums`.

        Their log-likelihood must have minus the penalty's gradient at `point`.
        """
        raise NotImplementedError

    def holds_up(self, family: ExponentialFamily, point: Placed, count: Array) -> Array:
        """Whether the point owes its width to a floor instead of to its `count` observations."""
        return jnp.asarray(False)


class Conjugate(Pull):
    """A δ = 0 prior. For α < 1 its tangent at the current point is a conjugate prior of lower strength."""

    reference: Placed
    strength: Array
    alpha: Array

    def _divergence(self, family: ExponentialFamily, point: Placed) -> Array:
        reference = self.reference
        entropy = reference.log_normalizer - reference.theta @ reference.eta
        return point.cross_entropy(family, reference) - entropy

    def penalty(self, family: ExponentialFamily, point: Placed) -> Array:
        return penalty(self._divergence(family, point), self.strength, self.alpha)

    def pseudo(self, family: ExponentialFamily, point: Placed, count: Array, sums: Array) -> tuple[Array, Array]:
        added = self.strength / (1 + (1 - self.alpha) * self.strength * self._divergence(family, point))
        return added, added * self.reference.eta_in(family, point.frame)


class Fading(Pull):
    """The default prior of a mixture's component: a heavy tail that stops collapse without pulling on a
    well-supported component, and a conjugate floor at the data's resolution that bounds the objective."""

    tail: Conjugate
    floor: Conjugate
    unit: Array

    @classmethod
    def around(cls, family: ExponentialFamily, whole: Placed, sample: Block, fade: Array, unit: Array) -> "Fading":
        one = jnp.ones_like(fade)
        strength = fade * (max(1, family.columns / 2) if isinstance(family, FullNormal) else 1)
        # The tail outweighs `dim` rows, which is too few where a row comes several times.
        copies = repeats(sample)
        heavier = jnp.clip(2 * jnp.where(copies < 1, copies / unit, copies) - 1, 1, _HEAVIEST)
        tail = Conjugate(whole, strength, one - 2 / (family.dim * heavier))
        if not family._movable.any():
            return cls(tail, Conjugate(whole, _FLOOR * one, one), unit)
        # The floor adds h²/12, the variance of rounding to the column's resolution h, to each sum of squares.
        x = sample.x
        spread = family._scale(weighted_spread(x, sample.weights)[1])
        finest = resolution(sample, spread) / spread
        share = jnp.where(family._movable, jnp.clip(finest, jnp.finfo(x.dtype).eps, 1) ** 2 / 12, _FLOOR)
        count = jnp.minimum(share.min(), _FLOOR)
        stretched = Frame(whole.frame.shift, whole.frame.scale / family._scale(jnp.sqrt(count / share)))
        return cls(tail, Conjugate(whole._replace(frame=stretched), count, one), unit)

    def penalty(self, family: ExponentialFamily, point: Placed) -> Array:
        return self.unit * (self.tail.penalty(family, point) + self._floor_penalty(family, point))

    def _floor_penalty(self, family: ExponentialFamily, point: Placed) -> Array:
        return self.floor.strength * self.floor._divergence(family, point)

    def pseudo(self, family: ExponentialFamily, point: Placed, count: Array, sums: Array) -> tuple[Array, Array]:
        parts = (part.pseudo(family, point, count, sums) for part in (self.tail, self.floor))
        return jax.tree.map(lambda tail, floor: self.unit * (tail + floor), *parts)

    def holds_up(self, family: ExponentialFamily, point: Placed, count: Array) -> Array:
        # A direction that only the floor holds up costs it ½ for each row beyond those that the tail offsets.
        rows, offset = count / self.unit, 2 / (1 - self.tail.alpha)
        excess = jnp.maximum(rows - offset, jnp.clip(rows, 0.5, max(0.5, family.dim / 8)))
        return self._floor_penalty(family, point) > excess / 4


def bind_prior(family: ExponentialFamily, prior: Any, like: Placed) -> Pull:
    """A user's `Prior` on the family, or "firth", with the reference moved into the fit's units."""
    from infogeo.models.proximal import bind  # builds on this module

    return bind(family, prior, like)
