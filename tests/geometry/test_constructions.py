import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy import stats

import infogeo as ig
from infogeo import families
from infogeo.families.supports import Interval
from infogeo.geometry.embedded import Embedded

GAMMA, P, Q = families.Gamma(), np.array([1.5, -2.0]), np.array([4.0, -3.0])


def assert_same_geometry(manifold, family, p, rtol):
    np.testing.assert_allclose(manifold.metric(p), family.metric(p), rtol=rtol)
    truth = family.christoffel(p, 0.3)
    np.testing.assert_allclose(manifold.christoffel(p, 0.3), truth, atol=rtol * np.abs(truth).max())


def bregman(p, q):
    return GAMMA.psi(p) - GAMMA.psi(q) - GAMMA.to_expectation(q) @ (p - q)


@pytest.mark.parametrize(
    "divergence, delta", [(lambda p, q: bregman(q, p), 1), (bregman, 0)], ids=["kl", "bregman"]
)
@pytest.mark.sampled(2)
def test_a_divergence_gives_the_metric_and_both_connections(divergence, delta):
    manifold = ig.Manifold.from_divergence(divergence, 2, delta=delta)
    assert_same_geometry(manifold, GAMMA, P, 1e-10)
    assert manifold.divergence(P, Q) == pytest.approx(GAMMA.divergence(P, Q, delta))


def test_a_density_on_a_finite_support():
    family = families.Categorical(3)
    manifold = ig.Manifold.from_log_density(family.log_prob, 2, support=[0, 1, 2])
    assert_same_geometry(manifold, family, P, 1e-10)
    assert manifold.divergence(P, Q, 0.8) == pytest.approx(family.divergence(P, Q, 0.8))


def test_the_cauchy_family_by_quadrature():
    manifold = ig.Manifold.from_log_density(lambda p, x: stats.cauchy.logpdf(x, *p), 2, support=Interval())
    np.testing.assert_allclose(manifold.metric([30, 0.1]), np.eye(2) / 0.02, atol=1e-7)


def test_a_density_by_sampling():
    def sampler(key, p):
        return p[0] + p[1] * jax.random.normal(key)

    manifold = ig.Manifold.from_log_density(
        lambda p, x: stats.norm.logpdf(x, *p), 2, sampler=sampler, draws=200_000
    )
    np.testing.assert_allclose(manifold.metric([3, 1]), np.diag([1, 2]), atol=0.06)


@pytest.mark.parametrize(
    "manifold, error, cause",
    [
        (ig.Manifold.from_metric(lambda p: jnp.array([[1, 0.5], [0, 1]]), 2), ValueError, "not symmetric"),
        (ig.Manifold.from_metric(lambda p: jnp.diag(p), 2), ValueError, "positive definite"),
        (ig.Manifold.from_metric(lambda p: p, 2), ValueError, r"shape \(2, 2\)"),
        (ig.Manifold.from_metric(lambda p: np.diag(p), 2), TypeError, "traceable"),
        (ig.Manifold.from_divergence(lambda p, q: -p @ q, 2), ValueError, "not at a minimum"),
        (ig.Manifold.from_log_density(GAMMA.log_prob, 2, support=[1, 2, 3]), ValueError, "total mass"),
    ],
)
def test_a_faulty_function_is_named(manifold, error, cause):
    with pytest.raises(error, match=cause):
        manifold.metric(P)


def test_a_bare_metric_has_half_the_squared_distance_and_is_differentiable_in_its_numbers():
    def divergence(radius):
        line = ig.Manifold.from_metric(lambda x: radius**2 / x**2, 1)
        return line.divergence(jnp.ones(1), jnp.full(1, np.e))

    values, slopes = jax.jit(jax.vmap(jax.value_and_grad(divergence)))(jnp.array([2.0, 3.0]))
    np.testing.assert_allclose([values, slopes], [[2, 4.5], [2, 3]], rtol=1e-4)


def test_a_sphere_in_space():
    def place(x):
        return 2 * jnp.array([jnp.sin(x[0]) * jnp.cos(x[1]), jnp.sin(x[0]) * jnp.sin(x[1]), jnp.cos(x[0])])

    sphere, p = Embedded(ig.DuallyFlat(lambda x: x @ x / 2, np.zeros(3)), place, [1.0, 0.0]), [0.7, 0.2]
    assert sphere.sectional_curvature(p, [1, 0], [1, 1]) == pytest.approx(1 / 4)
    inward = -sphere.embed(p)[:, None, None] * sphere.metric(p) / 4
    np.testing.assert_allclose(sphere.embedding_curvature(p), inward, atol=1e-12)
    assert sphere.divergence([1, 0], [2, 0]) == pytest.approx(4 * (1 - np.cos(1)))


def test_efrons_curvature():
    """A normal with a known coefficient of variation c has γ² = 2c⁴ / (2c² + 1)³ everywhere."""
    normal, c = families.Normal(), 0.8
    curve = Embedded(normal, lambda mean: normal.natural(mean=mean[0], variance=(c * mean[0]) ** 2), [1.0])
    np.testing.assert_allclose(curve.statistical_curvature([[0.5], [7]]) ** 2, 2 * c**4 / (2 * c**2 + 1) ** 3)
    line = Embedded(normal, lambda u: jnp.array([jnp.sinh(u[0]), -0.5]), [0.0])
    assert line.statistical_curvature([1.0]) == pytest.approx(0, abs=1e-12)
    with pytest.raises(ValueError, match="full rank"):
        Embedded(normal, lambda u: jnp.array([u[0] ** 3, -0.5]), [0.0])
