"""A point of a family, held as θ within a frame of its own.

Raw natural parameters lose every digit of a Gaussian whose mean is far from 0 against its width. Within a
frame that follows the mean they lose none. A family with no movable column keeps the identity frame.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from infogeo.families.exponential import ExponentialFamily
from infogeo.families.frame import Frame


class Placed(NamedTuple):
    frame: Frame
    theta: Array
    psi: Array
    eta: Array

    @classmethod
    def at(cls, family: ExponentialFamily, frame: Frame, theta: Array) -> "Placed":
        return cls(frame, theta, *family._psi_and_expectation(theta))

    @classmethod
    def from_params(cls, family: ExponentialFamily, named: dict[str, Array], near: Frame) -> "Placed":
        """The point with these named parameters, in a frame with the scale of `near`."""

        def theta_in(frame: Frame) -> Array:
            return family._natural(**family._move_params(named, frame.inverse()))

        frame = recentred(family, near, family._to_expectation(theta_in(near)))[0]
        return cls.at(family, frame, theta_in(frame))

    def params(self, family: ExponentialFamily) -> dict[str, Array]:
        return family._move_params(family._params(self.theta), self.frame)

    def theta_in(self, family: ExponentialFamily, frame: Frame) -> Array:
        return family._move_natural(self.theta, self.frame.within(frame))[0]

    def eta_in(self, family: ExponentialFamily, frame: Frame) -> Array:
        return family._move_expectation(self.eta, self.frame.within(frame))

    @property
    def log_normalizer(self) -> Array:
        """ψ, with the Jacobian of the frame."""
        return self.psi + jnp.log(self.frame.scale).sum()

    def cross_entropy(self, family: ExponentialFamily, other: "Placed") -> Array:
        """−E[log p(x)/h(x)] for this p, under `other`."""
        return self.log_normalizer - self.theta @ other.eta_in(family, self.frame)


def raw_frame(family: ExponentialFamily, dtype: jnp.dtype) -> Frame:
    return Frame(jnp.zeros(family.columns, dtype), jnp.ones(family.columns, dtype))


def recentred(family: ExponentialFamily, frame: Frame, eta: Array) -> tuple[Frame, Array]:
    """The frame shifted to the mean of η, and η within it."""
    if not family._movable.any():
        return frame, eta
    moved = Frame(jax.lax.stop_gradient(frame.shift + frame.scale * family._location(eta)), frame.scale)
    centred = family._move_expectation(eta, frame.within(moved))
    # A long shift can cancel a variance to below 0. This keeps it above, and is 0 once the frame is still.
    return moved, centred + 8 * jnp.finfo(eta.dtype).eps * (eta - centred)
