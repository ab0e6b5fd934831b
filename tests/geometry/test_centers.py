import jax
import numpy as np
import pytest
from scipy import integrate, optimize, stats
from scipy.special import lambertw

from infogeo import families

GAMMA, NORMAL, POISSON = families.Gamma(), families.Normal(), families.Poisson()
RNG = np.random.default_rng(0)
POINTS, WEIGHTS = np.exp(RNG.normal(0, 1, (12, 2))) * [1, -1] - [1, 0], RNG.dirichlet(np.ones(12))
RATES = np.exp(POINTS[:, :1].clip(max=3))


def assert_least(cost, center):
    nudged = [cost(center + 1e-5 * step) for step in np.vstack([np.eye(len(center)), -np.eye(len(center))])]
    assert min(nudged) > cost(center)


@pytest.mark.parametrize("delta", [0, 1])
def test_centroids_minimise_the_divergence(delta):
    center = GAMMA.centroid(POINTS, WEIGHTS, delta)
    assert_least(lambda q: WEIGHTS @ GAMMA.divergence(POINTS, q, delta), center)


@pytest.mark.exhaustive
def test_jensen_and_jeffreys_centroids():
    center = GAMMA.jensen_centroid(POINTS, WEIGHTS)
    assert_least(lambda q: WEIGHTS @ GAMMA.jensen(POINTS, q), center)
    arithmetic, geometric = WEIGHTS @ RATES, np.exp(WEIGHTS @ np.log(RATES))
    truth = arithmetic / lambertw(np.e * arithmetic / geometric).real
    np.testing.assert_allclose(np.exp(POISSON.jeffreys_centroid(np.log(RATES), WEIGHTS)), truth, rtol=1e-12)


def test_frechet_mean_and_its_derivative():
    def mean(weights):
        return jax.numpy.exp(POISSON.frechet_mean(np.log(RATES), weights)[0] / 2)

    with jax.enable_x64(True):
        root, slope = jax.device_get(jax.jit(jax.value_and_grad(mean))(WEIGHTS))
    np.testing.assert_allclose([root, *slope], [WEIGHTS @ np.sqrt(RATES[:, 0]), *(np.sqrt(RATES[:, 0]) - root)])


@pytest.mark.parametrize("delta", [0, 1])
@pytest.mark.sampled(2)
def test_the_enclosing_ball_matches_a_constrained_solver(delta):
    center, radius = GAMMA.enclosing_ball(POINTS, delta)

    def slack(z):
        return z[2] - GAMMA.divergence(POINTS, np.exp(z[:2]) * [1, -1] - [1, 0], delta)

    truth = optimize.minimize(lambda z: z[2], [0, 0, 20], constraints={"type": "ineq", "fun": slack}, tol=1e-12).x
    np.testing.assert_allclose([*np.log(center * [1, -1] + [1, 0]), radius], truth, atol=1e-6)
    center, radius = GAMMA.enclosing_ball(POINTS[[3] * 12], delta)
    np.testing.assert_allclose([*center, radius], [*POINTS[3], 0])


@pytest.mark.parametrize("delta", [0, 1])
def test_bisector(delta):
    normal, offset = GAMMA.bisector(POINTS[0], POINTS[1], delta)
    truth = GAMMA.divergence(POINTS, POINTS[0], delta) - GAMMA.divergence(POINTS, POINTS[1], delta)
    np.testing.assert_allclose((GAMMA.to_expectation(POINTS) if delta else POINTS) @ normal - offset, truth)


def test_mixed_coordinates():
    mixed = GAMMA.to_mixed(POINTS, 1)
    np.testing.assert_allclose(mixed, np.stack([GAMMA.to_expectation(POINTS)[:, 0], POINTS[:, 1]], 1))
    np.testing.assert_allclose(GAMMA.from_mixed(mixed, 1), POINTS, rtol=1e-10)
    metric = GAMMA.reparametrize(lambda m: GAMMA.from_mixed(m, 1), mixed[0]).metric(mixed[0])
    assert metric[0, 1] == pytest.approx(0, abs=1e-12)


def test_overlaps_match_quadrature():
    p, q = NORMAL.natural(mean=[0, 2], variance=[1, 9])

    def log_overlap(delta):
        def mixed(x):
            return np.exp(delta * stats.norm.logpdf(x) + (1 - delta) * stats.norm.logpdf(x, 2, 3))

        return np.log(integrate.quad(mixed, -40, 40)[0])

    assert NORMAL.bhattacharyya(p, q) == pytest.approx(-log_overlap(0.5))
    assert NORMAL.hellinger(p, q) == pytest.approx(np.sqrt(-np.expm1(log_overlap(0.5))))
    assert NORMAL.renyi(p, q, 2) == pytest.approx(log_overlap(2))
    assert NORMAL.renyi(q, p, 2) == np.inf
    assert NORMAL.jeffreys(p, q) == pytest.approx(NORMAL.renyi(p, q, 1) + NORMAL.kl(q, p))
    best = optimize.minimize_scalar(log_overlap, bounds=(0, 1), options={"xatol": 1e-9})
    np.testing.assert_allclose(NORMAL.chernoff([p, p], [q, p]), [[-best.fun, 0], [best.x, 0.5]], rtol=1e-6)


@pytest.mark.parametrize(
    "points, weights, cause",
    [
        (POINTS, -WEIGHTS, "not negative"),
        (POINTS, WEIGHTS[1:], r"shape \(\.\.\., 12\)"),
        (POINTS[0], None, "n ≥ 1"),
        (-POINTS, WEIGHTS, r"points\[0\].*outside"),
    ],
)
def test_bad_points_and_weights(points, weights, cause):
    with pytest.raises(ValueError, match=cause):
        GAMMA.centroid(points, weights)
