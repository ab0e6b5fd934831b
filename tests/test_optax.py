import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose

from infogeo.families import Gamma, Normal
from infogeo.optax import keep_inside, mirror_descent, natural_gradient
from tests.potentials import from_psi

START, TARGET = np.array([[1.0, -1.0], [30.0, -0.1]]), np.array([-0.7, -20.0])


def step(optimiser, points, gradients):
    return points + optimiser.update(gradients, optimiser.init(points), points)[0]


def test_natural_gradient_is_the_inverse_metric_times_the_gradient():
    gradients = np.array([[0.1, -0.02], [0.001, 0.3]])
    expected = np.linalg.solve(Gamma().metric(START), gradients[..., None])[..., 0]
    assert_allclose(step(natural_gradient(Gamma()), START, gradients), START + expected, rtol=1e-10)
    assert_allclose(step(natural_gradient(Gamma(), 0.1), START, gradients), START - 0.1 * expected, rtol=1e-10)


def test_mirror_descent_moves_the_expectations():
    family, start, target = Normal(), np.array([0.0, -0.5]), np.array([1.0, -0.25])
    gradient = family.to_expectation(start) - family.to_expectation(target)
    moved = step(mirror_descent(family, 0.25), start, gradient)
    assert_allclose(family.to_expectation(moved), family.to_expectation(start) - gradient / 4, rtol=1e-12)


@pytest.mark.parametrize(
    "optimiser",
    [
        natural_gradient(from_psi("gamma"), 0.9),
        mirror_descent(Gamma(), 1.7),
        optax.chain(natural_gradient(Gamma()), optax.sgd(0.5, momentum=0.3), keep_inside(Gamma())),
    ],
    ids=["natural from psi", "mirror", "chained"],
)
@pytest.mark.sampled(3)
def test_bold_steps_stay_in_the_domain_and_converge(optimiser):
    def advance(carry, _):
        params, state = carry
        gradients = {"theta": Gamma().to_expectation(params["theta"]) - Gamma().to_expectation(TARGET)}
        updates, state = optimiser.update(gradients, state, params)
        return (optax.apply_updates(params, updates), state), params["theta"]

    with jax.enable_x64(True):
        params = {"theta": jnp.array(START, jnp.float64)}
        path = np.asarray(jax.lax.scan(advance, (params, optimiser.init(params)), length=200)[1])
    assert Gamma().contains(path).all()
    assert_allclose(path[-1], [TARGET, TARGET], rtol=1e-7)


def test_missing_params_and_wrong_shapes_are_named():
    with pytest.raises(ValueError, match="params"):
        keep_inside(Gamma()).update(START, optax.EmptyState())
    with pytest.raises(ValueError, match=r"shape \(..., 2\)"):
        step(keep_inside(Gamma()), np.ones(3), np.ones(3))
