import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import optax
import pytest
from numpy.testing import assert_allclose
from numpyro.diagnostics import effective_sample_size
from numpyro.distributions import biject_to
from numpyro.infer import MCMC, NUTS, SVI, Trace_ELBO, autoguide
from scipy import special, stats

import infogeo as ig
from infogeo.families import MultivariateNormal, Normal, Poisson
from infogeo.numpyro import as_distribution
from tests.potentials import from_psi

X, KEY = np.array([2.1, 3.4, 1.7, 4.0, 2.9, 3.3, 0.8, 2.2]), jax.random.key(0)


def model_of(family, *numbers):
    def model():
        theta = numpyro.sample("theta", as_distribution(ig.Prior(family, *numbers)))
        numpyro.factor("x", family.log_prob(theta, X).sum())

    return model


def nuts(model):
    sampler = MCMC(NUTS(model), num_warmup=300, num_samples=4000, progress_bar=False)
    sampler.run(KEY)
    return np.asarray(sampler.get_samples()["theta"], float)


def assert_moments(draws, mean, variance):
    for values, truth in [(draws, mean), ((draws - mean) ** 2, variance)]:
        assert abs(values.mean() - truth) < 4 * values.std() / np.sqrt(effective_sample_size(values[None]))


def test_nuts_recovers_the_conjugate_posterior():
    draws = Normal().params(nuts(model_of(Normal(), {"mean": 0.0, "variance": 2.0}, 6.0)))
    mean = X.sum() / 14
    variance = stats.invgamma(7, scale=(12 + X @ X - 14 * mean**2) / 2)
    assert_moments(draws["mean"], mean, variance.mean() / 14)
    assert_moments(draws["variance"], variance.mean(), variance.var())


@pytest.mark.exhaustive
def test_nuts_matches_quadrature_for_an_improper_prior_from_psi_alone():
    rates = np.linspace(0.01, 3, 3000)
    hellinger = 4 * (1 - 2 * np.sqrt(2 * rates) / (2 + rates))
    shares = special.softmax(7 * np.log(rates) - rates * X.sum() - 2 * np.log1p(5 * hellinger / 2))
    draws = -nuts(model_of(from_psi("exponential"), [-2.0], 5.0, 0.5, 0.5))[:, 0]
    assert_moments(draws, shares @ rates, shares @ (rates - shares @ rates) ** 2)


def test_svi_finds_a_normal_posterior():
    model = model_of(ig.families.NormalKnownVariance(1.0), [0.0], 2.0)
    guide = autoguide.AutoNormal(model)
    svi = SVI(model, guide, optax.adam(optax.cosine_decay_schedule(0.1, 2000)), Trace_ELBO(16))
    params = svi.run(KEY, 2000, progress_bar=False).params
    assert_allclose(
        [params["theta_auto_loc"][0], params["theta_auto_scale"][0]], [X.sum() / 10, 10**-0.5], atol=0.02
    )


def test_log_prob_is_normalised_when_the_strength_is_latent():
    def log_prob(strength):
        return as_distribution(ig.Prior(Poisson(), {"rate": [2.0, 3.0]}, strength)).log_prob(jnp.zeros((2, 1)))

    assert_allclose(jax.jit(log_prob)(4.0), stats.gamma.logpdf(1, [8.5, 12.5], scale=1 / 4), rtol=1e-5)


def test_support_maps_onto_the_domain_and_the_distribution_crosses_jit():
    family = MultivariateNormal(2)
    prior, free = ig.Prior(family, family.example, 4.0), jnp.linspace(-1, 1, 5)
    distribution = as_distribution(prior)

    @jax.jit
    def density(distribution):
        transform = biject_to(distribution.support)
        theta = transform(free)
        return distribution.log_prob(theta) + transform.log_abs_det_jacobian(free, theta), transform.inv(theta)

    found, back = density(distribution)
    assert_allclose(
        found, prior.log_density(np.asarray(free, float), "unconstrained") - prior.log_normalizer(), rtol=1e-5
    )
    assert_allclose(back, free, atol=1e-5)
    assert not distribution.support(-family.example)
    assert distribution.log_prob(-family.example) == -np.inf


def test_improper_prior_has_no_draws():
    with pytest.raises(ValueError, match="improper prior"):
        as_distribution(ig.Prior.jeffreys(Poisson())).sample(KEY)
