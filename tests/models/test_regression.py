"""Regressions against statsmodels, SciPy's optimisers and published fits."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import infogeo as ig
from infogeo import families
from tests import shared

LOGISTIC, POISSON, NORMAL = map(ig.Regression, (families.Bernoulli(), families.Poisson(), families.Normal()))
STEPS = np.arange(1.0, 9)
SEPARATED = STEPS > 4
CELLS = np.repeat([0, 1], 10), np.repeat([1, 0, 1], [3, 7, 10])

pytestmark = pytest.mark.filterwarnings("ignore::statsmodels.tools.sm_exceptions.DomainWarning")


def design(*columns):
    return np.column_stack([np.ones(len(columns[0])), *columns])


def fit(model, y, x, **options):
    result = ig.fit(model, y, covariates=x, **options)
    assert np.all(np.diff(result.trace) >= -1e-9 * (1 + np.abs(result.trace[1:])))
    return result


def simulated(rows=300, columns=2, seed=0):
    rng = np.random.default_rng(seed)
    x = design(*rng.normal(size=(columns, rows)))
    return rng, x, x @ np.linspace(0.5, -0.5, columns + 1)


def binary(**options):
    rng, x, predictor = simulated(**options)
    return x, (rng.random(len(x)) < special.expit(predictor)).astype(float)


def maximum(objective, start):
    return optimize.minimize(lambda point: -objective(point), start, jac="3-point", options={"gtol": 1e-9}).x


def test_warpbreaks():
    table, case = shared.table("warpbreaks"), shared.expected("warpbreaks_poisson_regression")["values"]
    result = fit(
        POISSON, table.breaks.values, design(table.wool == "B", table.tension == "M", table.tension == "H")
    )
    assert_allclose(result.params["coefficients"], case["coefficients"], atol=1e-7)
    assert_allclose(result.log_likelihood, case["loglik"], atol=1e-6)
    for information in ("observed", "expected"):
        assert_allclose(result.standard_errors(information)["coefficients"], case["standard_errors"], rtol=1e-7)


@pytest.mark.exhaustive
def test_endometrial():
    table, case = shared.table("endometrial"), shared.expected("endometrial_firth")["values"]
    x, y = design(table.NV, table.PI, table.EH), table.HG.values
    result = fit(LOGISTIC, y, x, prior="firth")
    assert_allclose(result.params["coefficients"], case["coefficients"], rtol=1e-5)
    assert_allclose(
        [result.log_likelihood, result.trace[-1]], [case["loglik"], case["penalised_loglik"]], atol=1e-5
    )
    mean = result.predict(x)
    errors = np.sqrt(np.diag(np.linalg.inv(x.T * mean * (1 - mean) @ x)))
    assert_allclose(result.standard_errors()["coefficients"], errors, rtol=1e-9)
    with pytest.warns(ig.FitWarning, match="separation"):
        assert fit(LOGISTIC, y, x).status == ig.Status.BOUNDARY


@pytest.mark.parametrize("model, peer", [(LOGISTIC, sm.families.Binomial()), (POISSON, sm.families.Poisson())])
@pytest.mark.sampled(2)
def test_weights_and_offsets_match_statsmodels(model, peer):
    rng, x, predictor = simulated()
    offset, weights = rng.normal(size=len(x)), rng.integers(0, 4, len(x))
    mean = peer.link.inverse(predictor + offset)
    y = rng.poisson(mean) if model is POISSON else (rng.random(len(x)) < mean).astype(int)
    result = fit(model, y, x, offset=offset, weights=weights)
    truth = sm.GLM(y, x, peer, offset=offset, freq_weights=weights).fit(tol=1e-13)
    assert_allclose(result.params["coefficients"], truth.params, atol=1e-6)
    assert_allclose(result.standard_errors()["coefficients"], truth.bse, rtol=1e-6)
    assert_allclose(np.transpose(result.intervals()["coefficients"]), truth.conf_int(), atol=1e-6)
    assert_allclose(result.log_likelihood, truth.llf, rtol=1e-12)
    assert_allclose(result.log_prob(y, covariates=x, offset=offset) @ weights, truth.llf, rtol=1e-12)
    assert_allclose(result.predict(x, offset=offset), truth.mu, rtol=1e-5)
    with pytest.raises(ValueError, match="had an offset"):
        result.predict(x)


@pytest.mark.parametrize(
    "family, peer, name, law",
    [
        (families.Normal(), sm.families.Gaussian(), "variance", lambda mean, v: stats.norm(mean, np.sqrt(v))),
        (families.Gamma(), sm.families.Gamma(), "shape", lambda mean, a: stats.gamma(a, scale=mean / a)),
        (
            families.InverseGaussian(),
            sm.families.InverseGaussian(),
            "shape",
            lambda mean, a: stats.invgauss(mean / a, scale=a),
        ),
    ],
)
@pytest.mark.sampled(3)
def test_dispersion_is_by_maximum_likelihood(family, peer, name, law):
    rng, x, predictor = simulated()
    y = law(peer.link.inverse(2 + predictor), 6.0).rvs(random_state=rng)
    result, truth = fit(ig.Regression(family), y, x), sm.GLM(y, x, peer).fit(tol=1e-13, scale=1.0)
    dispersion = np.exp(maximum(lambda log: law(truth.mu, np.exp(log)).logpdf(y).sum(), [1.0])[0])
    assert_allclose(result.params["coefficients"], truth.params, atol=1e-6)
    assert_allclose(result.params[name], dispersion, rtol=1e-6)
    assert_allclose(result.log_prob(y, covariates=x), law(truth.mu, dispersion).logpdf(y), atol=1e-5)
    assert_allclose(result.predict(x), truth.mu, rtol=1e-5)
    errors = result.standard_errors()
    assert_allclose(
        errors["coefficients"], truth.bse * dispersion ** (0.5 if name == "variance" else -0.5), rtol=1e-5
    )
    assert_allclose(errors[name], result.standard_errors("expected")[name], rtol=1e-5)
    for scale in (1e-9, 1e9):
        assert_allclose(fit(ig.Regression(family), y * scale, x).predict(x), truth.mu * scale, rtol=1e-5)


@pytest.mark.exhaustive
def test_categorical_matches_statsmodels():
    rng, x, _ = simulated()
    y = np.argmax(x @ rng.normal(size=(3, 3)) + rng.gumbel(size=(len(x), 3)), 1)
    result = fit(ig.Regression(families.Categorical(3)), y, x)
    truth = sm.MNLogit((y + 1) % 3, x).fit(disp=False)  # its base class is the first, and ours the last
    assert_allclose(result.params["coefficients"], truth.params, atol=1e-6)
    assert_allclose(result.standard_errors()["coefficients"], truth.bse, rtol=1e-6)
    assert_allclose(result.predict(x), np.roll(truth.predict(x), -1, 1), atol=1e-6)
    with pytest.warns(ig.FitWarning, match="separation"):
        fit(ig.Regression(families.Categorical(3)), np.where(x[:, 1] > 1, 2, y % 2), x)


@pytest.mark.exhaustive
def test_own_psi_with_a_bounded_domain():
    def psi(theta):
        return jax.scipy.special.gammaln(theta[0] + 1) - (theta[0] + 1) * jnp.log(-theta[1])

    rng = np.random.default_rng(1)
    group = rng.integers(2, size=300)
    y = rng.gamma(np.where(group, 0.3, 8.0)) / np.where(group, 5.0, 0.5)
    family = ig.ExponentialFamily(psi, [1.0, -1.0], statistic=lambda x: jnp.stack([jnp.log(x), x]))
    result = fit(ig.Regression(family), y, design(group))
    own = [stats.gamma.fit(y[group == level], floc=0) for level in (0, 1)]
    assert_allclose(np.cumsum(result.params["coefficients"], 0), [[a - 1, -1 / s] for a, _, s in own], rtol=1e-5)


@pytest.mark.parametrize("scale, shift", [(1, 0), (1e6, 0), (1, 1e6), (1e-150, 0), (1e150, 0), (1, 1e11)])
@pytest.mark.sampled(3)
def test_units_of_the_covariates_do_not_matter(scale, shift):
    x = design(STEPS * scale + shift)
    with pytest.warns(ig.FitWarning, match="separation"):
        plain = fit(LOGISTIC, SEPARATED, x)
    assert plain.status == ig.Status.BOUNDARY and not plain.converged
    result, base = (fit(LOGISTIC, SEPARATED, own, prior="firth") for own in (x, design(STEPS)))
    assert_allclose(base.params["coefficients"], [-4.647350, 1.032744], atol=2e-6)
    assert_allclose(result.params["coefficients"][1] * scale, 1.032744, atol=2e-6)
    assert_allclose(
        result.log_prob(SEPARATED, covariates=x), base.log_prob(SEPARATED, covariates=design(STEPS)), 1e-5
    )
    assert_allclose(
        result.standard_errors()["coefficients"][1] * scale, base.standard_errors()["coefficients"][1], 1e-5
    )


@pytest.mark.exhaustive
def test_partial_separation():
    x, y = design(CELLS[0]), CELLS[1]
    with pytest.warns(ig.FitWarning, match="separation"):
        plain = fit(LOGISTIC, y, x)
    with pytest.warns(ig.FitWarning, match="BOUNDARY"):
        assert np.isnan(plain.standard_errors()["coefficients"]).all()
    for options in ({"tol": 1e-2}, {"init": plain}, *({"init": {"coefficients": [1, far]}} for far in (45, 900))):
        with pytest.warns(ig.FitWarning, match="separation"):
            fit(LOGISTIC, y, x, **options)
    with pytest.warns(ig.FitWarning, match="separation"):
        ig.fit(LOGISTIC, y.astype(np.float32), covariates=x.astype(np.float32))
    assert_allclose(fit(LOGISTIC, y, x, prior="firth").params["coefficients"], [-0.7621401, 3.8066625], atol=1e-6)
    for counts in (3 * (1 - y), 0 * y):
        with pytest.warns(ig.FitWarning, match="boundary"):
            fit(POISSON, counts, x)


def test_extreme_but_finite_maxima_are_not_separation():
    x = design([0, 0, 1, 1])
    result = fit(LOGISTIC, [0, 1, 0, 1], x, weights=[1e9, 1, 5, 5])
    assert_allclose(result.params["coefficients"], [-np.log(1e9), np.log(1e9)], rtol=1e-4)
    assert_allclose(fit(POISSON, [1, 2, 1e9, 2e9], x).params["coefficients"], np.log([1.5, 1e9]), rtol=1e-5)


@pytest.mark.parametrize("prior", ["auto", "firth"])
def test_dependent_covariates_are_named(prior):
    for x, named in [
        (design(STEPS, STEPS), "column 1, column 2"),
        (design(STEPS + 1e6, STEPS), "column 0, column 1, column 2"),
        (design(STEPS % 2, 1 - STEPS % 2), "column 0, column 1, column 2"),
        (design(STEPS, 0 * STEPS), "column 2 is 0"),
    ]:
        with pytest.raises(ValueError, match=f"linearly dependent.*{named}"):
            fit(LOGISTIC, SEPARATED, x, prior=prior)


def test_polynomial_in_years_keeps_its_digits():
    years = np.arange(1950.0, 2020)
    y = np.sin(years / 20) + np.random.default_rng(0).normal(size=70) / 10
    result = fit(NORMAL, y, np.vander(years, 4))
    assert_allclose(
        result.predict(np.vander(years, 4)), np.polynomial.Polynomial.fit(years, y, 3)(years), atol=1e-7
    )


def test_exact_fit_has_no_maximum():
    for y in (3 * STEPS + 0.1, 0 * STEPS, 0 * STEPS + 7):
        with pytest.warns(ig.FitWarning, match="fit the responses exactly"):
            assert ig.fit(NORMAL, y, covariates=design(STEPS)).status == ig.Status.UNBOUNDED


def test_distant_start():
    x, y = binary()
    result = fit(LOGISTIC, y, x, init={"coefficients": [300.0, -200.0, 100.0]})
    assert_allclose(result.params["coefficients"], fit(LOGISTIC, y, x).params["coefficients"], atol=1e-6)


@pytest.mark.parametrize("alpha", [1.0, 0.5, 1.5])
@pytest.mark.sampled(3)
def test_prior_on_the_coefficients(alpha):
    reference = np.array([0.0, 2.0, 1.0])
    prior = ig.Prior(ig.DuallyFlat(_half_square, np.zeros(3)), reference, strength=3.0, alpha=alpha)
    x = design(STEPS - 4, STEPS - 4)  # neither separation nor dependence stands in its way

    def objective(beta):
        pull = 1.5 * np.sum((beta - reference) ** 2)
        pull = pull if alpha == 1 else np.log1p(max((1 - alpha) * pull, -1 + 1e-12)) / (1 - alpha)
        return SEPARATED @ x @ beta - np.logaddexp(0, x @ beta).sum() - pull

    result = ig.fit(LOGISTIC, SEPARATED, covariates=x, prior=prior)
    assert_allclose(result.params["coefficients"], maximum(objective, reference), atol=1e-5)
    assert np.all(result.trace[1:] >= result.trace[:-1] - 1e-12)
    curvature = -sm.tools.numdiff.approx_hess3(result.params["coefficients"], objective)
    assert_allclose(result.standard_errors()["coefficients"], np.sqrt(np.diag(np.linalg.inv(curvature))), rtol=1e-4)


def _half_square(beta):
    return beta @ beta / 2


@pytest.mark.exhaustive
def test_firth_for_other_families():
    rng, x, predictor = simulated(rows=12)
    y = predictor + rng.normal(size=12)
    beta, squares = np.linalg.lstsq(x, y)[:2]
    result = fit(NORMAL, y, x, prior="firth")
    assert_allclose(result.params["coefficients"], beta, atol=1e-6)
    assert_allclose(result.params["variance"], squares[0] / (12 - 3 - 2), rtol=1e-6)
    # A saturated model gains a half in each cell.
    classes = fit(ig.Regression(families.Categorical(3)), CELLS[1], design(CELLS[0]), prior="firth")
    assert_allclose(
        classes.predict(design([0, 1])), np.array([[7.5, 3.5, 0.5], [0.5, 10.5, 0.5]]) / 11.5, atol=1e-6
    )


@pytest.mark.exhaustive
def test_large_fits_take_few_passes_and_see_rare_columns():
    x, y = binary(rows=60_000, columns=11)
    result, truth = fit(LOGISTIC, y, x), sm.Logit(y, x).fit(disp=False)
    assert result.steps <= 5
    assert_allclose(result.params["coefficients"], truth.params, atol=1e-6)
    assert_allclose(result.standard_errors()["coefficients"], truth.bse, rtol=1e-6)
    chunks = [{"data": y[part], "covariates": x[part]} for part in np.array_split(np.arange(len(y)), 3)]
    assert_allclose(ig.fit(LOGISTIC, chunks).standard_errors()["coefficients"], truth.bse, rtol=1e-6)
    for count in (4, 200):
        x[:, -1], y[:count] = np.arange(len(y)) < count, np.arange(count) % 2
        assert_allclose(
            fit(LOGISTIC, y, x).params["coefficients"], sm.Logit(y, x).fit(disp=False).params, atol=1e-4
        )
        y[:count] = 1
        with pytest.warns(ig.FitWarning, match="separation"):
            fit(LOGISTIC, y, x)


@pytest.mark.exhaustive
def test_transforms():
    x, y = binary()
    truth = sm.Logit(y, x).fit(disp=False)

    def one(y, weights):
        result = ig.fit(LOGISTIC, y, covariates=x, weights=weights)
        return result.params["coefficients"], result.standard_errors()["coefficients"], result.status

    with jax.enable_x64(True):
        ones = jnp.ones(len(y))
        found = jax.jit(jax.vmap(one, (0, None)))(jnp.stack([y, x[:, 1] > 0]), ones)
        beta, errors, status = jax.device_get(found)
        influence = np.asarray(jax.jit(jax.grad(lambda weights: one(y, weights)[0][1]))(ones))
    assert_allclose([beta[0], errors[0]], [truth.params, truth.bse], atol=1e-6)
    assert status.tolist() == [ig.Status.CONVERGED, ig.Status.BOUNDARY] and np.isnan(errors[1]).all()
    assert_allclose(influence, (y - truth.predict()) * (x @ truth.cov_params()[1]), atol=1e-7)


def test_data_frames():
    x, y = binary()
    frame = pd.DataFrame(x, columns=["one", "a", "b"])
    with pytest.raises(ValueError, match="linearly dependent.*twice"):
        fit(LOGISTIC, y, frame.assign(twice=2 * frame.a))
    result = fit(LOGISTIC, pd.Series(y), frame)
    assert_allclose(result.predict(frame[["b", "one", "a"]]), sm.Logit(y, x).fit(disp=False).predict(), atol=1e-6)


def test_bad_input_is_named():
    x, y = binary()
    result, prior = fit(LOGISTIC, y, x), ig.Prior(families.Normal(), [0.0, -0.5])
    for call, cause in [
        (lambda: ig.fit(LOGISTIC, y), "needs covariates"),
        (lambda: fit(LOGISTIC, 2 * y, x), "0 and 1"),
        (lambda: fit(LOGISTIC, np.where(y, y, np.nan), x), "missing"),
        (lambda: fit(LOGISTIC, y, x, offset=x), "offset must have"),
        (lambda: fit(LOGISTIC, y, x, prior=prior), "dimension 2"),
        (lambda: fit(LOGISTIC, y, x, prior="ridge"), "prior must be"),
        (lambda: fit(LOGISTIC, y[:2], np.ones((2, 5000))), "at most 4096"),
        (lambda: fit(LOGISTIC, y[:2], x[:2]), "2 distinct rows"),
        (lambda: result.predict(x[:, :2]), "3 covariates"),
        (lambda: result.predict([[1, 2, np.nan]]), "Row 0"),
        (lambda: ig.Mixture(LOGISTIC, 2, shared=("variance",)), "share nothing"),
    ]:
        with pytest.raises(ValueError, match=cause):
            call()
    with pytest.raises(TypeError, match="takes a family"):
        ig.Regression("logistic")


@pytest.mark.parametrize("case", ["k2", "k2_tied", "k2_narrow"])
@pytest.mark.sampled(3)
def test_tone_data(case):
    table, truth = shared.table("tonedata"), shared.expected(f"tonedata_regression_{case}")["values"]
    x, y = design(table.stretchratio), table.tuned.values
    model = ig.Mixture(NORMAL, 2, shared=("variance",) * (case == "k2_tied"))
    narrow = {"coefficients": [[1.5, 0.2], [0, 1]], "variance": [0.04, 1e-4]}
    result = fit(model, y, x, prior=None, init=narrow if case == "k2_narrow" else None)
    order = np.argsort(result.params["coefficients"][:, 1])
    assert result.free_parameters == 7 - (case == "k2_tied")
    assert_allclose(result.log_likelihood, truth["loglik"], atol=1e-6)
    assert_allclose(result.params["coefficients"][order], truth["coefficients"], atol=1e-6)
    assert_allclose(np.sqrt(result.params["variance"][order]), truth["sigmas"], rtol=1e-5)
    assert_allclose(result.params["weights"][order], truth["weights"], atol=1e-6)
    assert_allclose(result.predict(x), x @ result.params["coefficients"].T @ result.params["weights"])


@pytest.mark.parametrize(
    "lines",
    [[[0, 2], [0, -2], [0, 0]], [[-3, 1], [0, 1], [3, 1]], [[0, 0], [1, 3], [100, 0]], [[0, 0], [2, 0], [0, 30]]]
    + [[[0, 0], [2, 0], [0, 1e3]], [[0, 2], [0, -2], [1e4, 1e4]]],
    ids=str,
)
@pytest.mark.sampled(3)
def test_starts_find_crossing_parallel_and_distant_lines(lines):
    for seed in range(5):
        rng, x, _ = simulated(rows=500, columns=1, seed=seed)
        y = np.sum(x * np.array(lines)[rng.integers(3, size=500)], 1) + 0.3 * rng.normal(size=500)
        result = fit(ig.Mixture(NORMAL, 3), y, x * [1, 1e3] + [0, 1e6])
        truth = special.logsumexp(stats.norm.logpdf(y[:, None], x @ np.transpose(lines), 0.3), 1, b=1 / 3).sum()
        assert result.log_likelihood > truth


def test_a_mixture_on_rows_that_one_line_fits_exactly_says_so():
    x = simulated(rows=500, columns=1)[1]
    with pytest.raises(ig.DegenerateError, match="fit the responses exactly"):
        ig.fit(ig.Mixture(NORMAL, 3), x @ [1, 2], covariates=x)


@pytest.mark.exhaustive
def test_mixture_of_poisson_regressions():
    rng, x, _ = simulated(rows=600, columns=1)
    lines = np.array([[0.5, 1.0], [2.5, -0.5]])
    y = rng.poisson(np.exp(np.sum(x * lines[rng.integers(2, size=600)], 1)))

    def log_likelihood(point):
        each = stats.poisson.logpmf(y[:, None], np.exp(x @ point[:4].reshape(2, 2).T))
        return special.logsumexp(each + special.log_expit([point[4], -point[4]]), 1).sum()

    result, best = fit(ig.Mixture(POISSON, 2), y, x, prior=None), maximum(log_likelihood, [*lines.ravel(), 0])
    assert_allclose(result.params["coefficients"].ravel(), best[:4], atol=1e-5)
    errors = np.sqrt(np.diag(np.linalg.inv(-sm.tools.numdiff.approx_hess3(best, log_likelihood))))
    assert_allclose(result.standard_errors()["coefficients"].ravel(), errors[:4], rtol=1e-4)
    with pytest.raises(ValueError, match="single regression"):
        fit(ig.Mixture(POISSON, 2), y, x, prior="firth")


def test_default_prior_stops_a_line_from_collapsing():
    rng, x, predictor = simulated(rows=60, columns=1)
    y = np.where(np.arange(60) < 25, 4.0, np.round(predictor + rng.normal(size=60), 2))
    with pytest.warns(ig.FitWarning, match="tied values"):
        result = fit(ig.Mixture(NORMAL, 2), y, x)
    assert result.status == ig.Status.AT_RESOLUTION and result.params["variance"].min() > 1e-8
    with pytest.raises(ig.CollapseError):
        ig.fit(ig.Mixture(NORMAL, 2), y, covariates=x, prior=None, init=result)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.sampled(3)
def test_starts_survive_rare_huge_counts_and_a_bounded_domain(seed):
    rng, x, predictor = simulated(columns=1, seed=seed)
    counts = rng.poisson(np.exp(np.where(rng.random(300) < 0.05, 8 + predictor, -predictor)))
    result = fit(ig.Mixture(POISSON, 2), counts, x)
    assert_allclose(result.params["coefficients"], [[-0.5, 0.5], [8.5, -0.5]], atol=0.25)
    inverse_mean = np.where(rng.random(300) < 0.5, 2 + predictor, 0.3 + predictor / 10)
    result = fit(ig.Mixture(ig.Regression(families.Gamma()), 2), rng.gamma(20, 1 / (20 * inverse_mean)), x)
    assert_allclose(result.params["coefficients"], [[0.35, -0.05], [2.5, -0.5]], rtol=0.35)


def test_saved_fit(tmp_path):
    x, y = binary()
    result = fit(LOGISTIC, y, x, prior="firth")
    result.save(tmp_path / "fit")
    loaded = ig.load(tmp_path / "fit")
    assert_allclose(loaded.predict(x), result.predict(x), rtol=1e-14)
    errors = loaded.with_data(y, covariates=x).standard_errors()
    assert_allclose(errors["coefficients"], result.standard_errors()["coefficients"], rtol=1e-12)
