"""How a user's family sees one observation: its statistic, base measure and sampler."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from infogeo.numerics.module import Module
from infogeo.numerics.precision import as_callable


def _identity(x: Array) -> Array:
    return x


class GivenObservation(Module):
    """The functions of an observation that a user gave beside ψ."""

    function: Callable[..., Any]
    log_base: Callable[..., Any] | None
    sampler: Callable[..., Any] | None
    dim: int = eqx.field(static=True)
    event_shape: tuple[int, ...] | None = eqx.field(static=True)
    """None for a vector whose length the data will tell."""

    def __init__(
        self,
        statistic: Callable[..., Any] | None,
        log_base: Callable[..., Any] | None,
        sampler: Callable[..., Any] | None,
        dim: int,
        event_shape: tuple[int, ...] | None,
    ):
        self.function = as_callable(statistic or _identity)
        self.log_base = None if log_base is None else as_callable(log_base)
        self.sampler = None if sampler is None else as_callable(sampler)
        self.dim = dim
        if event_shape is not None:
            self.event_shape = tuple(event_shape)
        elif self.fault_on(()) is None:
            self.event_shape = ()
        else:
            self.event_shape = (dim,) if statistic is None else None

    def statistic(self, x: Array) -> Array:
        return jnp.asarray(self.function(x)).astype(x.dtype).reshape(-1)

    def fault_on(self, shape: tuple[int, ...]) -> str | None:
        """Why the statistic cannot take an observation of this shape, if it cannot."""
        try:
            size = jax.eval_shape(lambda x: self.statistic(x), jax.ShapeDtypeStruct(shape, jnp.float32)).size
        except jax.errors.JAXTypeError as error:
            raise TypeError("statistic must be JAX-traceable: write it with jax.numpy.") from error
        except (TypeError, ValueError, IndexError) as error:
            return f"the statistic fails on it ({error})"
        return None if size == self.dim else f"the statistic then has {size} entries, but theta has {self.dim}"

    def shaped(self, shape: tuple[int, ...]) -> "GivenObservation":
        """The same functions, on observations of this shape."""
        if fault := self.fault_on(shape):
            raise ValueError(f"The family cannot take observations of shape {shape}: {fault}.")
        return GivenObservation(self.function, self.log_base, self.sampler, self.dim, shape)
