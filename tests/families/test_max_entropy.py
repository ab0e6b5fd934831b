import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, optimize, special, stats

import infogeo as ig
from infogeo.families.max_entropy import max_entropy
from infogeo.families.supports import Interval

FACES = np.arange(1.0, 7)
POWERS = np.column_stack([FACES, FACES**2])
LOADED = [0.054353, 0.078772, 0.114160, 0.165447, 0.239774, 0.347494]


@pytest.mark.parametrize(
    "features, targets",
    [
        (FACES, 4.5),
        (1e8 * FACES, 4.5e8),
        (1e-200 * FACES, 4.5e-200),
        (FACES + 1e12, 4.5 + 1e12),
        (np.column_stack([FACES, FACES]), [4.5, 4.5]),
        (np.column_stack([FACES, 1 - FACES / 3]), [4.5, -0.5]),
        (np.column_stack([FACES, np.ones(6)]), [4.5, 1]),
    ],
)
def test_the_loaded_die_in_any_form(features, targets):
    result = max_entropy(features, targets)
    assert result.status is ig.Status.CONVERGED and result.converged
    assert_allclose(result.probabilities, LOADED, atol=1e-6)
    assert_allclose(np.diff(features.reshape(6, -1), axis=0) @ result.theta, 0.3710489, atol=1e-7)
    assert_allclose(result.entropy, stats.entropy(result.probabilities), rtol=1e-13)


def test_beside_the_boundary():
    assert_allclose(max_entropy(FACES, 5.999999).theta, 13.815512, atol=1e-6)
    assert_allclose(max_entropy(FACES - 1, 1e-20).theta, np.log(1e-20), rtol=1e-12)


@pytest.mark.parametrize(
    "features, targets, limit",
    [
        (FACES, 6, [0, 0, 0, 0, 0, 1]),
        (FACES - 1, 0, [1, 0, 0, 0, 0, 0]),
        (POWERS, [3.5, 12.5], [0, 0, 0.5, 0.5, 0, 0]),
        (POWERS, [3.1, 9.7], [0, 0, 0.9, 0.1, 0, 0]),
        (POWERS, [2, 8], [0.8, 0, 0, 0, 0, 0.2]),
        (POWERS, [3, 9], [0, 0, 1, 0, 0, 0]),
    ],
)
def test_targets_on_the_boundary_give_the_limit(features, targets, limit):
    with pytest.warns(ig.FitWarning, match="boundary"):
        result = max_entropy(features, targets)
    assert result.status is ig.Status.BOUNDARY and not result.converged
    assert_allclose(result.probabilities, limit, atol=1e-11)


@pytest.mark.parametrize(
    "arguments, message",
    [
        ((FACES, 6.5), "infeasible.*from 1.0 to 6.0"),
        ((FACES, 6 + 1e-9), "infeasible"),
        ((FACES, 5.5, [1, 1, 1, 1, 1, 0]), "infeasible.*to 5.0"),
        ((POWERS, [3.5, 12.4]), "infeasible together"),
        ((POWERS, [3.5, 12.5 - 1e-8]), "infeasible together"),
        ((np.column_stack([FACES, FACES]), [4.5, 4.6]), "infeasible together"),
        ((POWERS, 3.5), "shape"),
        ((FACES, np.nan), "finite"),
        ((FACES, 3, -FACES), "negative"),
    ],
)
def test_impossible_targets_and_bad_input_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        max_entropy(*arguments)


def test_a_base_measure_turns_the_answer_binomial():
    result = max_entropy(FACES - 1, 1.2, special.comb(4, np.arange(6)))
    assert_allclose(result.probabilities, stats.binom.pmf(np.arange(6), 4, 0.3), atol=1e-14)


def test_a_base_that_hides_most_states():
    truth = special.softmax(-((FACES - 4) ** 2))
    assert_allclose(max_entropy(POWERS, truth @ POWERS, 1e-50**FACES).probabilities, truth, rtol=1e-10)


def test_a_million_states():
    x = np.linspace(0, 1, 10**6)
    features = np.column_stack([x, x**2, np.sin(9 * x), x - x**2])
    truth = special.softmax(features @ [3, -8, 1, 0])
    assert_allclose(max_entropy(features, truth @ features).probabilities, truth, rtol=1e-9)


def test_transforms():
    with jax.enable_x64(True):
        # The entropy falls with the target at the rate θ, and θ rises at the rate 1 / variance.
        slope, bend = jax.jit(jax.value_and_grad(jax.grad(lambda mean: max_entropy(FACES, mean).entropy)))(4.5)
        assert_allclose([slope, bend], [-0.3710489, -1 / (LOADED @ FACES**2 - 4.5**2)], rtol=1e-4)
    batch = jax.jit(jax.vmap(lambda mean: max_entropy(FACES, mean)))(jnp.array([4.5, 6, 6.5], jnp.float32))
    assert batch.status.tolist() == [ig.Status.CONVERGED, ig.Status.BOUNDARY, ig.Status.INFEASIBLE]
    assert_allclose(batch.probabilities, [LOADED, np.eye(6)[5], np.full(6, np.nan)], atol=2e-6)


def powers_and_a_sum(x):
    return jnp.stack([x, x**2, x**3, x**4, x + x * x])


def on_the_line(mean, variance, kurtosis):
    """From the central moments of a symmetric distribution."""
    square, third = mean**2 + variance, mean**3 + 3 * mean * variance
    fourth = mean**4 + 6 * mean**2 * variance + kurtosis * variance**2
    return max_entropy(powers_and_a_sum, [mean, square, third, fourth, mean + square], support=Interval())


@pytest.mark.exhaustive
def test_on_the_line():
    result, law = on_the_line(1.0, 4.0, 3), stats.norm(1, 2)
    assert_allclose(result.family.log_prob(result.theta, [-1, 4]), law.logpdf([-1, 4]), rtol=1e-9)
    assert_allclose(result.entropy, law.entropy(), rtol=1e-10)

    # From the default example, Newton's path to this one runs into the edge of the domain.
    result, z = on_the_line(170.0, 100.0, 2), np.linspace(-8, 8, 2001)
    masses = special.softmax(result.theta @ np.vstack([(x := 170 + 10 * z), x**2, x**3, x**4, x + x * x]))
    assert result.converged
    assert_allclose([masses @ z**k for k in range(1, 5)], [0, 1, 0, 2], atol=1e-8)

    # No distribution has the first moments, and none with the second has the greatest entropy.
    for moments in ((2.0, -1.0, 3), (0.0, 1.0, 4)):
        with pytest.raises(ValueError, match="infeasible"):
            on_the_line(*moments)


def test_on_an_interval_with_a_base():
    def mean(theta):
        moments = [integrate.quad(lambda x, k=k: x**k * np.exp(theta * x), 0, 2)[0] for k in (2, 1)]
        return moments[0] / moments[1]

    result = max_entropy(lambda x: x, 0.4, lambda x: x, support=Interval(0, 2))
    assert_allclose(result.theta, optimize.brentq(lambda theta: mean(theta) - 0.4, -20, 0), rtol=1e-10)
