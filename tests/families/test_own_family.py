"""A user's ψ: what is refused, what is flagged, and what must pass."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.special import gammaln, logsumexp
from numpy.testing import assert_allclose
from scipy import stats

import infogeo as ig
from infogeo.families.supports import Integers
from infogeo.numerics.special import log_sum_exp
from tests import potentials


def log_factorial_base(x):
    return -gammaln(x + 1)


def test_a_wrong_gradient_is_found_in_many_dimensions():
    with pytest.raises(ValueError, match="derivative.*wrong"):
        ig.ExponentialFamily(lambda t: jnp.sum(jnp.maximum(t, 0) + jnp.log1p(jnp.exp(-jnp.abs(t)))), np.zeros(80))
    assert ig.ExponentialFamily(lambda t: jax.nn.softplus(t).sum(), np.zeros(80)).dim == 80


@pytest.mark.parametrize("name", ["gamma", "beta", "dirichlet3"])
def test_points_beyond_a_pole_are_outside_though_psi_may_be_convex_there(name):
    family, rng = potentials.from_psi(name), np.random.default_rng(0)
    shapes = 10 ** rng.uniform(-2, 2, (4000, family.dim)) * rng.choice([-1, 1], (4000, family.dim))
    signs, offset = ([1, -1], [1, 0]) if name == "gamma" else (1, 1)
    theta = shapes * signs - offset
    assert np.array_equal(family.contains(theta), np.all(shapes > 0, 1))
    for bad in theta[np.any(shapes < 0, 1)][:20]:  # alone among points whose box is inside
        assert np.flatnonzero(~family.contains(np.vstack([np.abs(shapes[1:]) * signs - offset, bad]))) == [3999]
    assert family.contains(np.abs(shapes) * signs - offset).all()


def test_many_points_have_gradients_in_what_psi_closes_over():
    def volume(scale, theta):
        return ig.DuallyFlat(lambda t: -scale * jnp.log(-t[0]), [-1.0]).metric(theta).sum()

    theta = -np.linspace(1, 2, 300, dtype=np.float32)[:, None]
    in_scale, in_theta = jax.jit(jax.grad(volume, (0, 1)))(3.0, theta)
    assert_allclose(in_scale, np.sum(theta**-2), rtol=1e-5)
    assert_allclose(in_theta, -6 * theta**-3, rtol=1e-5)


def test_a_flat_direction_is_named():
    family = ig.ExponentialFamily(logsumexp, np.zeros(3))
    with pytest.raises(ValueError, match=r"not minimal.*\[1.0, 1.0, 1.0\]"):
        family.check()


@pytest.mark.filterwarnings("error")
def test_a_careful_psi_is_not_flagged():
    categorical = ig.ExponentialFamily(lambda t: log_sum_exp(jnp.append(t, 0)), [0.0, 0.0])
    assert_allclose(categorical.metric([60.0, 0])[0, 0], 2 * np.exp(-60), rtol=1e-13)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("dtype, decades", [(np.float64, 9), (np.float32, 3)])
@pytest.mark.parametrize("name, edge", [("gamma", [-1, 0]), ("inverse_gaussian", [0, 0]), ("normal", [0, 0])])
@pytest.mark.sampled(3)
def test_wide_points_of_a_sound_psi_are_not_flagged(name, edge, dtype, decades):
    family = potentials.from_psi(name)
    sides = np.where(family.example >= edge, 1, -1)
    points = edge + sides * 10 ** np.random.default_rng(0).uniform(-decades, decades, (2000, 2))
    assert np.isfinite(family.metric(points.astype(dtype))).all()


def test_a_closed_over_array_keeps_its_digits_after_a_float32_call():
    scales = np.array([0.1, 0.7])

    def psi(theta):
        return scales @ jnp.exp(theta)

    with jax.enable_x64(False):
        jax.jit(psi)(jnp.zeros(2))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert_allclose(ig.ExponentialFamily(psi, [0.0, 0.0]).to_expectation([0.0, 0.0]), scales, rtol=1e-15)


def test_a_float32_constant_is_reported_unless_it_is_exact():
    rounded, exact = jnp.float32([0.1, 0.7]), jnp.float32([0.5, 3])
    with pytest.warns(UserWarning, match="float32 constant"):
        ig.ExponentialFamily(lambda t: rounded @ jnp.exp(t), [0.0, 0.0])
    with pytest.warns(UserWarning, match="statistic holds a float32 constant"):
        ig.ExponentialFamily(potentials.gamma, [1.0, -1.0], statistic=lambda x: rounded * x)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        ig.ExponentialFamily(lambda t: exact @ jnp.exp(t), [0.0, 0.0])


def test_check_reports_the_total_mass():
    family = ig.ExponentialFamily(lambda t: 2 * jnp.exp(t[0]), [0.0], log_base=log_factorial_base)
    with pytest.raises(ValueError, match="total mass is 0.367879 on the whole numbers from 0"):
        family.check()


def test_check_reports_a_wrong_slope_and_a_wrong_sampler():
    tilted = ig.ExponentialFamily(lambda t: jnp.exp(t[0]) + t[0], [0.0], log_base=log_factorial_base)
    with pytest.raises(ValueError, match="the mean of T is"):
        tilted.check(support=Integers(0))
    doubled = ig.ExponentialFamily(
        lambda t: -jnp.log(-t[0]), [-1.0], sampler=lambda key, t: jax.random.exponential(key) * 2 / -t[0]
    )
    with pytest.raises(ValueError, match="at odds with the sampler"):
        doubled.check()


@pytest.mark.parametrize("name", ["gamma", "categorical4"])
@pytest.mark.sampled(2)
def test_check_passes_a_sound_family(name):
    assert potentials.from_psi(name).check() is None


def test_parameters_may_be_a_pytree():
    def psi(theta):
        return jnp.sum(-(theta["linear"] ** 2) / (4 * theta["square"]) + jnp.log(jnp.pi / -theta["square"]) / 2)

    family = ig.ExponentialFamily(
        psi,
        example={"square": -0.5, "linear": [0.0, 0.0]},
        statistic=lambda x: {"linear": x, "square": x @ x},
        domain=lambda theta: theta["square"] < 0,
        sampler=lambda key, theta: theta["linear"] / (-2 * theta["square"]),
        event_shape=(2,),
    )
    theta = family.natural(linear=[1, 2], square=-1)
    assert_allclose(theta, [1, 2, -1])
    assert_allclose(family.params(theta)["linear"], [1, 2])
    assert_allclose(family.log_prob(theta, [0.3, 2]), stats.multivariate_normal([0.5, 1], 0.5).logpdf([0.3, 2]))
    assert_allclose(family.sample(jax.random.key(0), theta), [0.5, 1])
