"""log I and log K with three derivatives, against mpmath."""

import functools

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose

from infogeo.numerics.bessel import log_bessel_i, log_bessel_k
from infogeo.numerics.precision import evaluate

POINTS = np.array([1e-8, 1e-3, 0.7, 9, 31.9, 32.1, 400, 1e5, 1e8])


def with_derivatives(function):
    def raised(x):
        values, slopes = jax.jvp(function, (x,), (jnp.ones_like(x),))
        return jnp.concatenate([values, slopes[-1:]])

    return raised


def four(function, x):
    return with_derivatives(with_derivatives(with_derivatives(lambda x: function(x)[None])))(x).T


def scaled_i(order, x):
    return four(lambda x: log_bessel_i(order, x, scaled=True), x)


def scaled_k(_, order, x):
    return four(lambda x: log_bessel_k(order, x, scaled=True), x)


def in_order(_, order, x):
    return four(lambda order: log_bessel_k(order, x), order)


@functools.cache
def exact(sign, order, x):
    """The scaled log and its derivatives, from two neighbouring orders and Bessel's equation."""
    with mpmath.workdps(70):
        order, x = mpmath.mpf(order), mpmath.mpf(x)
        if sign > 0:
            value, following = (mpmath.besseli(n, x, maxterms=10**6, maxprec=10**5) for n in (order, order + 1))
        else:
            value, following = (mpmath.besselk(order % 1 + n, x) for n in (0, 1))
            for n in range(int(order)):
                value, following = following, value + 2 * (order % 1 + n + 1) / x * following
        first = order / x + sign * following / value
        second = 1 + order**2 / x**2 - first / x - first**2
        third = -2 * order**2 / x**3 + first / x**2 - second / x - 2 * first * second
        return [float(term) for term in (mpmath.log(value) - sign * x, first - sign, second, third)]


@pytest.mark.parametrize("order", [0.0, 0.5, 20.0, 383.0, 2047.0])
def test_log_i(order):
    points = POINTS[POINTS != 1e5] if order > 1000 else POINTS  # mpmath takes too long there
    assert_allclose(evaluate(scaled_i, order, points), [exact(1, order, x) for x in points], rtol=1e-9)


def test_log_i_in_float32():
    found = evaluate(scaled_i, 0.5, POINTS.astype(np.float32))
    assert np.isfinite(found).all()
    assert_allclose(found[:, :2], [exact(1, 0.5, x)[:2] for x in POINTS], rtol=2e-4)


@pytest.mark.parametrize("order", [0.0, 0.5, 1.25, 20.0, 383.0, 2047.0])
def test_log_k(order):
    points = np.tile(POINTS, 20)  # enough for XLA to take its route for large sums
    found = evaluate(scaled_k, None, np.full_like(points, order), points)
    assert_allclose(found, [exact(-1, order, x) for x in points], rtol=1e-9)


def test_log_k_has_derivatives_in_the_order():
    orders, points = np.array([0.3, -2.6, 40.2]), np.array([1e-4, 1.5, 30.0])
    with mpmath.workdps(30):
        expected = [
            list(map(float, mpmath.diffs(lambda n, x=x: mpmath.log(mpmath.besselk(n, x)), order, 3)))
            for order, x in zip(orders, points, strict=True)
        ]
    assert_allclose(evaluate(in_order, None, orders, points), expected, rtol=1e-9)
