"""Standard errors against closed forms, and against finite differences of SciPy's densities."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special, stats
from statsmodels.tools.numdiff import approx_fprime, approx_hess3

import infogeo as ig
from infogeo import families
from tests.samples import BLOBS, NOTICE_DAYS, NOTICES, quantiles

PAIR = np.concatenate([quantiles(120), 3 + 0.7 * quantiles(80)])
NORMALS, POISSONS = ig.Mixture(families.Normal(), 2), ig.Mixture(families.Poisson(), 2)


def from_curvature(log_likelihood, point):
    return np.sqrt(np.diag(np.linalg.inv(-approx_hess3(np.array(point), log_likelihood))))


def pair_log_prob(x, weight, means, variances):
    each = stats.norm.logpdf(np.asarray(x)[..., None], means, np.sqrt(variances))
    return special.logsumexp(each, -1, b=[weight, 1 - weight])


def flat(named):
    return [named["weights"][0], *named["mean"], *named["variance"]]


@pytest.mark.parametrize("information", ["observed", "expected"])
@pytest.mark.parametrize("scale, shift", [(1, 0), (1, 1e9), (1e-100, 0), (1e100, 0)])
def test_normal_in_any_units(information, scale, shift):
    errors = ig.fit(families.Normal(), PAIR * scale + shift).standard_errors(information)
    assert_allclose(errors["mean"], scale * PAIR.std() / np.sqrt(200), rtol=1e-7)
    assert_allclose(errors["variance"], scale**2 * PAIR.var() / 10, rtol=1e-7)


def test_covariance_and_probabilities():
    result = ig.fit(families.MultivariateNormal(2), BLOBS)
    covariance = np.cov(BLOBS.T, bias=True)
    truth = np.sqrt((np.outer(np.diag(covariance), np.diag(covariance)) + covariance**2) / 400)
    assert_allclose(result.standard_errors()["covariance"], truth, rtol=1e-9)
    shares = np.array([0.1, 0.3, 0.6])
    errors = ig.fit(families.Categorical(3), [0, 1, 2], weights=50 * shares).standard_errors()
    assert_allclose(errors["probability"], np.sqrt(shares * (1 - shares) / 50), rtol=1e-9)


def test_missing_cells():
    x = np.where(np.arange(200) % 4, PAIR, np.nan)
    result = ig.fit(families.Normal(), x)
    assert_allclose(result.standard_errors()["mean"], np.nanstd(x) / np.sqrt(150), rtol=1e-6)
    with pytest.raises(ValueError, match="missing cells"):
        result.standard_errors("expected")


def test_mixture():
    result = ig.fit(NORMALS, PAIR, prior=None)
    point = np.array(flat(result.params))
    truth = from_curvature(lambda p: pair_log_prob(PAIR, p[0], p[1:3], p[3:]).sum(), point)
    assert_allclose(flat(result.standard_errors()), truth, rtol=1e-5)
    assert_allclose(flat(ig.fit(NORMALS, PAIR).standard_errors()), truth, rtol=0.05)

    grid = np.linspace(-8, 10, 2001)
    scores = approx_fprime(point, lambda p: pair_log_prob(grid, p[0], p[1:3], p[3:]), centered=True)
    density = np.exp(pair_log_prob(grid, point[0], point[1:3], point[3:]))
    information = integrate.trapezoid(np.einsum("ni,nj,n->ijn", scores, scores, density), grid)
    expected = np.sqrt(np.diag(np.linalg.inv(200 * information)))
    assert_allclose(flat(result.standard_errors("expected")), expected, rtol=0.01)  # it is simulated


@pytest.mark.exhaustive
def test_shared_and_frozen_parameters():
    tied = ig.fit(
        ig.Mixture(families.Normal(), 2, shared="variance", frozen={"weights": [0.6, 0.4]}), PAIR, prior=None
    )
    truth = from_curvature(lambda p: pair_log_prob(PAIR, 0.6, p[:2], p[2]).sum(), flat(tied.params)[1:4])
    assert_allclose(flat(tied.standard_errors()), [0, *truth, truth[2]], rtol=1e-5)
    assert_allclose(tied.intervals()["weights"], [[0.6, 0.4]] * 2)

    held = ig.fit(ig.Mixture(families.Normal(), 2, frozen={"mean": [0.3, 2.5]}), PAIR, prior=None)
    truth = from_curvature(
        lambda p: pair_log_prob(PAIR, p[0], [0.3, 2.5], p[1:]).sum(), np.take(flat(held.params), [0, 3, 4])
    )
    assert_allclose(flat(held.standard_errors()), [truth[0], 0, 0, *truth[1:]], rtol=1e-5)


@pytest.mark.exhaustive
def test_weights_count_rows():
    weighted = ig.fit(POISSONS, NOTICES, weights=NOTICE_DAYS, prior=None)
    plain = ig.fit(POISSONS, np.repeat(NOTICES, NOTICE_DAYS), prior=None)

    def joint(p):
        return stats.poisson.pmf(NOTICES[:, None], p[1:]) * [p[0], 1 - p[0]]

    point = [weighted.params["weights"][0], *weighted.params["rate"]]
    truth = from_curvature(lambda p: NOTICE_DAYS @ np.log(joint(p).sum(1)), point)
    entropy = NOTICE_DAYS @ stats.entropy(joint(point), axis=1)
    for result in (weighted, plain):
        errors = result.standard_errors()
        assert_allclose([errors["weights"][0], *errors["rate"]], truth, rtol=1e-4)
        assert_allclose([result.bic, result.icl], [4000.890, 4000.890 + 2 * entropy], atol=2e-3)


def test_prior_adds_its_curvature():
    prior = ig.Prior(families.Poisson(), {"rate": 2.0}, strength=5.0)
    errors = ig.fit(families.Poisson(), [0, 0, 1], prior=prior).standard_errors()
    assert_allclose(errors["rate"], np.sqrt(11) / 8, rtol=1e-7)


@pytest.mark.filterwarnings("ignore:.*(empty|not converged|does not exist):infogeo.FitWarning")
@pytest.mark.parametrize(
    "model, x, options",
    [
        (families.Poisson(), [0, 0, 0], {}),
        (POISSONS, NOTICES, {"weights": NOTICE_DAYS, "max_steps": 2}),
        # Less spread than one Poisson, so the two coincide and their weights mean nothing.
        (POISSONS, [2, 3, 4], {"weights": [30, 40, 30], "prior": None}),
        (POISSONS, [2, 3, 4], {"weights": [30, 40, 30]}),
        # The extra zeros are best explained by a rate of exactly 0.
        (POISSONS, [0, 2, 3, 4], {"weights": [50, 30, 40, 30], "prior": None}),
        (POISSONS, [0, 2, 3, 4], {"weights": [50, 30, 40, 30]}),
        (ig.Mixture(families.Binomial(2), 2), [0, 1, 2], {"weights": [40, 30, 30], "prior": None}),
        (ig.Mixture(families.Binomial(2), 2), [0, 1, 2], {"weights": [40, 30, 30]}),
    ],
)
@pytest.mark.sampled(3)
def test_no_finite_errors_without_a_regular_maximum(model, x, options):
    result = ig.fit(model, x, **options)
    with pytest.warns(ig.FitWarning, match="standard errors are NaN"):
        errors = result.standard_errors()
    assert all(np.isnan(errors[name]).all() and errors[name].shape == result.params[name].shape for name in errors)
    assert "No standard errors" in result.summary()


def test_intervals_stay_in_range():
    lower, upper = ig.fit(families.Poisson(), [0, 0, 1]).intervals(0.9)["rate"]
    assert_allclose([lower, upper], np.exp(stats.norm.interval(0.9)) / 3, rtol=1e-7)
    result = ig.fit(NORMALS, PAIR)
    lower, upper = result.intervals(1 - 1e-15)["weights"]
    assert np.all((lower > 0) & (lower < result.params["weights"]) & (upper < 1))
    with pytest.raises(ValueError, match="level"):
        result.intervals(95)
    with pytest.raises(ValueError, match="information must be"):
        result.standard_errors("sandwich")


@pytest.mark.exhaustive
def test_under_jit_and_vmap():
    def one(x):
        result = ig.fit(NORMALS, x, init={"mean": [0, 3], "variance": 1.0}, prior=None)
        return result, result.intervals(), result.icl

    batch = np.stack([PAIR, 1.5 * PAIR])
    fits, intervals, icl = jax.jit(jax.vmap(one))(jnp.asarray(batch, jnp.float32))
    eager = ig.fit(NORMALS, batch[1], prior=None)
    for name, ends in eager.intervals().items():
        assert_allclose(np.array(intervals[name])[:, 1], ends, atol=2e-3)
    assert_allclose(icl[1], eager.icl, rtol=1e-4)
    assert_allclose(fits.icl, icl, rtol=1e-5)
    assert "Mixture(Normal, 2)" in repr(fits)


def test_unpickled_fit_takes_its_rows_again():
    result = ig.fit(NORMALS, PAIR)
    loaded = pickle.loads(pickle.dumps(result))
    with pytest.raises(ValueError, match="with_data"):
        loaded.standard_errors()
    with pytest.raises(ValueError, match="not the rows"):
        loaded.with_data(PAIR[1:])
    assert "with_data" in loaded.summary()
    assert_allclose(flat(loaded.with_data(PAIR).standard_errors()), flat(result.standard_errors()), rtol=1e-12)


def test_too_many_parameters_are_refused():
    result = ig.fit(families.MultivariateNormal(1100, "diag"), np.random.default_rng(0).normal(size=(5, 1100)))
    with pytest.raises(ValueError, match="at most 2048"):
        result.standard_errors()
    assert "2000 more" in result.summary()


def test_text():
    result = ig.fit(NORMALS, PAIR)
    line = next(line for line in result.summary(0.9).splitlines() if line.startswith("mean[1]"))
    shown = [result.params["mean"], result.standard_errors()["mean"], *result.intervals(0.9)["mean"]]
    assert_allclose([float(cell) for cell in line.split()[1:]], np.array(shown)[:, 1], rtol=1e-5)
    assert repr(result).startswith("Fit(Mixture(Normal, 2), CONVERGED") and len(repr(result)) < 120
    with pytest.raises(ValueError, match="for regressions"):
        result.predict([[1.0]])


def test_a_separation_refuses_standard_errors():
    rng = np.random.default_rng(0)
    x = rng.laplace(size=(1500, 2)) @ rng.normal(size=(2, 4)) + 0.3 * rng.normal(size=(1500, 4))
    result = ig.fit(ig.SourceSeparation(2, components=2), x)
    with pytest.raises(ValueError, match="not available"):
        result.standard_errors()


def test_rows_that_changed_after_the_fit_are_refused():
    x = np.random.default_rng(0).normal(size=4_000_000)
    fit = ig.fit(ig.families.Normal(), x)
    x *= 2
    with pytest.raises(ValueError, match="not the rows that were fitted"):
        fit.standard_errors()
