import jax
import jax.numpy as jnp

from infogeo.numerics.rounding import rounding_error


def test_cancellation_inside_a_users_custom_derivative_is_seen():
    @jax.custom_jvp
    def variance(x):
        return jax.nn.sigmoid(x) - jax.nn.sigmoid(x) ** 2

    variance.defjvps(lambda tangent, value, x: value * (1 - 2 * jax.nn.sigmoid(x)) * tangent)
    x = jnp.array([12.0])
    assert rounding_error(variance, x) > 1e-4 * variance(x)
