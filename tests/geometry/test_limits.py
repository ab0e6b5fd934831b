"""Input above a limit of size is refused before anything is allocated, and work is not repeated."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import infogeo as ig
from infogeo import families as f
from infogeo.geometry.pointwise import map_points

WIDE = 2**18  # a metric of 512 GB


def squares(theta):
    return theta @ theta / 2


def wide(kind):
    return {
        "psi": lambda: ig.DuallyFlat(squares, np.ones(WIDE)),
        "built-in": lambda: f.Dirichlet(WIDE),
        "product": lambda: ig.Independent(f.Gamma(), WIDE // 2),
        "divergence": lambda: ig.Manifold.from_divergence(lambda p, q: squares(p - q), WIDE),
    }[kind]()


@pytest.mark.parametrize("kind", ["psi", "built-in", "product", "divergence"])
@pytest.mark.parametrize("method", ["metric", "cubic", "christoffel", "riemann", "ricci", "scalar_curvature"])
def test_a_dense_tensor(kind, method):
    with pytest.raises(ValueError, match="the limit is 268435456"):
        getattr(wide(kind), method)(np.ones(WIDE))


@pytest.mark.parametrize("method, count", [("natural_gradient", 2), ("log_volume", 1), ("to_natural", 1)])
def test_a_hidden_metric(method, count):
    with pytest.raises(ValueError, match="the limit is 268435456"):
        getattr(wide("psi"), method)(*np.ones((count, WIDE)))


def test_a_fault_is_explained_without_the_metric():
    with pytest.raises(ValueError, match="not convex"):
        ig.DuallyFlat(lambda theta: -squares(theta), np.ones(WIDE))


@pytest.mark.parametrize("method, more", [("distance", ()), ("log", ()), ("geodesic", (0.5,))])
def test_a_geodesic(method, more):
    with pytest.raises(ValueError, match="dim ≤ 512"):
        getattr(f.Dirichlet(513), method)(np.zeros(513), np.ones(513), *more)


@pytest.mark.parametrize("states", [range(10**12), np.broadcast_to(1.0, 10**12)], ids=["range", "array"])
def test_enumerated_states(states):
    with pytest.raises(ValueError, match="16777216 states"):
        ig.ExponentialFamily.from_statistic(lambda x: x, states)
    with pytest.raises(ValueError, match="16777216 states"):
        ig.Manifold.from_log_density(lambda p, x: p[0] * x, 1, support=states)


def test_many_states_take_linear_time():
    assert ig.ExponentialFamily.from_statistic(lambda x: x, range(2**20)).psi([0.0]) == pytest.approx(np.log(2**20))


def test_terms_of_a_sum():
    with pytest.raises(ValueError, match="at most 16777216"):
        ig.Integers(terms=2**24 + 1)


def test_broadcasting_repeats_no_work():
    def gap(p, q):
        return jnp.exp(p).sum() - q.sum()

    p, q = np.ones((5, 1, 1, 2)), np.arange(24.0).reshape(3, 4, 2)
    np.testing.assert_allclose(map_points(gap, p, q), np.exp(p).sum(-1) - q.sum(-1), rtol=1e-5)
    program = jax.make_jaxpr(lambda p, q: map_points(gap, p, q))(p, q)
    assert [each.outvars[0].aval.size for each in program.eqns if each.primitive.name == "exp"] == [p.size]
