import jax
import jax.numpy as jnp
import numpy as np
import pytest

from infogeo.numerics.compiling import compiled, is_tracing


def test_every_transform_counts_as_tracing():
    seen = []

    def look(x):
        seen.append(is_tracing())
        return x

    for call in (look, jax.jit(look), jax.grad(look), lambda x: jax.vmap(look)(x[None])):
        call(jnp.ones(()))
    assert seen == [False, True, True, True]


@pytest.mark.parametrize("thresholds", [(2**20, 2**20), (0, 2**20), (0, 0)])
def test_a_sum_that_jax_0_10_miscompiles_by_default(thresholds, real_options):
    x = np.random.default_rng(0).uniform(1, 3, 8192).astype(np.float32)
    total = compiled(lambda x: (jnp.log(x) + jnp.log(2 * x)).sum(), thresholds, one_core=True)(x)
    assert total == pytest.approx((np.log(x) + np.log(2 * x)).sum(), rel=1e-5)
