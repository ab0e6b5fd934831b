import jax
import mpmath
import numpy as np
import pytest

from infogeo.numerics.logarithm import log, log1p

RNG = np.random.default_rng(0)
POSITIVE = np.r_[np.exp(RNG.uniform(-700, 700, 500)), RNG.uniform(0.5, 2, 500), 1 + 1e-9 * RNG.normal(size=50)]
ABOVE_MINUS_ONE = np.r_[POSITIVE, -np.exp(RNG.uniform(-50, 0, 500)), RNG.uniform(-0.6, 0.6, 500)]


@pytest.mark.parametrize(
    ("ours", "exact", "x", "units"), [(log, mpmath.log, POSITIVE, 1), (log1p, mpmath.log1p, ABOVE_MINUS_ONE, 3)]
)
def test_last_place(ours, exact, x, units):
    with jax.enable_x64(True), mpmath.workdps(40):
        found = np.asarray(jax.jit(ours)(x))
        errors = np.array([float(abs(value - exact(at))) for value, at in zip(found, x, strict=True)])
    assert (errors <= units * np.spacing(np.abs(found))).all()


def test_edges_and_derivatives():
    with jax.enable_x64(True):
        found = jax.jit(log)(np.array([0, -1, np.inf, np.nan, 1]))
        np.testing.assert_array_equal(found, [-np.inf, np.nan, np.inf, np.nan, 0])
        assert jax.grad(jax.grad(log))(4.0) == jax.grad(jax.grad(log1p))(3.0) == -1 / 16
