import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import softmax

import infogeo as ig
from infogeo import families
from tests.potentials import from_psi

GAMMA = families.Gamma()
seeded = settings(max_examples=12, deadline=None, derandomize=True, database=None)
numbers = st.floats(-1.5, 1.5).map(lambda number: round(number, 3))
vectors = st.tuples(numbers, numbers).map(np.array)
points = vectors.map(lambda logs: np.exp(logs) * [1, -1] - [1, 0])
deltas = st.floats(-0.4, 1.4).map(lambda delta: round(delta, 2) + 0.003)

SPHERE = ig.Manifold.from_metric(lambda x: jnp.diag(jnp.array([1, jnp.sin(x[0]) ** 2])), 2)
HALF_PLANE = ig.Manifold.from_metric(lambda x: jnp.eye(2) / x[1] ** 2, 2, domain=lambda x: x[1] > 0)


def from_logs(logs):
    """Gamma's θ from the logs of its shape and mean."""
    return jnp.array([jnp.expm1(logs[0]), -jnp.exp(logs[0] - logs[1])])


def to_logs(theta):
    return jnp.array([jnp.log1p(theta[0]), jnp.log((theta[0] + 1) / -theta[1])])


IN_LOGS = GAMMA.reparametrize(from_logs, [0.0, 0.0])


def in_float64(function):
    compiled = jax.jit(function)

    def call(*arguments):
        with jax.enable_x64(True):
            return jax.device_get(compiled(*arguments))

    return call


metric_slope = in_float64(jax.jacfwd(IN_LOGS.metric))
chart = in_float64(lambda logs: (from_logs(logs), jax.jacfwd(from_logs)(logs), jax.hessian(from_logs)(logs)))


@seeded
@given(vectors, deltas)
def test_dual_connections_share_the_derivative_of_the_metric(p, delta):
    own, dual = (np.einsum("jl,lki->kij", IN_LOGS.metric(p), IN_LOGS.christoffel(p, d)) for d in (delta, 1 - delta))
    np.testing.assert_allclose(own + dual.swapaxes(1, 2), metric_slope(p).transpose(2, 0, 1), atol=1e-10)


@seeded
@given(vectors, deltas)
def test_a_change_of_coordinates_changes_nothing(p, delta):
    theta, slope, bend = chart(p)
    back = np.linalg.inv(slope)
    symbols = np.einsum("ck,kab->cab", back, bend + slope.T @ GAMMA.christoffel(theta, delta) @ slope)
    np.testing.assert_allclose(IN_LOGS.christoffel(p, delta), symbols, atol=1e-9)
    riemann = np.einsum("al,lkij,kb,ic,jd->abcd", back, GAMMA.riemann(theta, delta), slope, slope, slope)
    np.testing.assert_allclose(IN_LOGS.riemann(p, delta), riemann, atol=1e-8)
    np.testing.assert_allclose(
        np.einsum("ikij->jk", riemann), slope.T @ GAMMA.ricci(theta, delta) @ slope, atol=1e-9
    )
    assert IN_LOGS.log_volume(p) == pytest.approx(GAMMA.log_volume(theta) + np.linalg.slogdet(slope)[1])


@pytest.mark.parametrize("delta", [0, 1])
def test_flat_at_both_ends_even_in_a_curved_chart(delta):
    assert np.abs(IN_LOGS.christoffel([0.3, -1.0], delta + 1e-15)).max() > 0.1
    np.testing.assert_allclose(IN_LOGS.riemann([0.3, -1.0], delta + 1e-15), 0, atol=1e-11)


@seeded
@given(points, points, vectors)
def test_pythagoras(p, r, direction):
    arrival = GAMMA.log(r, p, 1)
    across = np.array([[0, 1], [-1, 0]]) @ GAMMA.metric_product(r, arrival)
    q = GAMMA.exp(r, across * direction[0] * 0.1 / (np.abs(across).max() + 1), 0)
    assert GAMMA.kl(p, q) == pytest.approx(GAMMA.kl(p, r) + GAMMA.kl(r, q), rel=1e-9, abs=1e-13)


@seeded
@given(points, points, deltas)
@pytest.mark.exhaustive
def test_exp_undoes_log(p, q, delta):
    for each in (0, 1, delta):
        np.testing.assert_allclose(GAMMA.exp(p, GAMMA.log(p, q, each), each), q, rtol=1e-6, atol=1e-6)


@seeded
@given(points, points, vectors, vectors, deltas)
def test_dual_transports_keep_the_inner_product(p, q, u, v, delta):
    for each in (0, delta):
        carried = GAMMA.transport(p, q, u, each, along=1), GAMMA.transport(p, q, v, 1 - each, along=1)
        assert GAMMA.inner(q, *carried) == pytest.approx(GAMMA.inner(p, u, v), rel=1e-7, abs=1e-7)


def test_the_solver_meets_the_closed_forms_at_both_flat_connections():
    p, q = np.array([-0.8, -20.0]), np.array([49, -0.5])
    for delta in (0, 1):
        np.testing.assert_allclose(GAMMA.log(p, q, delta + 1e-15), GAMMA.log(p, q, delta), rtol=1e-6)


@pytest.mark.parametrize("delta", [-1, 0.2, 0.9, 2])
def test_a_categorical_geodesic_is_a_normalised_power_mean(delta):
    ends = np.array([[2.0, -1], [-1.5, 1]])
    path = families.Categorical(3).geodesic(*ends, [0.2, 0.5, 0.9], delta)
    powers = softmax(np.pad(np.vstack([ends, path]), ((0, 0), (0, 1))), 1) ** delta
    powers /= np.linalg.norm(powers, axis=1, keepdims=True)
    np.testing.assert_allclose(powers[2:] @ np.cross(*powers[:2]), 0, atol=1e-8)


@pytest.mark.parametrize(
    "family", [families.Categorical(3), families.MultivariateNormal(2, "spherical")], ids=["sphere", "hyperbolic"]
)
def test_closed_geodesics_divide_the_distance(family):
    p, q = family.constrain(np.random.default_rng(2).normal(0, 2, (2, family.dim)))
    parts = family.distance(family.geodesic(p, q, 0.3), np.stack([p, q]))
    np.testing.assert_allclose(parts, np.array([0.3, 0.7]) * family.distance(p, q), rtol=1e-10)


@pytest.mark.parametrize("manifold, truth", [(SPHERE, 1), (HALF_PLANE, -1)], ids=["sphere", "hyperbolic"])
def test_constant_curvature_from_a_metric(manifold, truth):
    p, u, v = np.random.default_rng(0).uniform(0.2, 2.5, (3, 20, 2))
    np.testing.assert_allclose(manifold.sectional_curvature(p, u, v), truth, rtol=1e-10)
    np.testing.assert_allclose(manifold.scalar_curvature(p), 2 * truth, rtol=1e-10)


def test_sectional_curvature_of_a_potential():
    p, u, v = np.random.default_rng(0).normal(size=(3, 3))
    assert from_psi("categorical4").sectional_curvature(p, u, v, 0.2) == pytest.approx(0.2 * 0.8)
    with pytest.warns(ig.FitWarning, match="parallel"):
        assert np.isnan(from_psi("categorical4").sectional_curvature(p, u, 3 * u, 0.2))


def test_transport_round_a_triangle_turns_by_its_area():
    corners = np.array([[0.6, 0.0], [1.9, -0.7], [1.5, 1.2]])
    down, round_ = corners.T
    a, b, c = np.stack([np.sin(down) * np.cos(round_), np.sin(down) * np.sin(round_), np.cos(down)], 1)
    area = 2 * np.arctan2(a @ np.cross(b, c), 1 + a @ b + b @ c + c @ a)
    vector = start = np.array([1.0, 0])
    for p, q in zip(corners, np.roll(corners, -1, 0), strict=True):
        vector = SPHERE.transport(p, q, vector)
    assert SPHERE.inner(corners[0], vector, start) == pytest.approx(np.cos(area), abs=1e-6)
    assert SPHERE.inner(corners[0], vector, vector) == pytest.approx(1, abs=1e-7)


def test_a_geodesic_goes_on_past_its_ends_unless_it_leaves_the_domain():
    np.testing.assert_allclose(GAMMA.geodesic([1, -1], [2, -2], [-0.5, 2], 0), [[0.5, -0.5], [3, -3]])
    with pytest.warns(ig.FitWarning, match="leaves the domain"):
        assert np.isnan(GAMMA.exp([1, -1], [0, 50], 0.01)).all()


@pytest.mark.exhaustive
def test_derivatives_of_exp_and_log_in_the_ends_and_in_delta():
    line = ig.DuallyFlat(lambda t: jnp.exp(t[0]), [0.0])

    def closed(p, q, delta):
        return jnp.expm1(delta * (q - p))[0] / delta, (p + jnp.log1p(delta * q) / delta)[0]

    def solved(p, q, delta):
        return line.log(p, q, delta)[0], line.exp(p, q, delta)[0]

    arguments = np.array([0.2]), np.array([1.7]), np.array(0.3)
    slopes = [in_float64(jax.jacrev(function, (0, 1, 2)))(*arguments) for function in (solved, closed)]
    np.testing.assert_allclose(*(np.hstack(jax.tree.leaves(each)) for each in slopes), rtol=1e-6)


def test_a_chart_with_an_inverse_keeps_the_closed_forms():
    both, (p, q) = GAMMA.reparametrize(from_logs, [0.0, 0.0], to_logs), np.array([[0.0, 0.0], [1, 2]])
    assert np.exp(both.geodesic(p, q, 0.5, 1)[1]) == pytest.approx((1 + np.e**2) / 2)
    np.testing.assert_allclose(both.exp(p, both.log(p, q, 0), 0), q)
    np.testing.assert_allclose(both.transport(p, q, both.log(p, q, 1), 1), -both.log(q, p, 1))
    with pytest.raises(ValueError, match="not the inverse"):
        GAMMA.reparametrize(from_logs, [0.0, 0.0], jnp.exp)


STRUCTURED = [
    GAMMA,
    families.Dirichlet(3),
    families.Categorical(4),
    families.MultivariateNormal(2),
    families.MultivariateNormal(2, "spherical"),
    ig.Product(families.Beta(), families.MultivariateNormal(2, "diag")),
]


@pytest.mark.parametrize("family", STRUCTURED, ids=lambda family: family.name)
def test_structured_products_and_solves_equal_the_hessian(family):
    def both(free, v):
        p = family.constrain(free)
        return family.metric_product(p, v), family.natural_gradient(p, v), jax.hessian(family.psi)(p)

    free, v = np.random.default_rng(0).normal(size=(2, family.dim))
    product, solved, hessian = in_float64(both)(free, v)
    np.testing.assert_allclose([product, hessian @ solved], [hessian @ v, v], rtol=1e-9)


def largest_array(jaxpr):
    sizes = [np.prod(getattr(out.aval, "shape", ())) for equation in jaxpr.eqns for out in equation.outvars]
    inner = [getattr(value, "jaxpr", value) for eq in jaxpr.eqns for value in jax.tree.leaves(eq.params)]
    return max([0, *sizes, *(largest_array(each) for each in inner if hasattr(each, "eqns"))])


@pytest.mark.parametrize(
    "family",
    [families.Dirichlet(900), families.Categorical(900), families.MultivariateNormal(40)],
    ids=lambda family: family.name,
)
def test_structure_keeps_the_matrix_out_of_solves_and_geodesics(family):
    def calls(p):
        return family.natural_gradient(p, p), family.exp(p, p)

    assert largest_array(jax.make_jaxpr(calls)(family.example).jaxpr) < 100 * family.dim


def test_a_bare_potential_needs_no_tensor_of_symbols():
    family = ig.DuallyFlat(lambda t: jnp.exp(t).sum() + t.sum() ** 2, np.zeros(500))
    program = jax.make_jaxpr(lambda p: family.geodesic(p, p + 1, 0.5))(family.example)
    assert largest_array(program.jaxpr) < family.dim**3 * 0.6
    with pytest.raises(ValueError, match=r"500\^4"):
        family.riemann(family.example)


def test_a_family_that_is_not_minimal_has_no_natural_gradient():
    with pytest.raises(ValueError, match="not minimal"):
        ig.DuallyFlat(jax.nn.logsumexp, np.zeros(3)).natural_gradient([0.1, 0.5, 0], [1, 0, 0])
