import itertools

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import signal, special, stats
from sklearn.decomposition import FastICA

import infogeo as ig
from benchmarks.separation import amari, angles, fanned, matched_cosines, problem, squared_error
from infogeo.fitting.separated import separate
from infogeo.models.separation import SourceSeparation
from infogeo.sklearn import SourceSeparation as Estimator
from tests import shared


def fitted(model, x, **options):
    fit = ig.fit(model, x, **options)
    assert np.all(np.diff(fit.trace) >= -1e3 * np.finfo(x.dtype).eps * np.abs(fit.trace[1:]) - 1e-3)
    return fit


def brute_force(params, x):
    """The log-density, and the sources' means, variances and label probabilities, one joint label at a time."""
    mixing, weights = params["mixing"], params["weights"]
    noise, sources = params["noise_variance"] * np.eye(len(mixing)), np.arange(len(weights))
    labels = np.array(list(itertools.product(*map(np.flatnonzero, weights))))
    joint, means, variances = [], [], []
    for label in labels:
        mean, variance = params["source_means"][sources, label], np.diag(params["source_variances"][sources, label])
        centre, covariance = params["mean"] + mixing @ mean, mixing @ variance @ mixing.T + noise
        joint.append(
            np.log(weights[sources, label]).sum() + stats.multivariate_normal(centre, covariance).logpdf(x)
        )
        gain = variance @ mixing.T @ np.linalg.inv(covariance)
        means.append(mean + (x - centre) @ gain.T)
        variances.append(np.diag(variance - gain @ mixing @ variance))
    shares, means = special.softmax(joint, 0), np.array(means)
    mean = np.einsum("zt,ztj->tj", shares, means)
    variance = np.einsum("zt,ztj->tj", shares, np.array(variances)[:, None] + (means - mean) ** 2)
    probabilities = np.einsum("zt,zjk->tjk", shares, labels[..., None] == np.arange(weights.shape[1]))
    return special.logsumexp(joint, 0), mean, variance, probabilities


def assert_is_brute_force(fit, x):
    log_prob, means, variances, probabilities = brute_force(fit.params, x)
    found = separate(fit, x)
    assert_allclose(fit.log_likelihood, log_prob.sum(), rtol=1e-11)
    assert_allclose(fit.log_prob(x), log_prob, atol=1e-9)
    assert_allclose(found.means, means, atol=1e-9)
    assert_allclose(found.variances, variances, atol=1e-9)
    assert_allclose(found.denoised, means @ fit.params["mixing"].T + fit.params["mean"], atol=1e-8)
    assert_array_equal(found.labels, probabilities.argmax(-1))


@pytest.fixture(scope="module")
def noisy():
    x, sources, mixing = problem(1, 4, 6, 5000, 5)
    return x, sources, mixing, fitted(SourceSeparation(4), x)


@pytest.fixture(scope="module")
def pair():
    """Two Laplace sources, noise for three sensors, two Gaussian sources, and a mixing."""
    rng = np.random.default_rng(3)
    draws = rng.laplace(size=(5000, 2)) / np.sqrt(2), rng.standard_normal((5000, 3)), rng.standard_normal((5000, 2))
    return *draws, np.array([[1, 0.5], [0.3, 1], [0.7, -0.6]])


@pytest.mark.exhaustive
def test_the_exact_step_is_the_equivalent_gaussian_mixture(noisy):
    x, *_, fit = noisy
    assert fit.model.method == "exact"
    assert_is_brute_force(fit, x)
    assert_array_equal(fit.posterior(x), separate(fit, x).means)


def test_scale_sign_and_order_follow_the_convention(noisy):
    params = noisy[-1].params
    weights, means, mixing = params["weights"], params["source_means"], params["mixing"]
    assert_allclose(np.sum(weights * means, 1), 0, atol=1e-12)
    assert_allclose(np.sum(weights * (means**2 + params["source_variances"]), 1), 1)
    assert np.all(np.diff(np.linalg.norm(mixing, axis=0)) < 0) and np.all(np.diff(means) > 0)
    assert_array_equal(mixing.max(0), np.abs(mixing).max(0))


@pytest.mark.parametrize("scale, offset", [(1e-100, 0), (1e100, 0), (1, 1e6)])
def test_units_and_offset_do_not_matter(noisy, scale, offset):
    x, *_, fit = noisy
    other = fitted(SourceSeparation(4), scale * x + offset)
    assert_allclose(other.params["mixing"] / scale, fit.params["mixing"], atol=1e-5)
    assert_allclose((other.params["mean"] - offset) / scale, fit.params["mean"], atol=1e-5)
    assert_allclose(other.log_likelihood + x.size * np.log(scale), fit.log_likelihood, atol=1e-3)


def test_draws_have_the_fitted_moments(noisy):
    fit = noisy[-1]
    draws, mixing = fit.sample(jax.random.key(0), 100_000), fit.params["mixing"]
    assert_allclose(draws.mean(0), fit.params["mean"], atol=0.05)
    assert_allclose(np.cov(draws.T), mixing @ mixing.T + fit.params["noise_variance"] * np.eye(6), atol=0.3)
    assert_allclose(stats.kurtosis(draws), stats.kurtosis(noisy[0]), atol=1)


@pytest.mark.parametrize("decibels, share", [(5, 1 / 3), (30, 1)])
@pytest.mark.sampled(2)
def test_it_beats_fastica(decibels, share):
    errors = []
    for seed in range(7):
        x, sources, mixing = problem(seed, 4, 6, 5000, decibels)
        fit, peer = fitted(SourceSeparation(4), x), FastICA(4, random_state=0).fit(x)
        unexplained = (squared_error(s, sources) for s in (fit.posterior(x), peer.transform(x)))
        errors.append([amari(fit.params["mixing"], mixing), amari(peer.mixing_, mixing), *unexplained])
    ours, theirs, our_sources, their_sources = np.median(errors, 0)
    assert ours < share * theirs and our_sources < their_sources


@pytest.mark.exhaustive
def test_the_factorised_step_is_near_the_exact_one(noisy):
    x, _, mixing, exact = noisy
    fit = fitted(SourceSeparation(4, method="factorised"), x)
    assert amari(fit.params["mixing"], mixing) < 2 * amari(exact.params["mixing"], mixing)
    assert_allclose(fit.log_prob(x).sum(), fit.log_likelihood, rtol=1e-12)
    log_prob, means, variances, _ = brute_force(fit.params, x)
    assert 0 < np.mean(log_prob - fit.log_prob(x)) < 0.05
    found = separate(fit, x)
    assert np.mean((found.means - means) ** 2) < 0.2 * variances.mean()
    assert_allclose(found.variances.mean(0), variances.mean(0), rtol=0.25)


def test_the_factorised_density_integrates_to_one():
    x = problem(0, 2, 2, 2000, 10, ("bimodal", "sparse"))[0]
    fit = fitted(SourceSeparation(2, method="factorised"), x)
    axis = np.linspace(-10, 10, 801)
    root = np.linalg.cholesky(np.cov(x.T))
    grid = np.stack(np.meshgrid(axis, axis), -1).reshape(-1, 2) @ root.T
    assert_allclose(np.exp(fit.log_prob(grid)).sum() * np.linalg.det(root) * (axis[1] - axis[0]) ** 2, 1, atol=1e-4)


@pytest.mark.exhaustive
def test_many_sources_take_the_factorised_step():
    x, _, mixing = problem(0, 16, 32, 10_000, 10, ("laplace", "bimodal"))
    fit = fitted(SourceSeparation(16), x)
    assert fit.model.method == "factorised"
    assert amari(fit.params["mixing"], mixing) < amari(FastICA(16, random_state=0).fit(x).mixing_, mixing)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.sampled(3)
def test_three_sparse_sources_from_two_sensors(seed):
    x, mixing = fanned(seed)
    fit = fitted(SourceSeparation(3), x)
    assert angles(fit.params["mixing"], mixing).max() < 3
    assert_is_brute_force(fit, x)


@pytest.mark.parametrize("seed", [5, 9])
@pytest.mark.sampled(2)
def test_two_columns_five_degrees_apart_are_told_apart(seed):
    x, _, mixing = problem(seed, 3, 2, 5000, 30, ("sparse",))
    assert angles(fitted(SourceSeparation(3), x).params["mixing"], mixing).max() < 1.5


def test_one_noisy_channel(pair):
    sources, noise, _, mixing = pair
    x = sources @ mixing.T + noise * [1.5, 0.1, 0.1]
    fit = fitted(SourceSeparation(2, noise="diagonal"), x)
    assert matched_cosines(fit.posterior(x), sources).min() > 0.97
    assert_allclose(fit.params["noise_variance"][0] ** 0.5, 1.5, rtol=0.03)
    assert_is_brute_force(fit, x)
    units = np.array([1e-6, 1, 1e6])
    rescaled = fitted(SourceSeparation(2, noise="diagonal"), x * units)
    assert matched_cosines(rescaled.posterior(x * units), fit.posterior(x)).min() > 1 - 1e-8


@pytest.mark.exhaustive
def test_each_source_has_its_own_number_of_components(pair):
    sources, noise, gaussian, mixing = pair
    x = np.column_stack([gaussian[:, 0], np.sign(sources[:, 0]) + 0.2 * gaussian[:, 1]]) @ mixing.T + 0.2 * noise
    fit = fitted(SourceSeparation(2, components=[1, 2]), x)
    assert_allclose(fit.params["weights"], [[1, 0], [0.5, 0.5]], atol=0.03)
    assert np.mean(separate(fit, x).labels[:, 1] == (sources[:, 0] > 0)) > 0.99
    assert_is_brute_force(fit, x)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("third", ["copy", "constant", "mixed"])
@pytest.mark.sampled(3)
def test_noiseless_data_with_a_redundant_channel(pair, third, dtype):
    sources, mixing = pair[0], pair[3].copy()
    mixing[2] = {"copy": mixing[0], "constant": 0, "mixed": mixing[2]}[third]
    x = (sources @ mixing.T + [0, 0, 0.1 * (third == "constant")]).astype(dtype)
    fit = fitted(SourceSeparation(2), x)
    assert amari(fit.params["mixing"], mixing) < 0.02 and np.isfinite(fit.log_likelihood)
    assert fit.params["noise_variance"] < 1e-4 and matched_cosines(fit.posterior(x), sources).min() > 0.999
    with pytest.raises(ValueError, match=r"rank 2.*column 2"):
        ig.fit(SourceSeparation(3), x)


def test_maximum_likelihood_needs_noise(pair):
    sources, noise, _, mixing = pair
    x = sources @ mixing.T
    assert amari(fitted(SourceSeparation(2), x + 0.3 * noise, prior=None).params["mixing"], mixing) < 0.03
    with pytest.raises(ValueError, match="no noise"):
        ig.fit(SourceSeparation(2), x, prior=None)


def test_a_dead_or_copied_channel_among_noisy_ones_is_named(noisy):
    x = noisy[0].copy()
    x[:, 4] = 7.3
    with pytest.raises(ValueError, match="column 4 is constant"):
        ig.fit(SourceSeparation(4), x)
    x[:, 4] = x[:, 1]
    with pytest.raises(ValueError, match="dependent: column 1, column 4"):
        ig.fit(SourceSeparation(4), x)


def test_gaussian_sources_are_reported(pair):
    with pytest.warns(ig.FitWarning, match="Gaussian sources cannot be told apart"):
        fit = fitted(SourceSeparation(2, method="factorised"), pair[2] @ pair[3][:2].T)
    assert fit.status == ig.Status.UNIDENTIFIED and not fit.converged


def directly(x, sources, noise):
    return ig.fit(SourceSeparation(sources, noise=noise), x)


def through_the_estimator(x, sources, noise):
    return Estimator(sources, noise=noise).fit(x).result_


def through_chunks(x, sources, noise):
    return ig.fit(SourceSeparation(sources, noise=noise), lambda: iter(np.array_split(x, 3)))


@pytest.mark.exhaustive
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("fit", [directly, through_the_estimator, through_chunks])
def test_hard_data_through_every_interface(pair, fit, dtype):
    sources, noise, gaussian, mixing = pair
    x = (sources @ mixing.T + noise * [1.5, 0.1, 0.1]).astype(dtype)
    result = fit(x, 2, "diagonal")
    assert result.converged and matched_cosines(result.posterior(x), sources).min() > 0.97
    assert_allclose(result.params["noise_variance"][0] ** 0.5, 1.5, rtol=0.03)
    for third, level in ((mixing[0], 0), (0 * mixing[0], 7)):
        redundant = np.vstack([mixing[:2], third])
        x = (sources @ redundant.T + [0, 0, level]).astype(dtype)
        result = fit(x, 2, "isotropic")
        assert result.converged and amari(result.params["mixing"], redundant) < 0.02
        with pytest.raises(ValueError, match="rank 2"):
            fit(x, 3, "isotropic")
    with pytest.warns(UserWarning, match="Gaussian sources cannot be told apart"):
        assert not fit((gaussian @ mixing[:2].T).astype(dtype), 2, "isotropic").converged


def test_what_cannot_be_fitted_is_refused(pair):
    with pytest.raises(ValueError, match=str(3**16)):
        SourceSeparation(16, method="exact")
    with pytest.raises(ValueError, match="More sources than sensors"):
        ig.fit(SourceSeparation(12), pair[1])
    with pytest.raises(ValueError, match="2 numbers"):
        SourceSeparation(3, components=[2, 2])
    with pytest.raises(ValueError, match="noise must be"):
        SourceSeparation(3, noise="pink")
    with pytest.raises(ValueError, match="cannot identify a full"):
        ig.fit(SourceSeparation(2, noise="full"), pair[1])
    with pytest.raises(ValueError, match="at most 1 source"):
        ig.fit(SourceSeparation(2, noise="diagonal"), pair[0])


@pytest.mark.exhaustive
def test_a_traced_fit_has_the_gradient_of_its_result(pair):
    sources, noise, _, mixing = (part[:500] for part in pair)

    def level(size):
        x = sources @ mixing.T + size * noise
        return ig.fit(SourceSeparation(2, components=2), x, prior=None, tol=1e-9).params["noise_variance"]

    with jax.enable_x64(True):
        slope = float(jax.jit(jax.grad(level))(0.3))
    assert_allclose(slope, (level(0.3001) - level(0.2999)) / 2e-4, rtol=1e-4)


@pytest.mark.exhaustive
def test_the_foetal_heartbeat_is_found():
    case = shared.expected("foetal_ecg_separation")
    values, tolerance, x = case["values"], case["tolerance"], shared.table("foetal_ecg")[case["columns"]].to_numpy()
    sources = stats.zscore(fitted(SourceSeparation(8), x).posterior(x))
    correlations = np.abs(stats.zscore(stats.zscore(x) @ values["reference_row"]) @ sources) / len(x)
    foetal = sources[:, correlations.argmax()]
    assert correlations.max() >= tolerance["min_correlation"]
    assert stats.kurtosis(foetal) >= tolerance["min_excess_kurtosis"]
    assert max(range(60, 161), key=lambda lag: foetal[lag:] @ foetal[:-lag]) == values["period"]
    assert len(signal.find_peaks(np.abs(foetal), height=3, distance=50)[0]) == values["beats"]
