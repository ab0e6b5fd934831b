import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import block_diag

import infogeo as ig
from infogeo.models.separation import SourceSeparation

COUNTS = (2, 3)
NOISES = {
    "isotropic": {"noise_variance": np.array(0.1)},
    "diagonal": {"noise_variance": np.array([0.1, 0.2, 0.05])},
    "full": {"noise_covariance": np.array([[0.1, 0.03, 0], [0.03, 0.2, -0.02], [0, -0.02, 0.05]])},
}
TRUTH = {
    "mixing": np.array([[1, -0.5], [0.3, -1], [0.7, 0.6]]),
    "mean": np.array([1.0, -2, 0]),
    "weights": np.array([[0.3, 0.7, 0], [0.2, 0.5, 0.3]]),
    "source_means": np.array([[2.0, -0.5, 0], [-2, 0, 2]]),
    "source_variances": np.array([[0.3, 0.1, 1], [0.2, 0.1, 0.3]]),
}


def separation(noise):
    return SourceSeparation(2, COUNTS, noise, sensors=3)


def nudged(params):
    moved = {name: 1.2 * value + (0.1 if "mean" in name else 0) for name, value in params.items()}
    return moved | {"weights": np.array([[0.4, 0.6, 0], [0.3, 0.4, 0.3]])}


def noise_covariance(params):
    return params["noise_covariance"] if "noise_covariance" in params else params["noise_variance"] * np.eye(3)


def complete_kl(p, q):
    """Of (x, s, labels), from the joint Gaussian of (x, s) under each joint label."""

    def joint(params, label):
        weights, means, variances = (params[name][[0, 1], label] for name in list(TRUTH)[2:])
        lift = np.vstack([params["mixing"], np.eye(2)])
        covariance = lift * variances @ lift.T + block_diag(noise_covariance(params), np.zeros((2, 2)))
        return weights.prod(), lift @ means + np.r_[params["mean"], 0, 0], covariance

    total = 0
    for label in itertools.product(*map(range, COUNTS)):
        (w, m, c), (w0, m0, c0) = joint(p, list(label)), joint(q, list(label))
        ratio = np.linalg.solve(c0, c)
        gaussian = np.trace(ratio) - 5 - np.linalg.slogdet(ratio)[1] + (m - m0) @ np.linalg.solve(c0, m - m0)
        total += w * (np.log(w / w0) + gaussian / 2)
    return total


@pytest.fixture(scope="module")
def x():
    rng = np.random.default_rng(0)
    labels = np.column_stack([rng.choice(3, 600, p=weights) for weights in TRUTH["weights"]])
    sources = rng.normal(TRUTH["source_means"][[0, 1], labels], TRUTH["source_variances"][[0, 1], labels] ** 0.5)
    return sources @ TRUTH["mixing"].T + TRUTH["mean"] + 0.3 * rng.normal(size=(600, 3))


@pytest.mark.parametrize("noise", NOISES)
@pytest.mark.sampled(2)
def test_the_prior_is_that_of_the_complete_data(noise):
    model, reference = separation(noise), TRUTH | NOISES[noise]
    params = nudged(reference)
    theta = model.geometry.natural(**params)
    volume = np.linalg.slogdet(model.geometry.metric(theta))[1] / 2
    for delta, divergence in enumerate([complete_kl(reference, params), complete_kl(params, reference)]):
        prior = ig.Prior(model, reference, strength=3.0, delta=delta)
        assert_allclose(prior.log_density(theta), volume - 3 * divergence, rtol=1e-10)
    assert_allclose(model.geometry.natural(**model.geometry.params(theta)), theta)


@pytest.mark.parametrize("noise, delta", [("full", 0), ("isotropic", 1)])
@pytest.mark.sampled(2)
def test_a_fit_is_the_mode_under_the_prior(x, noise, delta):
    model, reference = separation(noise), nudged(TRUTH | NOISES[noise])
    geometry = model.geometry

    def objective(theta, strength):
        params = geometry.params(theta)
        log_likelihood = ig.fit(model, x, prior=prior, init=params, max_steps=0, tol=0).log_likelihood
        return log_likelihood - strength * (
            complete_kl(params, reference) if delta else complete_kl(reference, params)
        )

    heights = []
    for strength in (0.5, 30.0, 1e5):
        prior = ig.Prior(model, reference, strength, delta)
        fit = ig.fit(model, x, prior=prior)
        theta = geometry.natural(**fit.params)
        assert np.all(np.diff(fit.trace) > -1e-7)
        assert_allclose(fit.trace[-1], objective(theta, strength), rtol=1e-9)
        for step in 1e-5 * np.random.default_rng(0).normal(size=(4, len(theta))):
            ahead, behind = (objective(theta + sign * step, strength) - fit.trace[-1] for sign in (1, -1))
            assert abs(ahead - behind) < -0.1 * (ahead + behind)
        heights.append(fit.trace[-1])
    assert heights == sorted(heights, reverse=True)
    assert_allclose(theta, prior.reference, atol=0.02)


def test_other_priors_are_refused(x):
    model, reference = separation("isotropic"), TRUTH | NOISES["isotropic"]
    with pytest.raises(ValueError, match="delta of 0 or 1"):
        ig.fit(model, x, prior=ig.Prior(model, reference, delta=0.5))
    with pytest.raises(ValueError, match="not on a separation"):
        ig.fit(model, x, prior=ig.Prior(separation("diagonal"), TRUTH | NOISES["diagonal"]))
    with pytest.raises(ValueError, match="number of sensors"):
        ig.Prior(SourceSeparation(2, COUNTS), reference)
    with pytest.raises(ValueError, match="sum to 1"):
        ig.Prior(model, reference | {"weights": np.full((2, 3), 0.2)})
