"""A family seen through a change of variable. θ, ψ and the whole geometry stay as they are."""

from collections.abc import Callable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from infogeo.families.exponential import ExponentialFamily, NamedFamily
from infogeo.families.products import _require_family
from infogeo.numerics.constants import call_afresh, trace_checked
from infogeo.numerics.linalg import invert
from infogeo.numerics.precision import as_callable, evaluate, is_tracing


def _supported_each(family: ExponentialFamily, values: Array) -> Array:
    return jax.vmap(lambda value: family._supports(jnp.full(family.event_shape, value)))(values)


def is_discrete(family: ExponentialFamily) -> bool:
    """Whether the support holds 0 or 1 but no fraction near them. False while tracing, when it cannot be told."""
    if is_tracing():
        return False
    whole, fractions = evaluate(_supported_each, family, np.array([0, 1, 0.37, 1.37])).reshape(2, 2)
    return whole.any() and not fractions.any()


def _as_family(hook: str) -> Any:
    """A method that leaves this hook, with any closed form, to the original family."""
    return lambda self, *arguments, **named: getattr(self.family, hook)(*arguments, **named)


class ChangeOfVariable(NamedFamily):
    """The law of y = forward(x), where x follows `family`. A subclass defines the map."""

    family: ExponentialFamily

    def _forward(self, x: Array) -> Array:
        raise NotImplementedError

    def _inverse(self, y: Array) -> Array:
        raise NotImplementedError

    def _log_jacobian(self, y: Array) -> Array:
        """log |det ∂x/∂y|."""
        raise NotImplementedError

    def _mean_log_jacobian(self, theta: Array) -> Array:
        raise ValueError("The entropy needs the mean of the log-Jacobian, which ψ does not determine.")

    def _in_image(self, y: Array) -> Array:
        """What the support asks of y, beyond that its x is in the family's."""
        return jnp.asarray(True)

    @property
    def example(self) -> Any:
        return self.family.example

    @property
    def event_shape(self) -> tuple[int, ...]:
        return self.family.event_shape

    @property
    def _placeholder(self) -> Any:
        return self.family._placeholder

    _psi = _as_family("_psi")
    _contains = _as_family("_contains")
    _admits = _as_family("_admits")
    _require_regular = _as_family("_require_regular")
    _constrain = _as_family("_constrain")
    _unconstrain = _as_family("_unconstrain")
    _params = _as_family("_params")
    _natural = _as_family("_natural")
    _to_expectation = _as_family("_to_expectation")
    _legendre = _as_family("_legendre")
    _metric = _as_family("_metric")
    _metric_product = _as_family("_metric_product")
    _metric_solve = _as_family("_metric_solve")
    _log_volume = _as_family("_log_volume")
    _christoffel = _as_family("_christoffel")
    _distance = _as_family("_distance")
    _path = _as_family("_path")
    _log = _as_family("_log")
    _exp = _as_family("_exp")
    _transport = _as_family("_transport")

    def _statistic(self, x: Array) -> Array:
        return self.family._statistic(self._inverse(x))

    def _log_base(self, x: Array) -> Array:
        return self.family._log_base(self._inverse(x)) + self._log_jacobian(x)

    def _supports(self, x: Array) -> Array:
        source = self._inverse(x)
        return self._in_image(x) & jnp.isfinite(source).all() & self.family._supports(source)

    def _log_density(self, theta: Array, x: Array) -> Array:
        return self.family._log_density(theta, self._inverse(x)) + self._log_jacobian(x)

    def _entropy(self, theta: Array) -> Array:
        return self.family._entropy(theta) - self._mean_log_jacobian(theta)

    def _sample(self, key: Array, theta: Array) -> Array:
        return self._forward(self.family._sample(key, theta).astype(theta.dtype))


class Transformed(ChangeOfVariable):
    """The family of y = forward(x), where x follows a continuous `family`.

    Args:
        family: The family of x. Its parameters and their names are kept.
        forward: A smooth one-to-one JAX function of one observation, which keeps its shape.
        inverse: The inverse of `forward`. The Jacobian comes from it by autodiff.
    """

    forward: Callable[..., Any]
    inverse: Callable[..., Any]

    support: ClassVar[str] = "a value that `forward` gives on the original family's support"

    def __init__(self, family: ExponentialFamily, forward: Callable[..., Any], inverse: Callable[..., Any]):
        self.family, self.forward, self.inverse = _require_family(family), *map(as_callable, (forward, inverse))
        if is_discrete(family):
            raise ValueError(f"{family.name} is discrete, but a change of variable needs a density.")
        for name, function in {"forward": self._forward, "inverse": self._inverse}.items():
            try:
                shape = trace_checked(function, family.event_shape, name)
            except jax.errors.JAXTypeError as error:
                raise TypeError(f"{name} must be JAX-traceable: write it with jax.numpy.") from error
            if shape != family.event_shape:
                raise ValueError(
                    f"{name} must keep an observation's shape {family.event_shape}, but gives {shape}."
                )

    def _forward(self, x: Array) -> Array:
        return jnp.asarray(call_afresh(self.forward, x), x.dtype)

    def _inverse(self, y: Array) -> Array:
        return jnp.asarray(call_afresh(self.inverse, y), y.dtype)

    def _log_jacobian(self, y: Array) -> Array:
        jacobian = jax.jacfwd(self._inverse)(y).reshape(y.size, y.size)
        sizes = jnp.abs(jacobian).max(1, keepdims=True)
        volume = 0 if y.size == 1 else invert((jacobian / sizes) @ (jacobian / sizes).T).log_det / 2
        return jnp.log(sizes).sum() + volume

    def _in_image(self, y: Array) -> Array:
        slack = jnp.finfo(y.dtype).eps ** 0.4
        return jnp.all(jnp.abs(self._forward(self._inverse(y)) - y) <= slack * (jnp.abs(y) + slack))

    def _why_outside(self, p: np.ndarray) -> str:
        return self.family._why_outside(p)
