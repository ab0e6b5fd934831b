"""ψ by summation and quadrature, against closed forms, and its refusals."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.special import gammaln
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

import infogeo as ig
from infogeo.families.integrated import Truncated
from infogeo.families.supports import Integers, Interval

from_statistic = ig.ExponentialFamily.from_statistic


def test_the_line_at_any_place_and_width():
    family = from_statistic(lambda x: jnp.stack([x, x**2]), Interval())
    means, variances = np.array([0, 3, -1e3, 0, 1e5, 1e-6]), np.array([1, 1e-6, 1, 1e12, 1e6, 1e-14])
    theta = np.stack([means / variances, -0.5 / variances], 1)
    assert_allclose(family.psi(theta), (means**2 / variances + np.log(2 * np.pi * variances)) / 2, rtol=1e-11)
    with pytest.raises(ValueError, match="diverges"):
        family.psi(np.array([[0, 1e-9]] * 6))


def test_a_half_line_with_a_singular_end():
    family = from_statistic(lambda x: jnp.stack([jnp.log(x), x]), (0, np.inf))
    shapes, rates = np.array([0.05, 0.5, 3, 1e4]), np.array([1, 1e4, 1e-5, 2])
    theta = np.stack([shapes - 1, -rates], 1)
    eta = np.stack([special.digamma(shapes) - np.log(rates), shapes / rates], 1)
    assert_allclose(family.to_natural(eta), theta, rtol=1e-8)
    assert not family.contains([-1.0, -1.0])


def test_a_statistic_with_a_bend_and_a_jump():
    family = from_statistic(lambda x: jnp.stack([jnp.abs(x - 0.3), x > 0.6]), Interval(0, 1))
    assert_allclose(family.to_expectation([0.0, 0.0]), [0.29, 0.4], rtol=1e-9)


def test_two_narrow_modes():
    family = from_statistic(lambda x: jnp.stack([x, x**2, x**4]), Interval(), example=[0, 0, -1])

    def kernel(x):
        return np.exp(0.01 * x - (x * x - 900) ** 2)

    mass = sum(integrate.quad(kernel, mode - 0.3, mode + 0.3)[0] for mode in (-30, 30))
    assert_allclose(family.psi([0.01, 1800, -1]) - 900**2, np.log(mass), atol=1e-8)


def test_the_integers_follow_the_mode_and_refuse_a_long_tail():
    family = from_statistic(lambda x: x, Integers(0), log_base=lambda x: -gammaln(x + 1))
    rates = np.array([[1e-8], [2], [3e4]])
    assert_allclose(family.to_expectation(np.log(rates)), rates, rtol=1e-11)
    with pytest.raises(ValueError, match="terms=4096"):
        family.to_expectation(np.log(rates * 1e3))


def test_a_finite_set():
    die = from_statistic(lambda x: x, range(1, 7))
    theta = die.to_natural([4.5])
    assert_allclose(theta, [0.3710489], rtol=1e-6)
    assert_allclose(np.exp(die.log_prob(theta, [1, 6, 2.5, 7])), [0.054353, 0.347494, 0, 0], atol=1e-6)


def test_truncated_counts():
    family = Truncated(ig.families.Poisson(), Integers(1, terms=256))
    expected = stats.poisson(2).logpmf([1, 5]) - np.log(1 - np.exp(-2))
    assert_allclose(family.log_prob(np.log([2]), [0, 1, 5]), [-np.inf, *expected])
    with pytest.raises(ValueError, match="is discrete"):
        Truncated(ig.families.Poisson(), Interval(1, np.inf))


def test_the_ends_of_an_interval_have_derivatives():
    def log_mass(upper):
        return Truncated(ig.families.Exponential(), Interval(0, upper)).psi(jnp.array([-1.0]))

    assert_allclose(jax.jit(jax.grad(log_mass))(2.0), 1 / np.expm1(2), rtol=1e-4)


@pytest.mark.parametrize(
    "build, message",
    [
        (lambda: Interval(1, 0), "lower < upper"),
        (lambda: Integers(0.5), "whole numbers"),
        (lambda: Integers(0, terms=10**9), "at most"),
        (lambda: from_statistic(lambda x: x, [1, 2, 2]), "distinct"),
        (lambda: from_statistic(lambda x: x, Integers(-np.inf, terms=8)), "example"),
        (lambda: Truncated(ig.families.Dirichlet(3), (0, 1)), "shape"),
    ],
)
def test_bad_arguments(build, message):
    with pytest.raises(ValueError, match=message):
        build()
