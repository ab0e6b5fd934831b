import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, optimize, special, stats

import infogeo as ig
from infogeo.families import Normal, Poisson
from infogeo.fitting.evidence import choose_strength, laplace
from infogeo.priors.normalising import ImproperPriorError

COUNTS = np.random.default_rng(0).poisson(3.0, 200)


def test_laplace_matches_quadrature_for_an_entropic_prior():
    prior, grid = ig.Prior(Poisson(), [1.2], 2.0, delta=1.0), np.linspace(0.5, 1.7, 2001)
    joint = stats.poisson.logpmf(COUNTS[:, None], np.exp(grid)).sum(0) + prior.log_density(grid[:, None])
    found = laplace(Poisson(), COUNTS, prior)
    truth = np.log(integrate.trapezoid(np.exp(joint), grid)) - prior.log_normalizer()
    assert_allclose(found.log_evidence, truth, atol=1e-3)
    shares, draws = special.softmax(joint), np.log(found.sample(jax.random.key(0), 20_000)["rate"])
    assert_allclose(
        [draws.mean(), draws.std()], [shares @ grid, np.sqrt(np.cov(grid, aweights=shares, ddof=0))], atol=1e-3
    )
    with pytest.raises(ImproperPriorError):
        _ = laplace(Poisson(), COUNTS, ig.Prior(Poisson(), [1.2], 0.0, delta=1.0)).log_evidence


def test_laplace_evidence_of_a_mixture_with_distant_clusters():
    # Each row's label is then certain, so the evidence is a product of conjugate ones, for each of two labellings.
    rng, pair = np.random.default_rng(1), ig.Mixture(Normal(), 2)
    groups, reference = (rng.normal(0, 1, 600), rng.normal(40, 2, 400)), {"mean": 20.0, "variance": 9.0}
    truth = sum(ig.Prior(Normal(), reference, 1.0).log_evidence(group) for group in groups)
    truth += special.betaln(602.5, 402.5) - special.betaln(2.5, 2.5) + np.log(2)
    assert_allclose(
        laplace(pair, np.concatenate(groups), ig.Prior(pair, reference, 2.0)).log_evidence, truth, atol=0.02
    )


def test_strength_by_marginal_likelihood():
    def evidence(log):
        c, total = np.exp(log), COUNTS.sum()
        shape = 2 * c + 0.5
        return (
            special.gammaln(shape + total)
            - (shape + total) * np.log(c + 200)
            - special.gammaln(shape)
            + shape * log
        )

    truth = np.exp(optimize.minimize_scalar(lambda log: -evidence(log), bounds=(-3, 5)).x)
    assert_allclose(
        choose_strength(Poisson(), COUNTS, ig.Prior(Poisson(), {"rate": 2.0})).strength, truth, rtol=1e-3
    )
    with pytest.warns(ig.FitWarning, match="end of the bounds"):
        choose_strength(Poisson(), COUNTS, ig.Prior(Poisson(), {"rate": COUNTS.mean()}))


def test_strength_by_held_out_likelihood():
    # The held-out mean is 4, which the mode (18 + 2c)/(3 + c) reaches at c = 3.
    choice = choose_strength(Poisson(), [5, 6, 7], ig.Prior(Poisson(), {"rate": 2.0}), held_out=[3, 5])
    assert_allclose([choice.strength, choice.prior.strength], 3, rtol=1e-3)
    assert_allclose(choice.score, stats.poisson.logpmf([3, 5], 4).sum())
