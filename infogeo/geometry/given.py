"""Manifolds from a user's metric or divergence."""

import numbers
from collections.abc import Callable
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from infogeo.geometry.manifold import Manifold
from infogeo.geometry.pointwise import as_vectors
from infogeo.numerics.precision import as_callable, as_leaf, evaluate, is_tracing

_LIKELY_POINTS = (0.0, 0.5, 1.0, -1.0)


class Given(Manifold):
    """A manifold that is defined by one function of the user's, on a domain that the user may declare."""

    function: Callable[..., Any]
    domain: Callable[..., Any] | None
    given_example: Any
    size: int = eqx.field(static=True)

    role: ClassVar[str]
    """What error messages call the function."""

    def __init__(self, function: Callable[..., Any], dim: int, domain: Any, example: Any):
        if not callable(function) or not (domain is None or callable(domain)):
            raise TypeError(f"{self.role} and domain must be functions.")
        if not isinstance(dim, numbers.Integral) or int(dim) < 1:
            raise ValueError(f"dim must be a whole number from 1 up, not {dim!r}.")
        self.function, self.size = as_callable(function), int(dim)
        self.domain = None if domain is None else as_callable(domain)
        self.given_example = None if example is None else as_leaf(as_vectors(example, dim, "example")).reshape(dim)

    def __check_init__(self) -> None:
        if self.given_example is not None and not is_tracing():
            self._require_inside(self.given_example, "example")

    @property
    def dim(self) -> int:
        return self.size

    @property
    def example(self) -> Any:
        """A point of the domain."""
        if self.given_example is not None:
            return self.given_example
        candidates = np.outer([*_LIKELY_POINTS, 1 / (self.dim + 1)], np.ones(self.dim))
        inside = self.contains(candidates)
        if is_tracing():
            return jnp.asarray(candidates)[jnp.argmax(inside)]
        if not inside.any():
            raise ValueError("No point of the domain is known. Give the manifold an `example`.")
        return candidates[np.argmax(inside)]

    def _call(self, shape: tuple[int, ...], p: Array, *others: Array) -> Array:
        try:
            value = jnp.asarray(self.function(p, *others))
        except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
            raise TypeError(
                f"{self.role} must be JAX-traceable: use jax.numpy instead of NumPy, and jnp.where instead of `if`."
            ) from error
        if value.shape != shape and not value.size == np.prod(shape) == 1:
            raise ValueError(f"{self.role} must return shape {shape}, but returns shape {value.shape}.")
        return value.reshape(shape).astype(p.dtype)

    def _declares(self, p: Array) -> Array:
        return jnp.asarray(True) if self.domain is None else jnp.all(self.domain(p))

    def _fault(self, p: Array) -> Array:
        """A number that is 0, to within `_tolerance`, wherever the function is what it claims to be."""
        raise NotImplementedError

    def _describe_fault(self, fault: float) -> str:
        raise NotImplementedError

    def _tolerance(self, dtype: Any) -> float:
        return max(1e-7, 3000 * float(jnp.finfo(dtype).eps))

    def _contains(self, p: Array) -> Array:
        return self._declares(p) & (jnp.abs(self._fault(p)) <= self._tolerance(p.dtype)) & super()._contains(p)

    def _why_outside(self, p: np.ndarray) -> str:
        if not evaluate(Given._declares, self, p):
            return "`domain` is false there"
        fault = evaluate(type(self)._fault, self, p)
        return self._describe_fault(fault) if abs(fault) > self._tolerance(fault.dtype) else super()._why_outside(p)


def _relative_gap(first: Array, second: Array) -> Array:
    """The largest difference between two forms of a metric, in its own units."""
    units = jnp.sqrt(jnp.abs(jnp.diagonal(first)))
    return jnp.max(jnp.abs(first - second) / units / units[:, None])


class GivenMetric(Given):
    """See `Manifold.from_metric`."""

    role: ClassVar[str] = "metric"

    def __init__(self, metric: Callable[..., Any], dim: int, domain: Any, example: Any):
        super().__init__(metric, dim, domain, example)

    def _metric(self, p: Array) -> Array:
        return self._call((self.dim, self.dim), p)

    def _fault(self, p: Array) -> Array:
        metric = self._metric(p)
        return _relative_gap(metric, metric.T)

    def _describe_fault(self, fault: float) -> str:
        return "the metric is not symmetric there"


class GivenDivergence(Given):
    """See `Manifold.from_divergence`."""

    index: float = eqx.field(static=True)
    """The δ of the connection −∂∂∂′D."""

    role: ClassVar[str] = "divergence"

    def __init__(self, divergence: Callable[..., Any], dim: int, domain: Any, example: Any, delta: float):
        if not np.isfinite(delta) or delta == 0.5:
            raise ValueError(
                f"delta must be finite, and not ½, which would not tell the two connections apart: {delta}."
            )
        super().__init__(divergence, dim, domain, example)
        self.index = float(delta)

    def _divergence(self, p: Array, q: Array, delta: Any = None) -> Array:
        return self._call((), p, q)

    def _mixed(self, p: Array, q: Array, v: Array) -> Array:
        """−∂ᵢ∂′ⱼD vⁱ."""
        return -jax.jvp(lambda p: jax.grad(self._divergence, 1)(p, q), (p,), (v,))[1]

    def _metric_product(self, p: Array, v: Array) -> Array:
        return self._mixed(p, p, v)

    def _metric(self, p: Array) -> Array:
        metric = jax.vmap(lambda v: self._mixed(p, p, v))(jnp.eye(self.dim, dtype=p.dtype))
        return (metric + metric.T) / 2

    def _cubic_product(self, p: Array, u: Array, v: Array) -> Array:
        own = jax.jvp(lambda x: self._mixed(x, p, v), (p,), (u,))[1]
        dual = jax.grad(lambda x: jax.jvp(lambda y: v @ jax.grad(self._divergence, 1)(x, y), (p,), (u,))[1])(p)
        return (own + dual) / (2 * self.index - 1)

    def _fault(self, p: Array) -> Array:
        # Where D is least along p = q, its Hessian in either argument is the metric too.
        return _relative_gap(self._metric(p), jax.hessian(self._divergence)(p, p))

    def _describe_fault(self, fault: float) -> str:
        return "the divergence is not at a minimum where its arguments are equal"
