"""Logarithms of the modified Bessel functions, with no overflow and with derivatives that keep their digits.

I comes from its power series where order² + x² is small, and from Debye's expansion elsewhere. K comes from
the trapezoidal rule on its integral, so that it has derivatives in the order too.
"""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.polynomial import Polynomial

_FAR = 32.0  # from this √(order² + x²) on, Debye's expansion is exact to rounding
_DEBYE_TERMS = 14
_SERIES_TERMS = 52
_NODES = 256
_DROP = 42.0  # the log of the factor by which K's integrand falls before it is cut off

Coefficients = tuple[float, ...]
"""Of a polynomial whose constant term is 1, lowest power first."""


def _polynomial(coefficients: Coefficients, derivative: int, y: Array) -> Array:
    derived = np.polynomial.polynomial.polyder(coefficients, derivative)
    return jnp.polyval(jnp.asarray(derived[::-1], y.dtype), y, unroll=len(derived))


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _relative_derivative(coefficients: Coefficients, derivative: int, y: Array) -> Array:
    """P⁽ᵏ⁾(y) / P(y). Differentiating in these ratios never forms a power of P, which would overflow."""
    return _polynomial(coefficients, derivative, y) / _polynomial(coefficients, 0, y)


@_relative_derivative.defjvp
def _relative_derivative_jvp(
    coefficients: Coefficients, derivative: int, primals: tuple[Array], tangents: tuple[Array]
) -> tuple[Array, Array]:
    ratio = {k: _relative_derivative(coefficients, k, *primals) for k in {1, derivative, derivative + 1}}
    return ratio[derivative], (ratio[derivative + 1] - ratio[derivative] * ratio[1]) * tangents[0]


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _log_polynomial(coefficients: Coefficients, y: Array) -> Array:
    return jnp.log1p(y * _polynomial(coefficients[1:], 0, y))


@_log_polynomial.defjvp
def _log_polynomial_jvp(
    coefficients: Coefficients, primals: tuple[Array], tangents: tuple[Array]
) -> tuple[Array, Array]:
    return _log_polynomial(coefficients, *primals), _relative_derivative(coefficients, 1, *primals) * tangents[0]


@functools.cache
def _debye_coefficients(order: float) -> Coefficients:
    """Σ uₖ(order / radius) / orderᵏ as a polynomial in max(order, _FAR) / radius."""
    unit, t = max(order, _FAR), Polynomial([0, 1])
    total, term = np.zeros(3 * _DEBYE_TERMS + 1), Polynomial([1.0])
    for k in range(_DEBYE_TERMS + 1):
        powers = np.arange(k, 3 * k + 1)
        total[powers] += np.asarray(term.coef, float)[powers] * (order / unit) ** (powers - k) / unit**k
        term = t**2 * (1 - t**2) * term.deriv() / 2 + ((1 - 5 * t**2) * term).integ() / 8
    return tuple(np.trim_zeros(total, "b").tolist())


def _debye(order: float, radius: Array) -> Array:
    """log I without its leading term, radius − order · asinh(order / x)."""
    correction = _log_polynomial(_debye_coefficients(order), max(order, _FAR) / radius)
    return correction - jnp.log(2 * math.pi * radius) / 2


def _series(order: float, square: Array) -> Array:
    k = np.arange(1, _SERIES_TERMS)
    return _log_polynomial((1.0, *np.cumprod(_FAR**2 / (4 * k * (order + k))).tolist()), square / _FAR**2)


def _log_limit(order: float) -> float:
    """log(I(x) / x^order) at x = 0."""
    return -order * math.log(2) - math.lgamma(order + 1)


def log_bessel_i_entire(order: float, square: Array) -> Array:
    """log(I_order(x) / x^order) minus its value at 0, as a function of x² that is smooth through 0."""
    near = square < _FAR**2 - order**2
    radius = jnp.sqrt(order**2 + jnp.where(near, _FAR**2, square))
    far = radius - order * jnp.log(order + radius) + _debye(order, radius) - _log_limit(order)
    return far if order >= _FAR else jnp.where(near, _series(order, jnp.where(near, square, 0)), far)


def log_bessel_i(order: float, x: Array, scaled: bool = False) -> Array:
    """log I_order(x) for x > 0 and a fixed order ≥ 0; with `scaled`, minus x."""
    near = x * x < _FAR**2 - order**2
    small, large = jnp.where(near, x, 1), jnp.where(near, _FAR, x)
    radius = jnp.sqrt(order**2 + large * large)
    excess = order**2 / (radius + large)
    far = excess - order * jnp.log1p((order + excess) / large) + _debye(order, radius)
    far = far if scaled else far + large
    if order >= _FAR:
        return far
    series = _series(order, small * small) + order * jnp.log(small) + _log_limit(order)
    return jnp.where(near, series - small if scaled else series, far)


def _upper_end(order: Array, x: Array) -> Array:
    """A t beyond which exp(order · t − x cosh t) is negligible against its peak."""
    size = jnp.abs(order)
    radius = jnp.hypot(size, x)
    curvature = jnp.where(order >= 0, radius, x * (x / (radius + size)))
    reach = 2 * jnp.arcsinh(jnp.sqrt(_DROP / 2 / curvature))
    linear = jnp.where(order >= 0, jnp.inf, _DROP / size + jnp.sqrt(2 * _DROP / size))
    return jnp.arcsinh(order / x) + jnp.minimum(reach, linear)


def bessel_k_nodes(order: Array, x: Array) -> tuple[Array, Array, Array]:
    """The peak of exp(order · t − x cosh t), and the offsets from it and the step of a trapezoidal rule.

    The rule covers the orders up to 3 away too, which third derivatives weigh. It has no derivative.
    """
    order, x = jax.lax.stop_gradient((order, x))
    peak = jnp.arcsinh(order / x)
    lower, upper = -_upper_end(3 - order, x) - peak, _upper_end(order + 3, x) - peak
    step = (upper - lower) / (_NODES - 1)
    return peak, lower + step * jnp.arange(_NODES, dtype=x.dtype), step


@functools.partial(jnp.vectorize, excluded={2, "scaled"})
def log_bessel_k(order: Array, x: Array, scaled: bool = False) -> Array:
    """log K_order(x) for x > 0 and any real order; with `scaled`, plus x."""
    peak, offsets, step = bessel_k_nodes(order, x)
    rise = 2 * jnp.sinh(peak + offsets / 2) * jnp.sinh(offsets / 2)
    integral = jnp.log(step / 2 * jnp.sum(jnp.exp(order * offsets - x * rise)))
    return integral + order * peak - x * (2 * jnp.sinh(peak / 2) ** 2 + (0 if scaled else 1))
