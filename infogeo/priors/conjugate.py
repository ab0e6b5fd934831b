"""Closed forms of the conjugate prior √det g · exp(−c·KL(reference‖θ)): its integral and its draws."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from infogeo.families.bounded import Multinomial
from infogeo.families.discrete import Binomial, Categorical, Poisson
from infogeo.families.normal import DiagonalNormal, FullNormal, SphericalNormal
from infogeo.families.normal_kin import NormalKnownVariance
from infogeo.families.positive import Exponential, Gamma
from infogeo.families.products import Independent, Product
from infogeo.families.transformed import ChangeOfVariable
from infogeo.families.unbounded_counts import NegativeBinomial
from infogeo.numerics.linalg import cholesky, invert
from infogeo.numerics.special import log_minus_digamma, softplus, stirling_error


class Form(NamedTuple):
    log_mass: Callable[[Array, Array], Array]
    """Of (strength, reference). It is not finite where the prior is improper."""
    draw: Callable[[Array, Array, Array], Array]
    """Of (key, strength, reference)."""
    entropic_least: float = 0.0
    """The strength that the prior of δ = 1, α = 1 must exceed to be proper."""


def log_gamma_excess(count: Array, offset: Any) -> Array:
    """log Γ(count + offset) − count · log(count) + count, without the cancellation at a large count."""
    total, some = count + offset, count > 0
    safe = jnp.where(some, count, 1)
    growth = jnp.where(some, safe * jnp.log1p(offset / safe), 0)
    return stirling_error(total) + growth + (offset - 0.5) * jnp.log(total) - offset + math.log(2 * math.pi) / 2


def log_gamma_draw(key: Array, shape: Array) -> Array:
    return jax.random.loggamma(key, shape, dtype=shape.dtype)


def _representable(log: Array) -> Array:
    """exp(log), kept where its square is a normal number: a weak prior has mass beyond any float."""
    limit = -0.4 * math.log(jnp.finfo(log.dtype).tiny)
    return jnp.exp(jnp.clip(log, -limit, limit))


class LogAxis(NamedTuple):
    """A trapezoid rule for the log of a positive number, which reaches far into a power-law tail at 0."""

    width: Array
    nodes: int

    @property
    def _times(self) -> tuple[Array, float]:
        times, spacing = np.linspace(-25, 6, self.nodes, retstep=True)
        return jnp.asarray(times, self.width.dtype), float(spacing)

    @property
    def least(self) -> float:
        """The log below which an integrand must be continued as a power."""
        return 0.3 * math.log(jnp.finfo(self.width.dtype).tiny)

    def rule(self) -> tuple[Array, Array]:
        """The nodes, around 0, and their log-weights."""
        times, spacing = self._times
        return jnp.minimum(self.width * jnp.sinh(times), 12), jnp.log(self.width * spacing * jnp.cosh(times))

    def draw(self, key: Array, log_masses: Array) -> Array:
        times, spacing = self._times
        cumulative = jnp.cumsum(jax.nn.softmax(log_masses))
        return self.width * jnp.sinh(
            jnp.interp(jax.random.uniform(key, (), times.dtype), cumulative, times + spacing / 2)
        )


@functools.singledispatch
def conjugate_form(family: Any) -> Form | None:
    """The closed forms of this family's conjugate prior, if it has any."""
    return None


def dirichlet_form(offsets: np.ndarray, trials: int = 1) -> Form:
    """For logits whose volume is ∏ p^(offset − 1) dp."""

    def counts(strength: Array, logits: Array) -> Array:
        return trials * strength * jax.nn.softmax(jnp.append(logits, 0))

    def log_mass(strength: Array, logits: Array) -> Array:
        each = log_gamma_excess(counts(strength, logits), offsets.astype(logits.dtype))
        return (
            each.sum()
            - log_gamma_excess(trials * strength, float(offsets.sum()))
            + len(logits) * math.log(trials) / 2
        )

    def draw(key: Array, strength: Array, logits: Array) -> Array:
        logs = log_gamma_draw(key, counts(strength, logits) + offsets.astype(logits.dtype))
        return logs[:-1] - logs[-1]

    return Form(log_mass, draw)


@conjugate_form.register
def _(family: Binomial | Categorical | Multinomial) -> Form:
    return dirichlet_form(np.full(family.dim + 1, 0.5), getattr(family, "trials", 1))


@conjugate_form.register
def _(family: Poisson) -> Form:
    return Form(
        lambda strength, theta: log_gamma_excess(strength * jnp.exp(theta[0]), 0.5) - jnp.log(strength) / 2,
        lambda key, strength, theta: log_gamma_draw(key, strength * jnp.exp(theta) + 0.5) - jnp.log(strength),
    )


@conjugate_form.register
def _(family: Exponential) -> Form:
    return Form(
        lambda strength, theta: log_gamma_excess(strength, 0.0),
        lambda key, strength, theta: theta * _representable(log_gamma_draw(key, strength) - jnp.log(strength)),
    )


@conjugate_form.register
def _(family: Gamma) -> Form:
    """The rate is gamma given the shape, which leaves one integral. Much of a weak prior is beyond any float."""

    def over_shapes(strength: Array, theta: Array) -> tuple[LogAxis, Array]:
        axis, centre = LogAxis(jax.lax.stop_gradient(jnp.maximum(strength, 1) ** -0.5), 2049), theta[0] + 1
        offsets, log_weights = axis.rule()
        logs = jnp.maximum(jnp.log(centre) + offsets, axis.least)
        shapes = jnp.exp(logs)
        gap = (
            log_gamma_excess(shapes, 0.0)
            - log_gamma_excess(centre, 0.0)
            + (shapes - centre) * log_minus_digamma(centre)
        )
        volume = logs + jnp.log(-jax.jvp(log_minus_digamma, (shapes,), (shapes,))[1]) / 2
        tail = (strength - 0.5) * (jnp.log(centre) + offsets - logs)
        return axis, log_weights + volume + log_gamma_excess(strength * shapes, 0.0) - strength * gap + tail

    def draw(key: Array, strength: Array, theta: Array) -> Array:
        (axis, log_masses), keys = over_shapes(strength, theta), jax.random.split(key)
        shape = jnp.maximum((theta[0] + 1) * jnp.exp(axis.draw(keys[0], log_masses)), jnp.finfo(theta.dtype).eps)
        factor = _representable(log_gamma_draw(keys[1], strength * shape) - jnp.log(strength * (theta[0] + 1)))
        return jnp.stack([shape - 1, factor * theta[1]])

    return Form(
        lambda strength, theta: jnp.where(
            strength > 0.5, jax.nn.logsumexp(over_shapes(strength, theta)[1]), jnp.inf
        ),
        draw,
    )


@conjugate_form.register
def _(family: NegativeBinomial) -> Form:
    def counts(strength: Array, theta: Array) -> tuple[Array, Array]:
        return strength * family.size, strength * family._to_expectation(theta)[0]

    def log_mass(strength: Array, theta: Array) -> Array:
        successes, failures = counts(strength, theta)
        beta = log_gamma_excess(successes, 0.0) + log_gamma_excess(failures, 0.5)
        return beta - log_gamma_excess(successes + failures, 0.5) + jnp.log(family.size) / 2

    def draw(key: Array, strength: Array, theta: Array) -> Array:
        successes, failures = counts(strength, theta)
        logs = log_gamma_draw(key, jnp.stack([successes, failures + 0.5]))
        return -jnp.maximum(softplus(logs[:1] - logs[1:]), _representable(-jnp.inf * jnp.ones_like(theta)))

    return Form(log_mass, draw)


@conjugate_form.register
def _(family: NormalKnownVariance) -> Form:
    def draw(key: Array, strength: Array, theta: Array) -> Array:
        return theta + cholesky(invert(family._metric(theta)).matrix / strength) @ jax.random.normal(
            key, theta.shape, theta.dtype
        )

    return Form(lambda strength, theta: family.dim * jnp.log(2 * jnp.pi / strength) / 2, draw)


@conjugate_form.register
def _(family: DiagonalNormal | SphericalNormal) -> Form:
    variances = family.dim - family.size
    columns = family.size // variances  # that share each variance

    def log_mass(strength: Array, theta: Array) -> Array:
        each = log_gamma_excess(strength * columns / 2, 0.0) + math.log(columns / 2) / 2
        return variances * each + family.size * jnp.log(2 * jnp.pi / strength) / 2

    def draw(key: Array, strength: Array, theta: Array) -> Array:
        keys, shape = jax.random.split(key), jnp.full(variances, strength * columns / 2)
        precision = family._precision(theta) * _representable(log_gamma_draw(keys[0], shape) - jnp.log(shape))
        noise = jnp.sqrt(precision / strength) * jax.random.normal(keys[1], (family.size,), theta.dtype)
        return jnp.concatenate([precision * family._moments(theta)[0] + noise, family._pack(precision)])

    return Form(log_mass, draw, 1.0)


@conjugate_form.register
def _(family: FullNormal) -> Form:
    size = family.size

    def log_mass(strength: Array, theta: Array) -> Array:
        wishart = log_gamma_excess(strength / 2, -jnp.arange(size, dtype=theta.dtype) / 2).sum()
        return wishart + size * (size - 1) * math.log(math.pi) / 4 + size * jnp.log(jnp.pi / strength) / 2

    def draw(key: Array, strength: Array, theta: Array) -> Array:
        # Bartlett's triangle of a Wishart precision.
        keys = jax.random.split(key)
        normals = jax.random.normal(keys[0], (size + 1, size), theta.dtype)
        squares = 2 * _representable(log_gamma_draw(keys[1], (strength - jnp.arange(size, dtype=theta.dtype)) / 2))
        # A pivot below the rounding of its row would leave the precision singular as stored.
        lower = jnp.tril(normals[:-1], -1)
        pivots = jnp.maximum(squares, 1e4 * jnp.finfo(theta.dtype).eps * (lower**2).sum(1))
        root = cholesky(family._precision(theta) / strength) @ (lower + jnp.diag(jnp.sqrt(pivots)))
        linear = root @ (root.T @ family._moments(theta)[0] + normals[-1] / jnp.sqrt(strength))
        return jnp.concatenate([linear, family._pack(root @ root.T)])

    return Form(log_mass, draw, float(size))


@conjugate_form.register
def _(family: ChangeOfVariable) -> Form | None:
    return conjugate_form(family.family) if type(family)._psi is ChangeOfVariable._psi else None


def members(family: Any) -> tuple[Any, ...]:
    """The parts of a product, one for each position."""
    return (family.family,) * family.copies if isinstance(family, Independent) else family.families


@conjugate_form.register
def _(family: Independent | Product) -> Form | None:
    """Its strength may be one number, or one for each part."""
    forms: list[Any] = [conjugate_form(part) for part in members(family)]
    if None in forms:
        return None

    def each(method: Callable[..., Array], strength: Array, theta: Array, *more: Array) -> Array:
        strengths = jnp.broadcast_to(strength, (len(forms),))
        return family._each(
            lambda part, *own: method(conjugate_form(part), *own), *more, strengths, family._by_parameter(theta)
        )

    return Form(
        lambda strength, theta: each(lambda form, *own: form.log_mass(*own)[None], strength, theta).sum(),
        lambda key, strength, theta: each(
            lambda form, *own: form.draw(*own), strength, theta, jax.random.split(key, len(forms))
        ),
        max(form.entropic_least for form in forms),
    )
