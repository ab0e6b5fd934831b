import jax
import mpmath as mp
import numpy as np
import pytest

from infogeo.numerics import special

POSITIVE = np.concatenate([10.0 ** np.arange(-12, 16, 1.5), [0.3, 2.5, 7.9, 9.99, 10.01]])
NEAR_ZERO = np.outer([1, -1], [1e-15, 1e-6, 0.049, 0.051, 0.9]).ravel()

CASES = {
    "log_gamma": (special.log_gamma, mp.loggamma, POSITIVE),
    "digamma": (special.digamma, mp.digamma, POSITIVE),
    **{
        f"polygamma{n}": (lambda x, n=n: special.polygamma(n, x), lambda x, n=n: mp.psi(n, x), POSITIVE)
        for n in (1, 2, 3, 4)
    },
    "digamma_rise": (
        lambda x: special.digamma_rise(x, 1e-3),
        lambda x: mp.psi(0, x + 1e-3) - mp.psi(0, x),
        POSITIVE,
    ),
    "log_minus_digamma": (special.log_minus_digamma, lambda x: mp.log(x) - mp.digamma(x), POSITIVE),
    "stirling_error": (
        special.stirling_error,
        lambda x: mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2,
        POSITIVE,
    ),
    "softplus": (special.softplus, lambda x: mp.log1p(mp.exp(x)), np.array([-100, -40, -1, 0, 1, 40, 100.0])),
    "expm1_ratio": (special.expm1_ratio, lambda x: mp.expm1(x) / x, NEAR_ZERO),
    "log1p_ratio": (special.log1p_ratio, lambda x: mp.log1p(x) / x, NEAR_ZERO),
    "exp_excess": (special.exp_excess, lambda x: mp.expm1(x) - x, NEAR_ZERO),
}


def in_float64(function, *arguments):
    with jax.enable_x64(True):
        return jax.device_get(jax.jit(function)(*arguments))


@pytest.mark.parametrize("name", CASES)
def test_values_against_mpmath(name):
    ours, theirs, points = CASES[name]
    with mp.workdps(60):
        truth = [float(theirs(mp.mpf(x))) for x in points]
    np.testing.assert_allclose(in_float64(ours, points), truth, rtol=2e-12)


@pytest.mark.parametrize("name", ["log_gamma", "softplus", "expm1_ratio", "log1p_ratio", "exp_excess"])
def test_second_derivatives_against_mpmath(name):
    ours, theirs, points = CASES[name]
    with mp.workdps(90):
        truth = [float(mp.diff(theirs, mp.mpf(x), 2)) for x in points]
    np.testing.assert_allclose(in_float64(jax.vmap(jax.grad(jax.grad(ours))), points), truth, rtol=1e-9)


def test_nan_outside_the_domain():
    outside = np.array([-0.5, -3.0, 0.0])
    assert np.isnan(in_float64(lambda x: (special.log_gamma(x), special.digamma(x)), outside)).all()


def test_log_sum_exp_keeps_its_curvature_when_one_term_dominates():
    hessian = in_float64(jax.hessian(special.log_sum_exp), np.array([200.0, 0.0]))
    np.testing.assert_allclose(hessian, np.exp(-200) * np.array([[1, -1], [-1, 1]]), rtol=1e-12)
