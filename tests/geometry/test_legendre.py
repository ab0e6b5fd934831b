import jax
import numpy as np
import pytest
from scipy.special import digamma

import infogeo as ig
from tests.potentials import from_psi


def wide(columns):
    return 10 ** np.random.default_rng(0).uniform(-2, 3, (2000, columns))


@pytest.mark.parametrize("family", [from_psi("gamma"), ig.families.Gamma()], ids=["psi", "built-in"])
def test_wide_gamma_targets(family):
    shape, rate = wide(2).T
    theta = family.to_natural(np.stack([digamma(shape) - np.log(rate), shape / rate], 1))
    np.testing.assert_allclose(theta * [1, -1] + [1, 0], wide(2), rtol=1e-8)


@pytest.mark.parametrize("name, columns", [("beta", 2), ("dirichlet3", 3)])
def test_wide_dirichlet_targets(name, columns):
    truth = wide(columns)
    theta = from_psi(name).to_natural(digamma(truth) - digamma(truth.sum(1, keepdims=True)))
    np.testing.assert_allclose(theta + 1, truth, rtol=1e-7)


@pytest.mark.parametrize(
    "name, eta", [("poisson", 1e-30), ("poisson", 1e30), ("exponential", 1e-40), ("bernoulli", 1 - 1e-9)]
)
def test_extreme_targets(name, eta):
    truth = {"poisson": np.log(eta), "exponential": -1 / eta, "bernoulli": np.log(eta / abs(1 - eta))}[name]
    np.testing.assert_allclose(from_psi(name).to_natural([eta]), [truth], rtol=1e-7)


INFEASIBLE = {
    "gamma": [[0.1, 1.0], [0.0, 1.0], [0.0, -1.0], [5.0, 1e-3]],
    "normal": [[2.0, 3.0], [1.0, 1.0], [0.0, -1.0]],
    "dirichlet3": [[-0.5, -0.5, -0.5], [0.1, -3.0, -3.0], [-1.0, -1.0, -1.0]],
    "bernoulli": [[1.5], [-0.1], [1.0], [0.0]],
}


@pytest.mark.parametrize("name", INFEASIBLE)
@pytest.mark.sampled(3)
def test_unattainable_targets_give_nan_and_spare_the_others(name):
    family = from_psi(name)
    with pytest.warns(ig.FitWarning, match="index .1."):
        theta = family.to_natural([family.to_expectation(family.example), *INFEASIBLE[name]])
    np.testing.assert_allclose(theta[0], family.example, atol=1e-12)
    assert np.isnan(theta[1:]).all()


@pytest.mark.parametrize("family", [from_psi("gamma"), ig.families.Gamma()], ids=["psi", "built-in"])
@pytest.mark.sampled(2)
def test_implicit_first_and_second_derivatives(family):
    theta = np.array([1.0, -3.0])
    eta, inverse = family.to_expectation(theta), np.linalg.inv(family.metric(theta))
    second = -np.einsum("ia,jb,kc,abc->ijk", inverse, inverse, inverse, family.cubic(theta))
    with jax.enable_x64(True):
        np.testing.assert_allclose(jax.jit(jax.jacrev(family.to_natural))(eta), inverse, rtol=1e-9)
        np.testing.assert_allclose(jax.jit(jax.hessian(family.to_natural))(eta), second, rtol=1e-8)
    np.testing.assert_allclose(inverse, [[6.899689, -10.349534], [-10.349534, 20.0243]], rtol=1e-6)


def test_float32_round_trip():
    theta = np.random.default_rng(0).uniform(0.1, 30, (200, 3)).astype(np.float32) - 1
    family = from_psi("dirichlet3")
    back = family.to_natural(family.to_expectation(theta))
    assert back.dtype == np.float32
    np.testing.assert_allclose(back + 1, theta + 1, rtol=2e-3)


@pytest.mark.parametrize("family", [from_psi("normal"), ig.families.Normal()], ids=["psi", "built-in"])
def test_the_dual_potential_of_a_normal_is_minus_its_entropy(family):
    mean, variance = np.array([1.5, -4.0]), np.array([2.0, 0.01])
    potential = family.dual_potential(np.stack([mean, mean**2 + variance], 1))
    np.testing.assert_allclose(potential, -np.log(2 * np.pi * np.e * variance) / 2, rtol=1e-10)
