"""The mode under each kind of prior, against a direct search of the same objective."""

import equinox as eqx
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import infogeo as ig
from infogeo.families import Bernoulli, MultivariateNormal, Normal, Poisson
from infogeo.priors.references import References

NORMAL, PAIR = Normal(), ig.Mixture(Normal(), 2)
X = np.array([2.1, 3.4, 1.7, 4.0, 2.9, 3.3])
LUMPS = np.round(np.append(stats.norm.ppf((np.arange(20) + 0.5) / 20), 5 + np.linspace(-1, 1, 10)) * 1024) / 1024


def search(objective, *starts):
    options = {"xatol": 1e-9, "fatol": 1e-13, "maxfev": 20_000, "maxiter": 20_000}
    found = (
        optimize.minimize(lambda v: -objective(v), start, method="Nelder-Mead", options=options) for start in starts
    )
    return min(found, key=lambda result: result.fun)


def overlap(delta, mean, variance, other_mean, other_variance):
    """∫ p^δ q^(1−δ) of two normals."""
    blend = delta * other_variance + (1 - delta) * variance
    scale = np.sqrt(other_variance**delta * variance ** (1 - delta) / blend)
    return scale * np.exp(-delta * (1 - delta) * (mean - other_mean) ** 2 / (2 * blend))


def kl(mean, variance, other_mean, other_variance):
    return (np.log(other_variance / variance) + (variance + (mean - other_mean) ** 2) / other_variance - 1) / 2


def penalty(weights, own, reference_weights, reference, strength, delta, alpha):
    if delta == 0:
        divergence = reference_weights @ (kl(*reference, *own) + np.log(reference_weights / weights))
    elif delta == 1:
        divergence = weights @ (kl(*own, *reference) + np.log(weights / reference_weights))
    else:
        shared = weights**delta * reference_weights ** (1 - delta) @ overlap(delta, *own, *reference)
        divergence = (1 - shared) / (delta * (1 - delta))
    if alpha == 1:
        return strength * divergence
    bend = (1 - alpha) * strength * divergence
    return np.log1p(bend) / (1 - alpha) if bend > -1 else 1e100


@pytest.mark.parametrize(
    ("strength", "delta", "alpha"),
    [
        (3, 1, 1),
        (3, 0.3, 0.5),
        (300, 0.3, 0.5),
        (1e5, 0.8, -1),
        (3, 0.3, 2),
        (0.5, 0, 0.5),
        (200, 0, -0.5),
        (3, 0, 3),
    ],
)
@pytest.mark.parametrize("offset", [0, 1e9])
@pytest.mark.sampled(3)
def test_family_mode(strength, delta, alpha, offset):
    one, x = np.ones(1), (X + offset) - offset

    def objective(v):
        own = v[:1], np.exp(v[1:])
        return stats.norm.logpdf(x, v[0], np.exp(v[1] / 2)).sum() - penalty(
            one, own, one, (0, 2), strength, delta, alpha
        )

    truth = search(objective, [3, 0], [0, 0.7])
    result = ig.fit(
        NORMAL, x + offset, prior=ig.Prior(NORMAL, {"mean": offset, "variance": 2}, strength, delta, alpha)
    )
    assert_allclose([result.params["mean"] - offset, np.log(result.params["variance"])], truth.x, atol=2e-6)
    assert_allclose(result.trace[-1], -truth.fun, rtol=1e-9)


def test_reference_set_has_the_mode_of_its_mean_divergence():
    means, weights = np.array([0.0, 1.0, 6.0]), np.array([0.5, 0.3, 0.2])

    def objective(v):
        divergence = weights @ kl(means, 1.0, v[0], np.exp(v[1]))
        return stats.norm.logpdf(X, v[0], np.exp(v[1] / 2)).sum() - 2 * np.log1p(2 * divergence)

    result = ig.fit(
        NORMAL, X, prior=ig.Prior(NORMAL, References({"mean": means, "variance": 1.0}, weights), 4, alpha=0.5)
    )
    assert_allclose(
        [result.params["mean"], np.log(result.params["variance"])], search(objective, [3, 0]).x, atol=2e-6
    )


def test_a_trained_reference_overrides_the_names_that_it_was_given():
    prior = ig.Prior(NORMAL, {"mean": 0.0, "variance": 1.0}, 6.0)
    moved = eqx.tree_at(lambda prior: prior.reference, prior, NORMAL.natural(mean=10.0, variance=1.0))
    assert_allclose(ig.fit(NORMAL, X, prior=moved).params["mean"], (X.mean() + 10) / 2)


@pytest.mark.exhaustive
def test_jeffreys_mode_in_natural_coordinates():
    assert_allclose(ig.fit(Poisson(), np.zeros(10), prior="firth").params["rate"], 0.05, rtol=1e-6)
    assert_allclose(ig.fit(Bernoulli(), np.ones(10), prior="firth").params["probability"], 10.5 / 11, rtol=1e-6)
    params = ig.fit(NORMAL, np.arange(1, 6), prior="firth").params
    assert_allclose([params["mean"], params["variance"]], [3, 5], rtol=1e-6)
    for rows in ([1, 2, 3], [1, 2], [4] * 5):
        with pytest.raises(ValueError, match="No mode exists"):
            ig.fit(NORMAL, rows, prior="firth")
    with pytest.raises(ValueError, match="no mode for a mixture"):
        ig.fit(PAIR, LUMPS, prior="firth")


@pytest.mark.parametrize("strength", [0.5, 2.0, 50.0])
def test_entropic_prior_lifts_the_mode_off_the_boundary(strength):
    result = ig.fit(Poisson(), np.zeros(10), prior=ig.Prior.entropic(Poisson(), [0.0], strength))
    assert_allclose(np.sqrt(result.params["rate"]), np.exp(-5 / strength), atol=1e-6)


@pytest.mark.exhaustive
def test_proper_prior_fits_more_columns_than_rows():
    family, x = MultivariateNormal(50), np.random.default_rng(1).standard_normal((12, 50))
    result = ig.fit(family, x[:10], prior=ig.Prior(family, {"mean": 0.0, "covariance": np.eye(50)}, 52.0))
    mean = x[:10].sum(0) / 62
    assert_allclose(
        result.params["covariance"], (52 * np.eye(50) + x[:10].T @ x[:10]) / 62 - np.outer(mean, mean), atol=1e-10
    )
    assert np.isfinite(result.log_prob(x[10:])).all()


@pytest.mark.parametrize(("delta", "alpha"), [(1, 1), (0.3, 0.5), (0, 0.5)])
def test_runaway_says_so(delta, alpha):
    with pytest.warns(ig.FitWarning, match="unbounded"):
        result = ig.fit(NORMAL, np.full(20, 2.0), prior=ig.Prior(NORMAL, NORMAL.example, 2.0, delta, alpha))
    assert result.status == ig.Status.UNBOUNDED


@pytest.mark.parametrize(("delta", "alpha"), [(0, 1), (1, 1), (0.3, 0.5), (0.3, 1.5)])
@pytest.mark.sampled(3)
def test_complete_data_mode(delta, alpha):
    reference = {"weights": np.array([0.5, 0.5]), "mean": np.array([4.0, 1.0]), "variance": np.array([1.0, 2.0])}

    def objective(v):
        weights, own = special.softmax([v[0], 0]), (v[1:3], np.exp(v[3:]))
        scores = np.log(stats.norm.pdf(LUMPS[:, None], own[0], np.sqrt(own[1])) @ weights)
        cost = penalty(
            weights, own, reference["weights"], (reference["mean"], reference["variance"]), 6, delta, alpha
        )
        return scores.sum() - cost

    truth, prior = search(objective, [0, 4, 1, 0, 0.7]), ig.Prior(PAIR, reference, 6, delta, alpha)
    result = ig.fit(PAIR, LUMPS, prior=prior)
    weights, means, variances = (result.params[name] for name in reference)
    assert_allclose([special.logit(weights[0]), *means, *np.log(variances)], truth.x, atol=5e-6)
    assert_allclose(result.trace[-1], -truth.fun, rtol=1e-9)
    assert_allclose(
        result.log_likelihood - prior.penalty(prior.family.natural(**result.params)), -truth.fun, rtol=1e-9
    )


def test_each_component_keeps_its_own_reference():
    centres = 20.0 * np.array([3, 0, 5, 1, 4, 2])
    x = (centres[:, None] + [0, 1, 2]).ravel()
    result = ig.fit(ig.Mixture(NORMAL, 6), x, prior=ig.Prior(NORMAL, {"mean": centres, "variance": 1.0}, 1.0))
    assert_allclose(result.params["mean"], centres + 0.75)


def test_conjugate_prior_alone_stops_a_collapse():
    x, reference = np.append(np.zeros(30), LUMPS[20:]), {"mean": 2.0, "variance": 4.0}
    assert ig.fit(PAIR, x, prior=ig.Prior(PAIR, reference, 2.0)).params["variance"].min() > 4 / 42
    with pytest.warns(ig.FitWarning, match="collapsed"):
        assert not ig.fit(PAIR, x, prior=ig.Prior(PAIR, reference, 2.0, delta=1), starts=2).converged


def test_prior_on_another_model_is_refused():
    for model, prior, cause in [
        (NORMAL, ig.Prior(Poisson(), [0.0]), "another family"),
        (NORMAL, ig.Prior(NORMAL, [NORMAL.example] * 2), "ig.References"),
        (PAIR, ig.Prior(NORMAL, [NORMAL.example] * 3), "3 references"),
        (PAIR, ig.Prior.jeffreys(ig.Mixture(NORMAL, 3)), "another mixture"),
    ]:
        with pytest.raises(ValueError, match=cause):
            ig.fit(model, LUMPS, prior=prior)
