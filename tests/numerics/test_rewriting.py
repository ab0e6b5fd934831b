import jax
import jax.numpy as jnp
import mpmath
import pytest
from jax.scipy.special import gammaln

from infogeo.numerics.rewriting import with_fast_functions


@pytest.mark.parametrize("x", [-3.3, -0.5, 1e-4, 2.5, 1e6])
def test_derivatives_of_a_rewritten_function_on_the_whole_line(x):
    def function(x):  # with a nested jit and a custom derivative
        return jax.jit(gammaln)(x) + jnp.logaddexp(x, x)

    second = jax.grad(jax.grad(lambda x: with_fast_functions(lambda x: gammaln(x), x)))
    with jax.enable_x64(True):
        value, slope = jax.value_and_grad(lambda x: with_fast_functions(function, x))(x)
        assert value == pytest.approx(float(mpmath.log(abs(2 * mpmath.gamma(x))) + x), rel=1e-12)
        assert slope == pytest.approx(float(mpmath.psi(0, x) + 1), rel=1e-9)
        assert second(x) == pytest.approx(float(mpmath.psi(1, x)), rel=1e-12)
        assert jax.grad(second)(x) == pytest.approx(float(mpmath.psi(2, x)), rel=1e-12)


def test_a_rewritten_gammaln_is_infinite_at_its_poles():
    values = with_fast_functions(gammaln, jnp.array([0.0, -1.0, -7.0, jnp.inf]))
    assert jnp.isposinf(values).all()
