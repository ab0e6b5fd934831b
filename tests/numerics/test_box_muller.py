import jax
import numpy as np
import pytest
from scipy import stats

from infogeo.numerics.box_muller import standard_normal


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_draws_are_normal_and_those_of_a_pair_independent(dtype):
    with jax.enable_x64(dtype == np.float64):
        draws = np.asarray(jax.jit(standard_normal, static_argnums=(1, 2))(jax.random.key(0), (200_001,), dtype))
    assert draws.dtype == dtype and stats.kstest(draws, "norm").pvalue > 0.01
    first, second = draws[:100_000], draws[100_001:]
    assert stats.kstest((first + second) / np.sqrt(2), "norm").pvalue > 0.01
    assert abs(np.corrcoef(first**2, second**2)[0, 1]) < 0.01
