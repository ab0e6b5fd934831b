import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

import infogeo as ig
from infogeo.geometry.projection import alternate
from infogeo.geometry.submanifolds import Curved, EFlat, MFlat

NORMAL = ig.families.Normal()
HEADS = np.arange(5)
WAYS = special.comb(4, HEADS)


def joint(weight, chances):
    """Two coins, one of which is picked and tossed four times: p[coin, heads]."""
    chances = chances[:, None]
    return np.array([[weight], [1 - weight]]) * WAYS * chances**HEADS * (1 - chances) ** (4 - HEADS)


def natural(table):
    return np.log(table.ravel()[:-1] / table.ravel()[-1])


def coins(seen):
    """The joint tables with the margin `seen`, and those of the model."""
    family = ig.families.Categorical(10)
    data = MFlat(family, np.tile(np.eye(5), 2)[:4, :9], seen[:4])
    design = np.column_stack([np.repeat([1, 0], 5), np.kron(np.eye(2), HEADS[:, None])])
    return data, EFlat(family, natural(np.tile(WAYS, 2)), (design - design[-1])[:-1])


def em(seen, table, steps):
    trace = []
    for _ in range(steps + 1):
        trace.append(special.rel_entr(seen, table.sum(0)).sum())
        last, filled = table, table / table.sum(0) * seen
        table = joint(filled[0].sum(), filled @ HEADS / filled.sum(1) / 4)
    return last, np.array(trace)


@pytest.mark.parametrize("counts", [[20, 25, 10, 20, 25], [20, 25, 0, 20, 25]])
def test_alternation_is_em_step_for_step(counts):
    seen, start = np.array(counts) / sum(counts), joint(0.4, np.array([0.4, 0.6]))
    for steps in (1, 12):
        result = alternate(*coins(seen), natural(start), tol=0, max_steps=steps)
        table, trace = em(seen, start, steps)
        assert_allclose(result.trace, trace, rtol=1e-11)
        assert_allclose(result.model_point, natural(table), atol=1e-10)
    result = alternate(*coins(seen), natural(start))
    assert result.status is ig.Status.CONVERGED and (np.diff(result.trace) < 1e-14).all()
    assert_allclose(result.model_point, natural(em(seen, start, 2000)[0]), atol=1e-7)


def test_flat_manifolds_can_have_a_fixed_point_that_is_no_minimum():
    data, model = MFlat(NORMAL, [0, 1], 5), EFlat(NORMAL, [0, -0.5], [1, 0])
    stuck = alternate(data, model, [0, -0.5])
    assert stuck.converged
    assert_allclose(stuck.divergence, 2 - np.log(5) / 2, rtol=1e-13)
    assert_allclose(stuck.data_point, [0, -0.1], atol=1e-13)
    for side in (1, -1):
        met = alternate(data, model, [0.01 * side, -0.5])
        assert_allclose([met.data_point, met.model_point], [[2 * side, -0.5]] * 2, atol=1e-8)
    with pytest.warns(ig.FitWarning, match="steps ran out"):
        assert alternate(data, model, [0.01, -0.5], max_steps=2).status is ig.Status.MAX_STEPS
    with pytest.raises(ValueError, match="start = .* outside"):
        alternate(data, model, [0.0, 0.5])


def test_em_can_end_at_either_of_two_local_maxima():
    model = ig.Mixture(NORMAL, 2, frozen={"variance": 1.0})
    for means, height in (([-2, 5], -8.66634), ([-4, 2.5], -10.91239)):
        result = ig.fit(model, [-4, 0, 5], prior=None, init={"weights": [0.5, 0.5], "mean": means})
        assert_allclose(result.log_likelihood, height, atol=1e-5)


def test_two_curves_with_acceleration_and_a_gradient():
    plane = ig.DuallyFlat(lambda theta: theta @ theta / 2, [0.0, 0.0])

    def gap(centre):
        def ring(middle):
            return Curved(plane, lambda u: middle + jnp.array([jnp.cos(u[0]), jnp.sin(u[0])]), 0.0)

        result = alternate(ring(centre), ring(0.0), jnp.array([0.1]), accelerate=True)
        return result.coordinates[0], result.divergence

    with jax.enable_x64(True):
        (angle, divergence), slope = jax.jit(jax.value_and_grad(gap, has_aux=True))(jnp.array([3.0, 4.0]))
        assert_allclose([angle, divergence, *slope], [np.arctan2(4, 3), 4.5, -0.16, 0.12], rtol=1e-8)
