"""Special functions whose derivatives keep their digits and compile to a few fused operations."""

import functools
import math

import jax
import jax.numpy as jnp
from jax import Array

from infogeo.numerics.logarithm import log, log1p

# B₂, B₄, …, B₁₆. From x = 8 on, the asymptotic series that they give are exact to rounding.
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)
_SHIFT = 10


def _asymptotic_tail(order: int, x: Array) -> Array:
    """Σ B₂ₖ (2k + order − 1)! / (2k)! · x^(−2k), which is Stirling's series times 1/x at order −1."""
    inverse_square, total = 1 / (x * x), jnp.zeros_like(x)
    for k, number in reversed(list(enumerate(_BERNOULLI, 1))):
        total = (total + number * math.factorial(2 * k + order - 1) / math.factorial(2 * k)) * inverse_square
    return total


def _over_shifts(*starts: Array) -> Array:
    """Σₖ 1 / Π(start + k) for k from 1 to `_SHIFT` − 1, as one fraction: each division would be its own kernel."""
    units = [1 / (start + 1) for start in starts]  # these keep the denominator from overflowing
    top = bottom = 1
    for step in range(1, _SHIFT - 1):
        factor = math.prod(1 + step * unit for unit in units)
        top, bottom = top * factor + bottom, bottom * factor
    return math.prod(units[1:], start=units[0]) * (top / bottom)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def polygamma(order: int, x: Array) -> Array:
    """The derivative of log Γ of that order plus one, for x > 0; NaN elsewhere. Order 0 is digamma."""
    far = x + _SHIFT
    near = math.factorial(order) * (x ** -(order + 1) + _over_shifts(*[x] * (order + 1)))
    tail = math.factorial(order) / (2 * far) + _asymptotic_tail(order, far)
    if order == 0:
        value = log(far) - tail - near
    else:
        value = (-1) ** (order + 1) * (near + (math.factorial(order - 1) + tail) * far**-order)
    return jnp.where(x > 0, value, jnp.nan)


@polygamma.defjvp
def _polygamma_jvp(order: int, primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    return polygamma(order, *primals), polygamma(order + 1, *primals) * tangents[0]


def digamma(x: Array) -> Array:
    return polygamma(0, x)


@jax.custom_jvp
def digamma_rise(x: Array, rise: Array) -> Array:
    """digamma(x + rise) − digamma(x), without the cancellation at a small rise."""
    near = rise / x / (x + rise) + rise * _over_shifts(x, x + rise)
    low, high = x + _SHIFT, x + rise + _SHIFT
    tails = rise / (2 * low) / high + (_asymptotic_tail(0, low) - _asymptotic_tail(0, high))
    return jnp.where(x > 0, near + log1p(rise / low) + tails, jnp.nan)


@digamma_rise.defjvp
def _digamma_rise_jvp(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    x, rise = primals
    at_end = polygamma(1, x + rise)
    return digamma_rise(x, rise), (at_end - polygamma(1, x)) * tangents[0] + at_end * tangents[1]


def log_minus_digamma(x: Array) -> Array:
    """log x − digamma(x), without the cancellation at large x."""
    far = x + _SHIFT
    near = 1 / x + _over_shifts(x)
    return near - jnp.log1p(_SHIFT / x) + 1 / (2 * far) + _asymptotic_tail(0, far)


def _stirling(x: Array) -> Array:
    return (x - 0.5) * log(x) - x + math.log(2 * math.pi) / 2


@jax.custom_jvp
def log_gamma(x: Array) -> Array:
    """log Γ(x) for x > 0. Unlike `gammaln`, it is NaN elsewhere."""
    small = x < _SHIFT
    far = jnp.where(small, x + _SHIFT, x)
    rising = math.prod((x + step for step in range(1, _SHIFT)), start=x)
    value = _stirling(far) + far * _asymptotic_tail(-1, far) - log(jnp.where(small, rising, 1))
    return jnp.where((x == 1) | (x == 2), 0, jnp.where(x > 0, value, jnp.nan))


@log_gamma.defjvp
def _log_gamma_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    return log_gamma(*primals), digamma(*primals) * tangents[0]


def sin_pi(x: Array) -> Array:
    """sin πx for |x| ≤ ½, by a series, since XLA's own does not vectorise."""
    square, series = (math.pi * x) ** 2, 0.0
    for odd in range(21, 1, -2):
        series = (1 / math.factorial(odd) - series) * square
    return math.pi * x * (1 - series)


@jax.custom_jvp
def _reflection_slope(x: Array) -> Array:
    """π cot πx where x ≤ 0, and 0 elsewhere."""
    part = x - jnp.round(x)
    return jnp.where(x > 0, 0, math.pi * sin_pi(0.5 - jnp.abs(part)) / sin_pi(part))


_reflection_slope.defjvps(lambda tangent, slope, x: jnp.where(x > 0, 0, -(math.pi**2) - slope**2) * tangent)


@jax.custom_jvp
def log_abs_gamma(x: Array) -> Array:
    """`gammaln`: log |Γ(x)| on the whole line."""
    value = log_gamma(jnp.where(x > 0, x, 1 - x))
    reflected = -log(jnp.abs(sin_pi(x - jnp.round(x))) / math.pi) - value
    return jnp.where(jnp.isinf(x), jnp.inf, jnp.where(x > 0, value, reflected))


log_abs_gamma.defjvps(lambda tangent, _, x: (digamma(jnp.where(x > 0, x, 1 - x)) - _reflection_slope(x)) * tangent)


def stirling_error(x: Array) -> Array:
    """log Γ(x) minus Stirling's formula, without the cancellation at large x."""
    small = x < _SHIFT
    near, far = jnp.where(small, x, 1), jnp.where(small, _SHIFT, x)
    return jnp.where(small, log_gamma(near) - _stirling(near), far * _asymptotic_tail(-1, far))


def softplus(x: Array) -> Array:
    """log(1 + eˣ). Every derivative is exact in both tails and at 0, which JAX's own is not."""
    positive = x > 0
    return jnp.where(positive, x, 0) + jnp.log1p(jnp.exp(jnp.where(positive, -x, x)))


def log_sum_exp(x: Array) -> Array:
    """log Σ eˣ over a vector, with derivatives that stay exact when one term dominates."""
    is_top = jnp.arange(len(x)) == jnp.argmax(x)
    top = jnp.sum(jnp.where(is_top, x, 0))
    return top + jnp.log1p(jnp.sum(jnp.where(is_top, 0, jnp.exp(x - top))))


def _over_x(x: Array, function: Array, coefficients: list[float]) -> Array:
    """function / x, where `coefficients` are the quotient's series at 0, highest power first."""
    near = jnp.abs(x) < 0.05
    series = jnp.polyval(jnp.asarray(coefficients, x.dtype), jnp.where(near, x, 0), unroll=len(coefficients))
    return jnp.where(near, series, function / jnp.where(near, 1, x))


def expm1_ratio(x: Array) -> Array:
    """(eˣ − 1) / x, smooth through 0."""
    return _over_x(x, jnp.expm1(x), [1 / math.factorial(k + 1) for k in reversed(range(10))])


def log1p_ratio(x: Array) -> Array:
    """log(1 + x) / x, smooth through 0."""
    return _over_x(x, jnp.log1p(x), [(-1) ** k / (k + 1) for k in reversed(range(14))])


def exp_excess_ratio(x: Array) -> Array:
    """(eˣ − 1 − x) / x², smooth through 0."""
    return _over_x(x, expm1_ratio(x) - 1, [1 / math.factorial(k + 2) for k in reversed(range(10))])


def exp_excess(x: Array) -> Array:
    """eˣ − 1 − x, without the cancellation near 0."""
    return x * x * exp_excess_ratio(x)


def safe_sqrt(x: Array) -> Array:
    """√x, with the derivative 0 at 0, so that a length can be squared and differentiated there."""
    return jnp.where(x == 0, 0, jnp.sqrt(jnp.where(x == 0, 1, x)))
