import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import infogeo as ig
from infogeo.families import Bernoulli, Categorical, Gamma, MultivariateNormal, Normal, Poisson
from tests.potentials import from_psi

NORMAL, PLANE = Normal(), MultivariateNormal(2)
MEAN, COVARIANCE = np.array([1.0, -2.0]), np.array([[2.0, 0.6], [0.6, 1.0]])


def half_square(theta):
    return theta @ theta / 2


@pytest.mark.parametrize("offset", [0, 1e9])
def test_gaussian_conjugate_prior_is_normal_inverse_wishart(offset):
    prior = ig.Prior(PLANE, {"mean": MEAN + offset, "covariance": COVARIANCE}, 4.5)
    mean, covariance = np.array([0.5, -1.0]), np.array([[1.5, -0.2], [-0.2, 0.7]])
    truth = stats.invwishart.logpdf(covariance, 4.5, 4.5 * COVARIANCE)
    truth += stats.multivariate_normal.logpdf(mean, MEAN, covariance / 4.5)
    density = prior.log_density({"mean": mean + offset, "covariance": covariance}) - prior.log_normalizer()
    assert_allclose(density, truth, rtol=1e-12)


def test_jeffreys_prior_of_bernoulli_is_the_arcsine_law():
    prior, p = ig.Prior.jeffreys(Bernoulli()), np.array([1e-9, 0.2, 0.5, 0.97])
    assert_allclose(prior.log_normalizer(), np.log(np.pi), rtol=1e-14)
    for density in (prior.log_density({"probability": p}), prior.log_density(p[:, None], "expectation")):
        assert_allclose(density - np.log(np.pi), stats.beta.logpdf(p, 0.5, 0.5), rtol=1e-12)


def test_named_probabilities_leave_out_the_last():
    reference, p = np.array([0.2, 0.5, 0.3]), np.array([0.1, 0.3, 0.6])
    prior = ig.Prior(Categorical(3), {"probability": reference}, 6.0)
    density = prior.log_density({"probability": p}) - prior.log_normalizer()
    assert_allclose(density, stats.dirichlet.logpdf(p, 6 * reference + 0.5), rtol=1e-12)


@pytest.mark.parametrize("dof", [1.0, 5.0])
def test_euclidean_prior_is_students_t(dof):
    prior = ig.Prior.student(ig.DuallyFlat(half_square, [0.0, 0.0]), MEAN, 3.0, dof)
    points = np.random.default_rng(0).standard_cauchy((5, 2))
    truth = stats.multivariate_t.logpdf(points, MEAN, (1 + 2 / dof) / 3 * np.eye(2), df=dof)
    assert_allclose(prior.log_density(points) - prior.log_normalizer(), truth, atol=1e-5)


@pytest.mark.parametrize("alpha", [0.4, 1.0])
def test_formula_minimises_the_variational_cost(alpha):
    family, grid = Bernoulli(), np.linspace(-3, 3, 15)[:, None]
    loss, jeffreys = 2.5 * family.divergence(grid, [0.7], 0.5), np.exp(family.log_volume(grid))

    def cost(logs):
        mass = np.exp(logs)
        if alpha == 1:
            return np.sum(mass * loss + jeffreys - mass + mass * np.log(mass / jeffreys))
        overlap = mass**alpha * jeffreys ** (1 - alpha) / (alpha * (1 - alpha))
        return np.sum(mass * loss + mass / (1 - alpha) + jeffreys / alpha - overlap)

    best = optimize.minimize(cost, np.log(jeffreys), method="BFGS", jac="cs", options={"gtol": 1e-10}).x
    assert_allclose(ig.Prior(family, [0.7], 2.5, 0.5, alpha).log_density(grid), best, atol=1e-5)


def from_mean_and_log_width(point):
    return jnp.stack([point[0], -0.5]) * jnp.exp(-2 * point[1])


def test_prior_is_the_same_measure_in_any_coordinates():
    point, reference = np.array([0.4, -0.3]), np.array([1.0, 0.0])
    prior = ig.Prior(NORMAL, [1.0, -0.5], 2.0, 0.5, 0.3)
    built_there = ig.Prior(NORMAL.reparametrize(from_mean_and_log_width, reference), reference, 2.0, 0.5, 0.3)
    moved = prior.log_density(point, from_mean_and_log_width)
    assert_allclose(moved, built_there.log_density(point), rtol=1e-12)
    variance = np.exp(2 * point[1])
    assert_allclose(moved, prior.log_density({"mean": point[0], "variance": variance}) + np.log(2 * variance))


def test_unconstrained_coordinates_have_the_jacobian_of_constrain():
    prior, free = ig.Prior(PLANE, {"mean": MEAN, "covariance": COVARIANCE}, 3.0), np.linspace(-0.5, 0.7, 5)
    assert_allclose(prior.log_density(free, "unconstrained"), prior.log_density(free, PLANE._constrain), rtol=1e-12)


def test_prior_does_not_depend_on_the_base_measure():
    # The Poisson family over the base measure 5 · 3ˣ / x!.
    tilted = ig.ExponentialFamily(lambda t: 3 * jnp.exp(t[0]) + np.log(5), [0.0])
    theta, shift = np.array([[-1.0], [0.5], [2.0]]), np.log(3)
    expected = ig.Prior(Poisson(), [0.3], 2.0, 0.5, 0.5).log_density(theta)
    assert_allclose(ig.Prior(tilted, [0.3 - shift], 2.0, 0.5, 0.5).log_density(theta - shift), expected, rtol=1e-12)


def test_decay_at_a_singular_covariance_is_exponential_only_for_the_conjugate_prior():
    small = np.array([1e-6, 1e-8])
    theta = PLANE.natural(mean=np.zeros(2), covariance=np.array([np.diag([1, value]) for value in small]))

    def penalties(**numbers):
        return ig.Prior(PLANE, PLANE.example, 3.0, **numbers).penalty(theta)

    assert_allclose(penalties() * small, 3 / 2, rtol=1e-4)
    assert_allclose(np.diff(penalties(alpha=0.5)) / np.log(100), 2, rtol=1e-4)
    assert_allclose(np.diff(penalties(delta=1.0)) / np.log(100), 3 / 2, rtol=1e-4)


def test_derivatives_in_every_number_at_the_special_values():
    def density(numbers):
        return ig.Prior(Gamma(), numbers[2:4], *numbers[4:]).log_density(numbers[:2])

    with jax.enable_x64(True):
        both = jax.jit(jax.value_and_grad(density))
        for delta in (0.0, 1.0):
            numbers = np.array([1.5, -2.0, 2.0, -3.0, 2.0, delta, 1.0])
            slopes = [(both(numbers + step)[0] - both(numbers - step)[0]) / 2e-5 for step in 1e-5 * np.eye(7)]
            assert_allclose(both(numbers)[1], slopes, rtol=1e-6, atol=1e-9)


def test_enormous_strength_keeps_its_digits():
    prior = ig.Prior(Poisson(), [1.0], 1e18)
    assert_allclose(prior.penalty([1 + 2.0**-30]), 1.1788668, rtol=1e-7)


def test_support_ends_for_alpha_above_one():
    prior = ig.Prior(Poisson(), [0.0], 2.0, alpha=2.0)
    assert np.isfinite(prior.log_density([0.8]))
    assert prior.log_density([0.9]) == -np.inf


def test_prior_on_a_sphere_is_von_mises_fisher():
    def direction(angles):
        return jnp.append(
            jnp.sin(angles[0]) * jnp.stack([jnp.cos(angles[1]), jnp.sin(angles[1])]), jnp.cos(angles[0])
        )

    sphere = ig.Manifold.from_divergence(
        lambda p, q: 1 - direction(p) @ direction(q), 2, lambda p: (p[0] > 0) & (p[0] < np.pi) & (abs(p[1]) < np.pi)
    )
    prior = ig.Prior(sphere, [1.0, 0.5], 4.0)
    assert_allclose(prior.log_normalizer(), np.log(2 * np.pi * -np.expm1(-8) / 4), atol=1e-6)


def test_optax_trains_the_reference_and_strength_of_a_named_prior():
    rates = np.log(np.random.default_rng(0).gamma(12.5, 1 / 4, (4000, 1)))
    prior, optimiser = ig.Prior(Poisson(), {"rate": 1.0}, 2.0), optax.adam(0.05)

    @eqx.filter_jit
    def step(prior, state):
        slopes = eqx.filter_grad(lambda prior: prior.log_normalizer() - prior.log_density(rates).mean())(prior)
        updates, state = optimiser.update(slopes, state)
        return eqx.apply_updates(prior, updates), state

    state = optimiser.init(prior)
    for _ in range(1000):
        prior, state = step(prior, state)
    shape, _, scale = stats.gamma.fit(np.exp(rates), floc=0)
    assert_allclose([prior.strength, prior.reference_params["rate"]], [1 / scale, (shape - 0.5) * scale], rtol=1e-3)


def test_new_numbers_do_not_recompile():
    density = eqx.filter_jit(eqx.debug.assert_max_traces(lambda prior: prior.log_density([0.2]), max_traces=1))
    assert density(ig.Prior(Poisson(), [0.0], 1.0, alpha=0.5)) != density(ig.Prior(Poisson(), [1], 2, alpha=0.2))


def test_large_gaussian_never_forms_its_fisher_matrix():
    family = MultivariateNormal(64)
    program = jax.jit(jax.grad(ig.Prior(family, family.example, 70.0).log_density)).lower(family.example).as_text()
    assert "64x64" in program
    assert f"{family.dim}x{family.dim}" not in program


def test_bad_input_is_named_and_is_nan_under_jit():
    prior = ig.Prior(from_psi("exponential"), [-1.0])
    for call, cause in [
        (lambda: ig.Prior(Poisson(), [0.0], -1), "strength must be finite and at least 0"),
        (lambda: ig.Prior(NORMAL, [0.0, 1.0]), "reference.*outside the domain"),
        (lambda: prior.log_density([1.0]), "theta.*outside the domain"),
        (lambda: prior.log_density([-1.0], "polar"), "coordinates must be"),
    ]:
        with pytest.raises(ValueError, match=cause):
            call()
    assert np.isnan(jax.jit(lambda c: ig.Prior(Poisson(), [0.0], c).log_density([0.3]))(-1.0))
