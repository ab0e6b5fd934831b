"""Changes of units, which keep a Gaussian's digits when its mean is far from 0 against its width."""

from typing import NamedTuple

from jax import Array


class Frame(NamedTuple):
    """The units z in which x = shift + scale · z, column by column."""

    shift: Array
    scale: Array

    def inverse(self) -> "Frame":
        return Frame(-self.shift / self.scale, 1 / self.scale)

    def within(self, outer: "Frame") -> "Frame":
        """This frame as seen from `outer`: it maps these units to those."""
        return Frame((self.shift - outer.shift) / outer.scale, self.scale / outer.scale)

    def measure(self, x: Array) -> Array:
        """A block of observations, shape (columns, rows), in these units."""
        return (x - self.shift[:, None]) * (1 / self.scale)[:, None]
