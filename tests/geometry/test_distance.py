import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import softmax

import infogeo as ig
from infogeo import families
from tests.potentials import from_psi

STEP = 2.0**-30


def gamma(shape, mean):
    return np.array([shape - 1, -shape / mean])


def both_ways(manifold, p, q):
    return np.array([manifold.distance(p, q), manifold.distance(q, p)])


def test_far_pairs_of_plane_normals():
    family, eye = families.MultivariateNormal(2), np.eye(2)
    stretch, shift = np.array([[2e3, 1], [-5e2, 0.3]]), np.array([1e5, -7.0])
    for first, second, truth in [
        (([0, 0], eye), ([1000, 0], eye), 18.557830),
        ((shift, stretch @ stretch.T), (shift + stretch @ [3, 0], stretch @ stretch.T), 2.612400),
    ]:
        ends = [family.natural(mean=mean, covariance=covariance) for mean, covariance in (first, second)]
        np.testing.assert_allclose(both_ways(family, *ends), truth, rtol=3e-7)


@pytest.mark.exhaustive
def test_random_far_normals_from_psi_alone():
    rng = np.random.default_rng(0)
    mean, width = rng.uniform(-30, 30, (2, 200)), 10 ** rng.uniform(-2, 2, (2, 200))
    ends = np.stack([mean / width**2, -0.5 / width**2], -1)
    spread = (np.diff(mean, axis=0)[0] ** 2 / 2 + np.diff(width, axis=0)[0] ** 2) / (4 * width.prod(0))
    truth = np.sqrt(8) * np.arcsinh(np.sqrt(spread))
    np.testing.assert_allclose(from_psi("normal").distance(*ends), truth, rtol=1e-7)
    np.testing.assert_allclose(families.Normal().distance(*ends), truth, rtol=1e-12)


@pytest.mark.exhaustive
def test_random_far_categoricals_from_psi_alone():
    ends = np.random.default_rng(0).normal(0, 6, (2, 200, 3))
    roots = np.sqrt(softmax(np.pad(ends, ((0, 0), (0, 0), (0, 1))), -1))
    truth = 4 * np.arcsin(np.linalg.norm(roots[0] - roots[1], axis=-1) / 2)
    np.testing.assert_allclose(from_psi("categorical4").distance(*ends), truth, rtol=1e-7)
    np.testing.assert_allclose(families.Categorical(4).distance(*ends), truth, rtol=1e-10)


def test_the_far_gamma_geodesic_has_constant_speed_and_its_known_midpoint():
    family = families.Gamma()
    points = family.geodesic(gamma(50, 1), gamma(50, 100), np.linspace(0, 1, 9))
    np.testing.assert_allclose(points[4] + [1, 0], [0.500055, -0.0500055], rtol=1e-6)
    np.testing.assert_allclose(family.distance(points[:-1], points[1:]), 9.172770 / 8, rtol=1e-6)


@pytest.mark.exhaustive
def test_close_and_equal_points():
    coin, normal = families.Bernoulli(), families.Normal()
    assert coin.distance([0], [4 * STEP]) == pytest.approx(2 * STEP, rel=1e-12, abs=0)
    for family in (normal, from_psi("normal")):
        assert family.distance([0, -0.5], [STEP, -0.5]) == pytest.approx(STEP, rel=1e-10, abs=0)
        assert family.distance([0.3, -0.5], [0.3, -0.5]) == 0
    p, q = gamma(2, 1), gamma(2, 1) + 2.0**-44
    truth = np.sqrt((q - p) @ from_psi("gamma").metric(p) @ (q - p))
    assert from_psi("gamma").distance(p, q) == pytest.approx(truth, rel=1e-10, abs=0)


CLOSED = [
    families.Poisson(),
    families.Exponential(),
    families.Binomial(7),
    families.Categorical(3),
    families.MultivariateNormal(2, "diag"),
    families.MultivariateNormal(3, "spherical"),
    ig.Product(families.Poisson(), ig.Independent(families.Normal(), 2)),
]


@pytest.mark.parametrize("family", CLOSED, ids=lambda family: family.name)
@pytest.mark.sampled(2)
def test_a_closed_form_solves_the_eikonal_equation_and_starts_as_the_metric(family):
    """A function that is 0 at q and has a gradient of unit length is the distance from q."""

    @jax.jit
    def checks(free):
        p, q = family.constrain(free)
        slope = jax.grad(family.distance)(p, q)
        return slope @ jnp.linalg.solve(family.metric(p), slope), family.distance(q, q + 1e-9 * (p - q)), p, q

    with jax.enable_x64(True):
        unit, short, p, q = jax.device_get(checks(np.random.default_rng(1).normal(size=(2, family.dim))))
    assert unit == pytest.approx(1, rel=1e-9)
    assert short == pytest.approx(1e-9 * np.sqrt(family.inner(q, p - q, p - q)), rel=1e-5, abs=0)


@pytest.mark.parametrize("family", [families.Normal(), from_psi("normal")], ids=["built-in", "psi"])
@pytest.mark.sampled(2)
def test_derivatives_in_both_modes_and_at_equal_points(family):
    def distance(mean):
        return family.distance(jnp.array([0, -0.5]), jnp.array([mean, -0.5]))

    def slopes(mean):
        return jax.jvp(jax.value_and_grad(distance), (mean,), (jnp.ones_like(mean),))

    with jax.enable_x64(True):
        (value, reverse), (forward, second) = jax.device_get(jax.jit(jax.vmap(slopes))(jnp.array([3.0, 0.0])))
    np.testing.assert_allclose([reverse, forward], [[0.6859943, 0]] * 2, rtol=1e-7)
    np.testing.assert_allclose(second[0], -3 * np.sqrt(8) / 17**1.5, rtol=1e-6)
    assert value[1] == 0


def test_the_squared_distance_is_smooth_at_equal_points():
    family, p = families.Categorical(3), np.array([0.3, -1.0])
    with jax.enable_x64(True):
        hessian = np.array(jax.jit(jax.hessian(family.squared_distance))(p, p))
    np.testing.assert_allclose(hessian, 2 * family.metric(p), rtol=1e-12)


def test_pairwise_distances():
    family, rates = families.Poisson(), np.array([1.0, 4, 9, 25])
    truth, points = 2 * np.abs(np.sqrt(rates) - np.sqrt(rates)[:, None]), np.log(rates)[:, None]
    np.testing.assert_allclose(family.pairwise_distances(points), truth)
    np.testing.assert_allclose(family.pairwise_distances(points, points[:3]), truth[:, :3])


@pytest.mark.exhaustive
def test_float32_and_an_empty_batch_in_the_solver():
    family, ends = families.Gamma(), np.float32([gamma(0.2, 0.01), gamma(50, 100)])
    distance = family.distance(*ends)
    assert distance.dtype == np.float32 and distance == pytest.approx(7.591257, rel=1e-4)
    assert family.distance(np.zeros((0, 2)), ends[0]).shape == (0,)


def test_a_pair_that_cannot_be_joined_gives_nan_and_spares_the_others():
    split = ig.Manifold.from_metric(lambda x: 1 / x**2, 1, domain=lambda x: jnp.abs(x) > 0.1)
    with pytest.warns(ig.FitWarning, match=r"index \[1\]: no geodesic"):
        distances = split.distance([1.0], [[np.e], [-1.0]])
    np.testing.assert_allclose(distances, [1, np.nan])
