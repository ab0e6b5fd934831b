import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

import infogeo as ig
from infogeo import families as f
from infogeo.priors.normalising import ImproperPriorError
from tests.potentials import BUILT_IN, from_psi
from tests.shared import golden

KEY = jax.random.key(0)


@pytest.mark.parametrize("case", golden("log_prior_normalizer"))
@pytest.mark.sampled(5)
def test_golden_normaliser_built_in_and_from_psi_alone(case):
    name = case["family"]
    assert_allclose(
        ig.Prior(BUILT_IN.get(name, f.VonMises()), **case["inputs"]).log_normalizer(), case["value"], atol=1e-8
    )
    estimate = ig.Prior(from_psi(name), **case["inputs"]).estimate_normalizer()
    # `error` bounds the quadrature, not the rounding of a bare ψ far out in the tails.
    assert abs(estimate.value - case["value"]) < min(1e-6, estimate.error + 1e-7)


CONJUGATE = [
    (f.Gamma(), [1.0, -3.0]),
    (f.MultivariateNormal(2, "spherical"), [1.0, 0.0, -2.0]),
    (f.MultivariateNormal(2), [1.0, 0.0, -2.0, 0.5, -1.0]),
    (ig.Product(f.NegativeBinomial(2.5), f.NormalKnownVariance(2.0), f.LogNormal()), [-0.7, 0.3, 1.0, -1.0]),
    (ig.Mixture(f.Binomial(3), 2).geometry, [0.5, 0.0, 1.0]),
]


@pytest.mark.parametrize(("family", "reference"), CONJUGATE, ids=lambda value: type(value).__name__)
@pytest.mark.sampled(3)
def test_conjugate_draws_and_normaliser_agree_with_the_density(family, reference):
    # The mean score of a density is 0, and the slope of its log-normaliser in the strength is −E[D].
    prior = ig.Prior(family, reference, 9.0)
    draws = prior.sample(KEY, 20_000)
    with jax.enable_x64(True):
        scores = np.asarray(jax.jit(jax.grad(lambda theta: prior.log_density(theta).sum()))(draws))
    above, below = (ig.Prior(family, reference, 9 + step).log_normalizer() for step in (1e-4, -1e-4))
    gaps = np.column_stack([scores, prior.penalty(draws) / 9 + (above - below) / 2e-4])
    assert np.abs(gaps.mean(0) / stats.sem(gaps)).max() < 4
    # A strong prior is normal, with the inverse metric as its covariance.
    assert_allclose(
        ig.Prior(family, reference, 1e8).log_normalizer(), family.dim / 2 * np.log(2e-8 * np.pi), atol=1e-6
    )


def test_heavy_tails_beyond_floating_point_are_integrated_exactly():
    def density(u):
        return (1 + 1.5 * (np.exp(min(u, 700)) - 1 - u)) ** -2

    truth = integrate.quad(density, -np.inf, 0)[0] + integrate.quad(density, 0, 300)[0]
    prior = ig.Prior(f.Exponential(), [-2.0], 3.0, alpha=0.5)
    assert_allclose(prior.log_normalizer(), np.log(truth), atol=1e-9)
    below = np.mean(prior.sample(KEY, 20_000) > -2)
    assert_allclose(below, integrate.quad(density, -np.inf, 0)[0] / truth, atol=0.012)


@pytest.mark.parametrize(("family", "c"), [(f.Gamma(), 1.0), (from_psi("gamma"), 4.0)])
@pytest.mark.sampled(2)
def test_gamma_family_with_its_ridge_and_its_tail_at_small_shapes(family, c):
    def over_shapes(log_shape):  # with the rate integrated out, around Gamma(2, 1)
        a = np.exp(log_shape)
        log = special.gammaln(c * a) - c * a * np.log(2 * c) - c * special.gammaln(a)
        log += c * ((a - 2) * special.digamma(2) + 2)
        return a * np.sqrt(a * special.polygamma(1, a) - 1) * np.exp(log)

    truth = np.log(integrate.quad(over_shapes, -60, 16, points=[-5, 0, 3], limit=200)[0])
    assert_allclose(ig.Prior(family, [1.0, -1.0], c).log_normalizer(), truth, atol=1e-7)


def test_draws_without_a_closed_form_follow_the_density():
    prior, grid = ig.Prior(f.Poisson(), [1.2], 2.0, delta=1.0), np.linspace(-30, 4, 20_001)
    cdf = integrate.cumulative_trapezoid(
        np.exp(prior.log_density(grid[:, None]) - prior.log_normalizer()), grid, initial=0
    )
    draws = prior.sample(KEY, (100, 50))
    assert draws.shape == (100, 50, 1)
    assert stats.kstest(draws.ravel(), lambda x: np.interp(x, grid, cdf)).pvalue > 1e-3


def test_quadrature_keeps_its_digits_far_from_the_origin():
    near, far = (ig.Prior(f.Normal(), {"mean": mean, "variance": 2.0}, 5.0, delta=1.0) for mean in (0.0, 1e9))
    assert_allclose(far.log_normalizer(), near.log_normalizer(), rtol=1e-9)


@pytest.mark.exhaustive
def test_monte_carlo_estimate_lies_within_its_error():
    one = ig.Prior(f.Poisson(), [1.2], 2.0, delta=1.0).log_normalizer()
    value, error = ig.Prior(ig.Independent(f.Poisson(), 4), np.full(4, 1.2), 2.0, delta=1.0).estimate_normalizer()
    assert abs(value - 4 * one) < 4 * error < 0.06


def test_normaliser_by_quadrature_is_differentiable():
    def normalizer(strength):
        return ig.Prior(f.Poisson(), [1.2], strength, delta=1.0).log_normalizer()

    assert_allclose(jax.grad(normalizer)(2.0), (normalizer(2.001) - normalizer(1.999)) / 0.002, rtol=1e-4)


@pytest.mark.parametrize(
    ("family", "numbers"),
    [
        (f.Poisson(), {"strength": 0}),
        (f.Normal(), {"strength": 0}),
        (f.Poisson(), {"strength": 50, "delta": 0.5}),
        (f.Normal(), {"strength": 1, "delta": 1}),
        (f.Normal(), {"strength": 5, "alpha": 1 / 3}),
        (f.MultivariateNormal(2), {"strength": 1}),
        (f.Gamma(), {"strength": 0.5}),
        (ig.Mixture(f.Normal(), 2).geometry, {"strength": 100, "delta": 1}),
        (from_psi("poisson"), {"strength": 0}),
        (from_psi("normal"), {"strength": 0}),
        (from_psi("normal"), {"strength": 1, "delta": 1}),
        (from_psi("von_mises"), {"strength": 0}),
    ],
)
@pytest.mark.sampled(5)
def test_improper_prior_says_so(family, numbers):
    with pytest.raises(ImproperPriorError, match="improper prior"):
        ig.Prior(family, family.example, **numbers).log_normalizer()


@pytest.mark.exhaustive
def test_a_barely_improper_prior_in_four_dimensions_is_refused():
    flat = ig.DuallyFlat(lambda theta: theta @ theta / 2, np.zeros(4))
    with pytest.raises(ImproperPriorError):
        ig.Prior(flat, np.zeros(4), alpha=0.5).log_normalizer()  # Student's t with no degrees of freedom


@pytest.mark.parametrize("copies", [1, 4])
@pytest.mark.exhaustive
def test_a_great_strength_does_not_hide_an_infinite_mass(copies):
    family = ig.Independent(from_psi("poisson"), copies)
    with pytest.raises(ImproperPriorError):
        ig.Prior(family, np.zeros(copies), 1000.0, delta=0.5).log_normalizer()


def test_improper_prior_gives_no_draws_and_nan_under_jit():
    prior = ig.Prior.jeffreys(f.Poisson())
    with pytest.raises(ImproperPriorError):
        prior.sample(KEY)
    assert all(jnp.isnan(leaf).all() for leaf in jax.jit(lambda p: (p.log_normalizer(), p.sample(KEY)))(prior))


def test_references_along_an_axis_are_separate_priors():
    prior = ig.Prior(f.Poisson(), {"rate": [1.0, 50.0]}, 4.0)
    assert_allclose(
        prior.log_normalizer(), [ig.Prior(f.Poisson(), one, 4.0).log_normalizer() for one in prior.reference]
    )
    assert_allclose(np.exp(prior.sample(KEY, 20_000)).mean(0), [[1.125], [50.125]], rtol=0.015)
