import jax
import numpy as np
import pytest

from infogeo.numerics.linalg import invert, is_semidefinite, regular_inverse
from tests.numerics.test_special import in_float64


@pytest.mark.parametrize("size", [1, 4, 9, 30, 330])
def test_inverse_and_its_derivative_in_any_units(size):
    rng = np.random.default_rng(size)
    factors, units = rng.normal(size=(3, size, 2 * size)), 10 ** rng.uniform(-8, 8, size)
    plain, scale = factors @ factors.swapaxes(1, 2), np.outer(units, units)
    plain[2, -1, -1] *= -1

    def everything(matrix):
        return *invert(matrix), jax.grad(lambda matrix: invert(matrix).log_det)(matrix)

    inverse, log_det, slope = in_float64(jax.vmap(everything), plain * scale)
    np.testing.assert_allclose([inverse[:2] * scale, slope[:2] * scale], [np.linalg.inv(plain[:2])] * 2, atol=1e-12)
    np.testing.assert_allclose(log_det[:2], np.linalg.slogdet(plain[:2])[1] + 2 * np.log(units).sum())
    assert np.isnan(inverse[2]).all() and np.isnan(log_det[2])


def test_singular_and_indefinite_matrices():
    matrices = np.array([[[1, c], [c, 1]] for c in (1 - 1e-9, 1 - 2e-16, 1, 1 + 1e-6)]) * [[1e20, 1], [1, 1e-20]]
    assert in_float64(jax.vmap(is_semidefinite), matrices).tolist() == [True, True, True, False]
    assert np.isnan(in_float64(jax.vmap(regular_inverse), matrices)[:, 0, 0]).tolist() == [False, True, True, True]
