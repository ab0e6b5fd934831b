"""How a user's family sees one observation: its statistic, base measure and sampler."""

import contextlib
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from infogeo.geometry.layout import Layout, call_at
from infogeo.numerics.constants import call_afresh, trace_checked
from infogeo.numerics.module import Module
from infogeo.numerics.precision import as_callable


def _identity(x: Array) -> Array:
    return x


def _as_vector(function: Callable[..., Any], layout: Layout | None, x: Array) -> Array:
    value = call_afresh(function, x)
    return jnp.asarray(value if layout is None else layout.flatten(value)).astype(x.dtype).reshape(-1)


def statistic_size(function: Callable[..., Any], shape: tuple[int, ...], layout: Layout | None = None) -> int:
    """The number of entries that a statistic gives for an observation of this shape."""
    try:
        return trace_checked(lambda x: _as_vector(function, layout, x), shape, "statistic")[0]
    except jax.errors.JAXTypeError as error:
        raise _Untraceable("statistic must be JAX-traceable: write it with jax.numpy.") from error


class _Untraceable(TypeError):
    pass


class GivenObservation(Module):
    """The functions of an observation that a user gave beside ψ."""

    function: Callable[..., Any]
    log_base: Callable[..., Any] | None
    sampler: Callable[..., Any] | None
    layout: Layout | None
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
        layout: Layout | None = None,
    ):
        for name, function in {"statistic": statistic, "log_base": log_base, "sampler": sampler}.items():
            if function is not None and not callable(function):
                raise TypeError(f"{name} must be a function, not {type(function).__name__}.")
        self.layout = layout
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

    def __check_init__(self) -> None:
        if self.log_base is not None and self.event_shape is not None:
            # The data may yet decide on another shape, which `log_base` can take.
            with contextlib.suppress(IndexError, ValueError, TypeError):
                trace_checked(self.log_measure, self.event_shape, "log_base")

    def statistic(self, x: Array) -> Array:
        return _as_vector(self.function, self.layout, x)

    def log_measure(self, x: Array) -> Array:
        if self.log_base is None:
            return jnp.zeros((), x.dtype)
        try:
            return jnp.sum(call_afresh(self.log_base, x)).astype(x.dtype)
        except jax.errors.JAXTypeError as error:
            raise TypeError("log_base must be JAX-traceable: write it with jax.numpy.") from error

    def draw(self, key: Array, theta: Array) -> Array:
        if self.sampler is None:
            raise ValueError("This family has no sampler. Pass sampler=lambda key, theta: one_observation.")
        return jnp.asarray(call_at(self.sampler, self.layout, theta, key))

    @property
    def describes_data(self) -> bool:
        """Whether a statistic or a base measure was given, which the geometry alone does not need."""
        return self.log_base is not None or getattr(self.function, "func", None) is not _identity

    def fault_on(self, shape: tuple[int, ...]) -> str | None:
        """Why the statistic cannot take an observation of this shape, if it cannot."""
        try:
            size = statistic_size(self.function, shape, self.layout)
        except _Untraceable:
            raise
        except (TypeError, ValueError, IndexError) as error:
            return f"the statistic fails on it ({error})"
        return None if size == self.dim else f"the statistic then has {size} entries, but theta has {self.dim}"

    def shaped(self, shape: tuple[int, ...]) -> "GivenObservation":
        """The same functions, on observations of this shape."""
        if fault := self.fault_on(shape):
            raise ValueError(f"The family cannot take observations of shape {shape}: {fault}.")
        return GivenObservation(self.function, self.log_base, self.sampler, self.dim, shape, self.layout)
