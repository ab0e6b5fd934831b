"""Implicit derivatives of `ig.fit`, against finite differences of eager fits."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import infogeo as ig
from infogeo.families import Normal

RNG = np.random.default_rng(0)
X, WEIGHTS = np.append(RNG.normal(0, 1, 25), RNG.normal(3.5, 1, 15)), RNG.uniform(0.5, 2, 40)
PAIR, INIT = ig.Mixture(Normal(), 2), {"mean": [0.0, 3.0], "variance": 1.0}
NUMBERS = np.array([1.0, 2.0, 3.0, 0.3, 0.5])  # the reference's mean and variance, the strength, δ and α


def score(model, prior_of, x, weights, numbers, max_steps=2000):
    init = INIT if model is PAIR else None
    result = ig.fit(model, x, weights=weights, prior=prior_of(numbers), init=init, tol=1e-12, max_steps=max_steps)
    return (
        result.log_prob(np.array([-1.0, 2.0])).sum()
        + (result.params["mean"] ** 2).sum()
        + result.log_likelihood / 10
    )


def on(model):
    return lambda numbers: ig.Prior(model, {"mean": numbers[0], "variance": numbers[1]}, *numbers[2:])


@pytest.mark.parametrize(
    ("model", "prior_of"),
    [(PAIR, lambda numbers: "auto"), (PAIR, on(PAIR))],
    ids=["mixture", "complete data"],
)
@pytest.mark.sampled(2)
def test_gradients_in_data_weights_and_the_priors_numbers(model, prior_of):
    inputs = [X, WEIGHTS, NUMBERS]
    with jax.enable_x64(True):
        gradients = jax.device_get(jax.jit(jax.grad(lambda given: score(model, prior_of, *given)))(inputs))
    directions = [(0, RNG.normal(size=40)), (1, RNG.normal(size=40)), *((2, unit) for unit in np.eye(5))]
    for which, direction in directions:
        moved = (
            [given + step * direction if index == which else given for index, given in enumerate(inputs)]
            for step in (1e-4, -1e-4)
        )
        above, below = (score(model, prior_of, *given) for given in moved)
        assert_allclose(gradients[which] @ direction, (above - below) / 2e-4, rtol=1e-5, atol=1e-7)


def test_gradient_keeps_nothing_per_step():
    def residual_bytes(max_steps):
        def pullback(x):
            return jax.vjp(lambda x: score(PAIR, lambda numbers: None, x, None, None, max_steps), x)[1]

        return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(jax.eval_shape(pullback, X)))

    assert 0 < residual_bytes(10) == residual_bytes(100_000)


def test_vmap_over_data_and_strengths():
    def mean(x, strength):
        return ig.fit(Normal(), x, prior=ig.Prior(Normal(), {"mean": 1.0, "variance": 1.0}, strength)).params[
            "mean"
        ]

    batches, strengths = X.reshape(4, 10), np.array([0.0, 1.0, 5.0, 50.0])
    found = jax.jit(jax.vmap(mean))(batches, strengths)
    assert_allclose(found, (batches.sum(1) + strengths) / (10 + strengths), atol=1e-5)


def test_a_weight_of_zero_has_its_own_rows_gradient():
    x, weights = np.append(X, [2.5, np.inf, np.nan, 1e200]), np.append(WEIGHTS, np.zeros(4))

    def mean_and_score(weights):
        result = ig.fit(Normal(), x, weights=weights)
        return result.params["mean"], result.log_likelihood

    with jax.enable_x64(True):
        of_mean, of_score = jax.device_get(jax.jit(jax.jacrev(mean_and_score))(weights))
    mean, deviation = np.average(X, weights=WEIGHTS), np.cov(X, aweights=WEIGHTS, bias=True) ** 0.5
    assert_allclose(of_mean, [*(x[:41] - mean) / WEIGHTS.sum(), 0, 0, 0], atol=1e-12)
    assert_allclose(of_score, [*stats.norm.logpdf(x[:41], mean, deviation), 0, 0, 0], atol=1e-9)


@pytest.mark.exhaustive
def test_a_weight_of_zero_moves_the_default_prior_too():
    weights, unit = np.where(np.arange(40) == 7, 0, WEIGHTS), np.eye(40)[7]

    def at(weights):
        return score(PAIR, lambda numbers: "auto", X, weights, None)

    with jax.enable_x64(True):
        gradient = np.asarray(jax.jit(jax.grad(at))(weights))
    one_sided = (4 * at(weights + 1e-4 * unit) - at(weights + 2e-4 * unit) - 3 * at(weights)) / 2e-4
    assert_allclose(gradient[7], one_sided, rtol=1e-5)


def test_missing_cells_are_skipped_when_announced_and_flagged_otherwise():
    def fitted(x, missing):
        result = ig.fit(Normal(), x, missing=missing)
        return result.params["mean"], result.log_prob(x)

    x = np.array([1, np.nan, 3, 8], np.float32)
    slopes, scores = jax.jit(jax.grad(fitted, has_aux=True), static_argnums=1)(x, True)
    assert_allclose(slopes, [1 / 3, 0, 1 / 3, 1 / 3], atol=1e-6)
    assert_allclose(scores, np.nan_to_num(stats.norm.logpdf(x, 4, np.nanstd(x))), atol=1e-5)
    complete = ig.fit(Normal(), x[[0, 2, 3]])
    assert np.isnan(jax.jit(complete.log_prob)(x)).tolist() == [False, True, False, False]
    assert_allclose(jax.jit(complete.impute)(x).ravel(), [1, 4, 3, 8], rtol=1e-6)


def test_traced_rows_are_scored_a_block_at_a_time():
    fit, x = ig.fit(Normal(), X), np.linspace(-3, 3, 5001, dtype=np.float32)
    mean, deviation = fit.params["mean"], fit.params["variance"] ** 0.5
    assert_allclose(jax.jit(fit.log_prob)(x), stats.norm.logpdf(x, mean, deviation), rtol=1e-5)
    slopes = jax.jit(jax.grad(lambda x: fit.log_prob(x).sum()))(x)
    assert_allclose(slopes, (mean - x) / deviation**2, atol=1e-5)
