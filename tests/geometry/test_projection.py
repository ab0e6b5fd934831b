import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special

import infogeo as ig
from infogeo.geometry.projection import e_project, m_project
from infogeo.geometry.submanifolds import Curved, EFlat, MFlat

NORMAL, DIE = ig.families.Normal(), ig.families.Categorical(6)
FACES = np.arange(1.0, 6) - 6  # E[face] − 6, as a row on η
PLANE = ig.DuallyFlat(lambda theta: theta @ theta / 2, [0.0, 0.0])


def normal(mean, variance):
    return np.array([mean / variance, -0.5 / variance])


def faces(theta):
    return special.softmax(np.append(theta, 0))


def proportional(u):
    return {"mean": u[0], "variance": u[0] ** 2}


def circle(u):
    return jnp.array([jnp.cos(u[0]), jnp.sin(u[0])])


@pytest.mark.parametrize("seed", range(3))
def test_flat_projections_satisfy_pythagoras(seed):
    rng = np.random.default_rng(seed)
    p, other = rng.normal(size=(2, 5))

    def divergence(a, b):
        return special.rel_entr(faces(a), faces(b)).sum()

    plane = EFlat(DIE, rng.normal(size=5), rng.normal(size=(5, 2)))
    foot, q = m_project(p, plane), plane.origin + plane.basis @ rng.normal(size=2)
    assert foot.status is ig.Status.CONVERGED
    assert_allclose(divergence(p, q), foot.divergence + divergence(foot.point, q), rtol=1e-12)

    matrix = rng.normal(size=(2, 5))
    foot = e_project(p, MFlat(DIE, matrix, matrix @ faces(other)[:5]))
    assert_allclose(divergence(other, p), divergence(other, foot.point) + foot.divergence, rtol=1e-12)


@pytest.mark.exhaustive
def test_the_other_projection_on_a_flat_target():
    p = normal(1.0, 2.0)
    centred = EFlat(NORMAL, [0, 0], [0, 1])
    assert_allclose(e_project(p, centred).point, normal(0, 2), atol=1e-12)
    assert_allclose(m_project(p, centred).point, normal(0, 3), atol=1e-12)
    shifted = MFlat(NORMAL, [1, 0], 4)
    assert_allclose(e_project(p, shifted).point, normal(4, 2), rtol=1e-12)
    assert_allclose(m_project(p, shifted).point, normal(4, 11), rtol=1e-11)


@pytest.mark.parametrize("project", [e_project, m_project])
@pytest.mark.sampled(2)
def test_curved_projections_match_the_closed_form_at_any_scale(project):
    mean, variance = np.array([[1.0, 3e4, 2e-4, -1.0, 50], [2.0, 1e8, 1e-9, 3.0, 0.01]])
    result = project(normal(mean, variance).T, Curved(NORMAL, proportional, 1.0))
    if project is m_project:
        root = (np.sqrt(5 * mean**2 + 4 * variance) - mean) / 2
    else:
        root = (np.sqrt(mean**2 + 8 * variance) + mean) / 4
    assert result.converged.all()
    assert_allclose(result.coordinates[:, 0], root, rtol=1e-10)


def test_a_start_at_the_farthest_point_does_not_pass_for_the_nearest():
    ring = Curved(PLANE, circle, 0.0)
    assert_allclose(m_project([-3.0, 0.0], ring).point, [-1, 0], atol=1e-12)
    assert_allclose(m_project([1e5, 1e5], ring).coordinates, [np.pi / 4], rtol=1e-10)
    with pytest.warns(ig.FitWarning, match="not isolated"):
        assert m_project([0.0, 0.0], ring).status is ig.Status.UNIDENTIFIED


@pytest.mark.exhaustive
def test_a_bare_psi_is_not_left_for_another_convex_piece():
    gamma = ig.ExponentialFamily(
        lambda t: jax.scipy.special.gammaln(t[0] + 1) - (t[0] + 1) * jnp.log(-t[1]), [1.0, -1.0]
    )
    unit_mean = Curved(gamma, lambda u: jnp.array([u[0] - 1, -u[0]]), 20.0)
    shapes = np.array([0.02, 0.3, 400.0])
    found = m_project(np.column_stack([shapes - 1, -shapes]), unit_mean)
    assert_allclose(found.coordinates[:, 0], shapes, rtol=1e-9)


def test_redundant_boundary_and_infeasible_constraints():
    twice = MFlat(DIE, [FACES, 1e8 * FACES], [-1.5, -1.5e8])
    tilt = optimize.brentq(lambda t: faces(t * FACES)[:5] @ FACES + 1.5, 0, 1, xtol=1e-15)
    assert_allclose(e_project(np.zeros(5), twice).point, tilt * FACES, rtol=1e-12)
    with pytest.warns(ig.FitWarning, match="boundary"):
        edge = e_project(np.zeros(5), MFlat(DIE, [FACES, FACES], [-5, -5]))
    assert_allclose(faces(edge.point), np.eye(6)[0], atol=1e-13)
    for values in ([0.5, 0.5], [-1.5, -1.4]):
        with pytest.raises(ValueError, match="infeasible"):
            MFlat(DIE, [FACES, FACES], values)


def test_constraints_that_leave_one_point():
    assert_allclose(m_project(normal(0, 1), MFlat(NORMAL, np.eye(2), [1, 3])).point, normal(1, 2), rtol=1e-12)


@pytest.mark.exhaustive
def test_derivatives_are_implicit():
    def curved(mean):
        return m_project(jnp.array([mean / 2, -0.25]), Curved(NORMAL, proportional, 1.0)).coordinates[0]

    def exact(mean):
        return (jnp.sqrt(5 * mean**2 + 8) - mean) / 2

    def cost(row):
        return e_project(normal(0, 1), MFlat(NORMAL, row, 5.0)).divergence

    with jax.enable_x64(True):
        found = jax.jit(jax.value_and_grad(jax.grad(curved)))(1.0)
        assert_allclose(found, jax.value_and_grad(jax.grad(exact))(1.0), rtol=1e-9)
        # The slope in the matrix is −λ·η, with λ = 0.4 and η = (0, 5).
        assert_allclose(jax.jit(jax.grad(cost))(jnp.array([0.0, 1.0])), [0, -2], atol=1e-10)


def test_float32_under_jit_gives_nan_for_a_bad_point():
    points = jnp.array([[0.5, -0.25], [0.0, 1.0]], jnp.float32)
    result = jax.jit(jax.vmap(m_project, (0, None)))(points, Curved(NORMAL, proportional, 1.0))
    assert result.status.tolist() == [ig.Status.CONVERGED, ig.Status.INFEASIBLE]
    assert_allclose(result.coordinates[:, 0], [(13**0.5 - 1) / 2, np.nan], rtol=1e-5)


@pytest.mark.parametrize(
    "call, error, message",
    [
        (lambda: EFlat(DIE, np.zeros(5), np.ones((5, 2))), ValueError, "dependent"),
        (lambda: EFlat(DIE, np.zeros(5), np.ones((2, 5))), ValueError, "shapes"),
        (lambda: EFlat(NORMAL, [0, 1], [1, 0]), ValueError, "outside the domain"),
        (lambda: MFlat(NORMAL, [1, 0], [1, 2]), ValueError, "shape"),
        (lambda: MFlat(NORMAL, [1, 0], np.nan), ValueError, "finite"),
        (lambda: Curved("normal", proportional, 1.0), TypeError, "family"),
        (lambda: m_project([0, -1], NORMAL), TypeError, "EFlat"),
        (lambda: m_project([0, 1], EFlat(NORMAL, [0, 0], [0, 1])), ValueError, "p = .* outside"),
    ],
)
def test_bad_input_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call()
