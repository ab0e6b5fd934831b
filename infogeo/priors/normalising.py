"""A prior's normaliser and draws, by the most exact method that applies, and the refusal of an improper one."""

import enum
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import logsumexp

from infogeo.families.overlap import LogPartition
from infogeo.geometry.pointwise import poison
from infogeo.numerics.detached import differentiated_as
from infogeo.numerics.precision import evaluate, is_traced, is_tracing
from infogeo.numerics.special import exp_excess, stirling_error
from infogeo.priors import chains, densities, quadrature
from infogeo.priors.conjugate import LogAxis, conjugate_form
from infogeo.priors.coordinates import free_chart


class ImproperPriorError(ValueError):
    """The prior has no finite mass, so no normaliser, draws or evidence. Its modes and posteriors may exist."""


class Estimate(NamedTuple):
    """A log-normaliser, and its error: 0 for a closed form, a bound for quadrature, else a standard error."""

    value: Any
    error: Any


class Method(enum.Enum):
    CONJUGATE = enum.auto()
    SCALE_MIXTURE = enum.auto()
    QUADRATURE = enum.auto()
    CHAINS = enum.auto()


class Outcome(NamedTuple):
    estimate: Estimate
    """NaN if the method failed."""
    draws: Array
    may_retry: Any = False
    """Whether a failure may be the method's and not the prior's."""


_DIVERGING = 0.02  # a share of the mass at the last nodes that only a divergent integral leaves
_REMEDY = "Modes and posteriors may still exist. A higher strength with delta = 0 and alpha = 1 is the usual cure."
_PROVEN = f"This is an improper prior: its mass is infinite, so it has no normaliser and no draws. {_REMEDY}"
_OBSERVED = (
    "This is an improper prior, or its tails are too heavy to integrate in floating point: its mass does not "
    f"fall off. {_REMEDY}"
)


def method_for(prior: Any) -> Method:
    if prior.fixed_delta == 0 and conjugate_form(prior.family) is not None:
        if prior.free_alpha is None:
            return Method.CONJUGATE
        if prior.heavy_tailed if is_traced(prior.alpha) else prior.alpha < 1:
            return Method.SCALE_MIXTURE
    return Method.QUADRATURE if prior.dim <= quadrature.MOST_DIMENSIONS else Method.CHAINS


def _provably_improper(prior: Any) -> Array:
    """What the closed forms of δ = 0 tell about the priors of other δ."""
    form = conjugate_form(prior.family)
    if form is None or not isinstance(prior.family, LogPartition):
        return jnp.asarray(False)
    delta, alpha, strength = prior.delta, prior.alpha, prior.strength
    infinite_volume = ~jnp.isfinite(form.log_mass(0 * strength, prior._anchor()))
    bounded = (delta > 0) & (delta < 1) & ((alpha - 1) * strength < delta * (1 - delta))
    too_weak = (alpha < 1) | ((alpha == 1) & (strength <= form.entropic_least))
    return (infinite_volume & (bounded | (strength == 0))) | ((delta == 1) & (form.entropic_least > 0) & too_weak)


def _without_barrier(prior: Any) -> Any:
    """A prior that is proper just if this one is, and whose tails no great strength hides.

    Under polynomial tails, or with a bounded divergence, the strength only scales the mass far out.
    """
    bounded = (
        isinstance(getattr(prior.family, "ambient", prior.family), LogPartition)
        & (prior.delta > 0)
        & (prior.delta < 1)
    )
    scales = (prior.alpha < 1) | (bounded & (prior.alpha == 1))
    return prior._with(strength=jnp.where(scales, jnp.minimum(prior.strength, 1), prior.strength))


def _each_key(prior: Any, draw: Any, key: Array, count: int) -> Array:
    # Tracing a sampler is most of the cost of a first call, so a normaliser alone does without.
    return jax.vmap(draw)(jax.random.split(key, count)) if count else prior.reference[None][:0]


def _conjugate(prior: Any, key: Array, count: int) -> Outcome:
    form: Any = conjugate_form(prior.family)
    value = form.log_mass(prior.strength, prior.reference)
    # A rejection sampler may never end at a shape out of range.
    strength = jnp.where(jnp.isfinite(value), prior.strength, prior.dim**2 + 1.0)
    return Outcome(
        Estimate(value, 0 * value),
        _each_key(prior, lambda key: form.draw(key, strength, prior.reference), key, count),
    )


def _scale_mixture(prior: Any, key: Array, count: int) -> Outcome:
    """For α < 1 the prior is the conjugate one, averaged over a gamma-distributed strength."""
    form: Any = conjugate_form(prior.family)
    shape, dtype = 1 / (1 - prior.alpha), prior.strength.dtype
    axis = LogAxis(jax.lax.stop_gradient(jnp.minimum(1, shape**-0.5)), 4097)
    (x, log_weights), least = axis.rule(), axis.least
    some = prior.strength > 0
    log_strength = jnp.log(jnp.where(some, prior.strength, 1))

    def log_mass(log: Array) -> Array:
        return form.log_mass(some * jnp.exp(log), prior.reference)

    # Below the least strength, the mass is a power of it.
    at_least, power = jax.value_and_grad(log_mass)(jnp.asarray(least, dtype))
    logs = jnp.maximum(log_strength + x, least)
    masses = (
        jax.vmap(log_mass)(logs) + jnp.where(some, power, 0) * (log_strength + x - logs) - shape * exp_excess(x)
    )
    masses += log_weights + jnp.log(shape / (2 * jnp.pi)) / 2
    proper = jnp.isfinite(at_least) & (~some | (shape + power > 1e3 * jnp.finfo(dtype).eps ** 0.7)) & (shape > 0)
    total = logsumexp(masses)
    estimate = Estimate(total - stirling_error(shape), jnp.abs(logsumexp(masses[::2]) + math.log(2) - total))

    def draw(key: Array) -> Array:
        keys = jax.random.split(key)
        strength = some * jnp.exp(jnp.maximum(log_strength + axis.draw(keys[0], masses), least))
        return form.draw(keys[1], jnp.where(proper, strength, prior.dim**2 + 1.0), prior.reference)

    return Outcome(poison(estimate, proper), _each_key(prior, draw, key, count))


def _spread(
    prior: Any, key: Array, points: Array, log_masses: Array, scale: Array, steps: Any, count: int
) -> Array:
    """`count` draws: points picked by their masses, then walked apart."""
    if not count:
        return points[:0]
    keys = jax.random.split(key)
    picked = jax.random.choice(keys[0], points, (count,), p=jax.nn.softmax(log_masses))
    return chains.walk(prior, keys[1], picked, scale, steps)[0]


def _by_quadrature(prior: Any, key: Array, count: int, differentiable: bool) -> Outcome:
    fixed = jax.lax.stop_gradient(prior)
    start = fixed._anchor()
    chart = free_chart(fixed.family, start)

    def place(strength: Array) -> quadrature.Nodes:
        precision = jnp.maximum(strength, 1) * fixed.family._metric(start)
        return quadrature.place_nodes(fixed._with(strength=strength)._integrand, chart, start, precision)

    if fixed.free_alpha is None and fixed.fixed_delta in (0, 1):
        nodes = place(fixed.strength)
    else:
        both = jax.lax.map(place, jnp.stack([fixed.strength, _without_barrier(fixed).strength]))
        nodes = jax.tree.map(lambda leaf: leaf[0], both)
        nodes = nodes._replace(frontier=jnp.where(both.frontier[1] > _DIVERGING, both.frontier[1], nodes.frontier))
    value = (
        differentiated_as(nodes.log_total, nodes.formula(prior._log_density)) if differentiable else nodes.log_total
    )
    draws = _spread(
        fixed, key, nodes.points, nodes.log_masses, chains.first_scale(fixed) / 2, 16 * prior.dim, count
    )
    estimate = poison(Estimate(value, nodes.error), nodes.ends_in_time & nodes.resolved)
    # The rule cannot resolve an edge that cuts across its axes.
    return Outcome(estimate, draws, jnp.logical_not(chart.fits) | (nodes.ends_in_time & (prior.alpha > 1)))


def _by_chains(prior: Any, key: Array, count: int, differentiable: bool, effort: Array) -> Outcome:
    fixed, keys = jax.lax.stop_gradient(prior), jax.random.split(key, 4)
    start, steps = fixed._anchor(), (effort * (60 + 30 * prior.dim)).astype(jnp.int32)
    points, scale, settled = jax.lax.stop_gradient(chains.settle(fixed, keys[0], start, steps))
    settled = jax.lax.cond(
        settled, lambda: chains.falls_off(_without_barrier(fixed), keys[3], points, steps // 2), lambda: settled
    )
    if count:
        draws = points[:count]
        if count > len(points):
            draws = _spread(fixed, keys[1], points, 0 * points[:, 0], scale, steps // 2, count)
        return Outcome(poison(Estimate(0 * scale, 0 * scale), settled), draws, True)
    value, error = jax.lax.stop_gradient(chains.bridge(fixed, keys[2], free_chart(fixed.family, start), points))
    if differentiable:
        value = differentiated_as(value, prior._log_density(points).mean())
    return Outcome(poison(Estimate(value, error), settled), points[:0], True)


def outcome(prior: Any, method: Method, key: Array, count: int, differentiable: bool, effort: Any = 1.0) -> Outcome:
    """The normaliser and `count` draws of a prior with one reference or one set, all NaN if it is improper."""
    if method is Method.CHAINS and prior.dim > chains.MOST_DIMENSIONS:
        raise ValueError(
            f"Without a closed form, a prior is normalised and sampled in up to {chains.MOST_DIMENSIONS} "
            f"dimensions, not {prior.dim}. Use infogeo.numpyro.as_distribution and NUTS."
        )
    if method in (Method.QUADRATURE, Method.CHAINS):
        centred, frame = densities.centred(prior)
        if method is Method.QUADRATURE:
            found = _by_quadrature(centred, key, count, differentiable)
        else:
            found = _by_chains(centred, key, count, differentiable, jnp.asarray(effort))
        if frame is not None:
            found = found._replace(
                draws=jax.vmap(lambda theta: prior.family._move_natural(theta, frame)[0])(found.draws)
            )
    else:
        single, log_factor = prior._reduced()
        found = (_conjugate if method is Method.CONJUGATE else _scale_mixture)(single, key, count)
        found = found._replace(estimate=found.estimate._replace(value=found.estimate.value + log_factor))
    valid = jnp.isfinite(found.estimate.value) & prior._is_valid()
    if method in (Method.QUADRATURE, Method.CHAINS):
        valid &= ~_provably_improper(prior)
    return Outcome(poison(found.estimate, valid), poison(found.draws, valid), jnp.asarray(found.may_retry))


def _compute(owner: tuple[Any, Method, int, bool, Any], key: Array | None) -> Outcome:
    prior, method, count, differentiable, effort = owner
    key = jax.random.key(0) if key is None else key
    if not prior.is_batch:
        return outcome(prior, method, key, count, differentiable, effort)

    def one(item: tuple[Array, Array]) -> Outcome:
        return outcome(prior._with(reference=item[0], named=None), method, item[1], count, differentiable, effort)

    found = jax.lax.map(one, (prior.reference, jax.random.split(key, len(prior.reference))))
    return found._replace(draws=found.draws.swapaxes(0, 1))


def _any_provably_improper(prior: Any) -> Array:
    return _provably_improper(prior._with(reference=prior.reference[0]) if prior.is_batch else prior)


def normalise(prior: Any, key: Array | None = None, count: int = 0) -> Outcome:
    """`outcome` for a caller. Eagerly it raises for an improper prior, and tries harder where that may help."""
    if not is_traced(prior.strength) and np.asarray(prior.strength) == 0:
        prior = prior._with(fixed_delta=0.0, free_delta=None, free_alpha=None)
    method = method_for(prior)
    exact = method in (Method.CONJUGATE, Method.SCALE_MIXTURE)

    def attempt(method: Method, effort: float) -> Outcome:
        return evaluate(_compute, (prior, method, count, is_tracing(), np.asarray(effort, float)), key)

    if is_tracing():
        return attempt(method, 1)
    if not exact and evaluate(_any_provably_improper, prior):
        raise ImproperPriorError(_PROVEN)
    found = attempt(method, 1)
    if np.isnan(found.estimate.value).any() and np.any(found.may_retry):
        found = attempt(Method.CHAINS, 4)
    if np.isnan(found.estimate.value).any():
        prior._require_valid()
        raise ImproperPriorError(_PROVEN if exact else _OBSERVED)
    return found
