import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import infogeo as ig
from infogeo.families.supports import Integers, Interval
from infogeo.geometry.submanifolds import Curved
from infogeo.models.sets import Coarsened, SetValued
from tests import shared
from tests.models.traces import climbs

FOUR = np.arange(4)


def phenotypes(u):
    return {"probability": jnp.array([2 + u[0], 1 - u[0], 1 - u[0], u[0]]) / 4}


def genotypes(u):
    a, b, o = u[0], u[1], 1 - u.sum()
    return {"probability": jnp.array([a * a, 2 * a * o, b * b, 2 * b * o, 2 * a * b, o * o])}


@pytest.fixture(scope="module")
def linkage():
    return Curved(ig.families.Categorical(4), phenotypes, 0.5)


def test_linkage(linkage):
    counts, expected = shared.table("linkage")["count"].to_numpy(), shared.expected("linkage")["values"]
    for init in (None, {"coordinates": [1e-3]}):
        result = ig.fit(linkage, FOUR, weights=counts, init=init)
        assert result.status is ig.Status.CONVERGED and climbs(result)
        assert_allclose(result.params["coordinates"], [(15 + 53809**0.5) / 394], rtol=1e-7)
        assert_allclose(result.log_likelihood, expected["loglik_categorical"], atol=1e-6)
    assert_allclose(result.standard_errors("expected")["coordinates"], expected["standard_error"], rtol=1e-7)
    u = result.params["coordinates"][0]
    curvature = counts @ np.array([2 + u, 1 - u, 1 - u, u]) ** -2
    assert_allclose(result.standard_errors()["coordinates"], curvature**-0.5, rtol=1e-9)


@pytest.mark.exhaustive
def test_blood_groups_are_sums_of_genotypes():
    counts, expected = shared.table("abo")["count"].to_numpy(), shared.expected("abo_allele_frequencies")["values"]
    model = Coarsened(Curved(ig.families.Categorical(6), genotypes, [0.3, 0.3]), [[0, 1], [2, 3], [4], [5]])
    for init in (None, {"coordinates": [0.01, 0.9]}):
        result = ig.fit(model, FOUR, weights=counts, init=init)
        assert result.converged and climbs(result)
        assert_allclose(result.params["coordinates"], expected["frequencies"][:2], rtol=1e-6)
        assert_allclose(result.log_likelihood, expected["loglik_categorical"], atol=1e-6)
    assert_allclose(result.standard_errors("expected")["coordinates"], expected["standard_errors"][:2], rtol=1e-6)
    a, _, o = expected["frequencies"]
    assert_allclose(result.posterior([0])[0], np.array([a, 2 * o, 0, 0, 0]) / (a + 2 * o), atol=1e-6)
    # With only the B allele's carriers seen apart, the A allele's frequency is free.
    with pytest.warns(ig.FitWarning, match="do not identify"):
        ig.fit(Coarsened(model.manifold, [[0, 1, 5], [2, 3, 4], [0], [1]]), [0, 1], weights=[70, 30])


@pytest.mark.parametrize("counts, limit", [([10, 18, 20, 0], 0), ([125, 0, 0, 34], 1)])
def test_a_maximum_on_the_boundary_is_named(linkage, counts, limit):
    with pytest.warns(ig.FitWarning, match="boundary"):
        result = ig.fit(linkage, FOUR, weights=counts)
    assert_allclose(result.params["coordinates"], limit, atol=1e-9)


@pytest.mark.parametrize("on_curve, delta, alpha", [(True, 0.3, 0.5), (False, 0.0, 1.0)])
@pytest.mark.sampled(2)
def test_a_prior_gives_the_penalised_maximum(linkage, on_curve, delta, alpha):
    counts, reference = np.array([10, 18, 20, 0]), np.array([2.4, 0.6, 0.6, 0.4]) / 4

    def objective(u):
        p = np.array([2 + u, 1 - u, 1 - u, u]) / 4
        if delta == 0:
            return 8 * special.rel_entr(reference, p).sum() - counts @ np.log(p)
        divergence = (1 - p**delta @ reference ** (1 - delta)) / (delta * (1 - delta))
        return np.log1p((1 - alpha) * 8 * divergence) / (1 - alpha) - counts @ np.log(p)

    home = (linkage, [0.4]) if on_curve else (linkage.family, {"probability": reference})
    result = ig.fit(linkage, FOUR, weights=counts, prior=ig.Prior(*home, 8.0, delta, alpha))
    best = optimize.minimize_scalar(objective, bounds=(0, 1), options={"xatol": 1e-12})
    assert result.converged and climbs(result)
    assert_allclose([*result.params["coordinates"], result.trace[-1]], [best.x, -best.fun], rtol=1e-5)


@pytest.mark.exhaustive
def test_the_fit_has_a_gradient_in_the_counts(linkage):
    def exact(n):
        middle = n[0] - 2 * (n[1] + n[2]) - n[3]
        return (middle + jnp.sqrt(middle**2 + 8 * n.sum() * n[3])) / (2 * n.sum())

    with jax.enable_x64(True):
        counts = jnp.array([125.0, 18, 20, 34])
        slope = jax.jit(jax.grad(lambda n: ig.fit(linkage, FOUR, weights=n).params["coordinates"][0]))(counts)
        assert_allclose(slope, jax.grad(exact)(counts), rtol=1e-6)


@pytest.mark.exhaustive
def test_a_curved_fit_exists_where_the_whole_family_has_none():
    proportional = Curved(ig.families.Normal(), lambda u: jnp.array([1 / u[0], -0.5 / u[0] ** 2]), 1.0)
    for x in (3e-5, 2.0, 7e8):
        assert_allclose(ig.fit(proportional, [x]).params["coordinates"], x * (5**0.5 - 1) / 2, rtol=1e-7)


@pytest.mark.exhaustive
def test_a_curved_fit_keeps_its_digits_at_an_offset_or_says_so():
    curve = Curved(ig.families.Normal(), lambda u: {"mean": u[0], "variance": jnp.exp(u[1])}, [0.0, 0.0])
    for offset in (1e6, 1e9):
        x = offset + np.random.default_rng(0).normal(size=200)
        result = ig.fit(curve, x)
        assert result.status is ig.Status.CONVERGED
        assert_allclose(result.params["coordinates"], [x.mean(), np.log(x.var())], rtol=0, atol=1e-6)
        assert_allclose(result.log_prob(x), stats.norm(x.mean(), x.std()).logpdf(x), atol=1e-5)
    with pytest.warns(ig.FitWarning, match="Precision is lost"):
        ig.fit(curve, x + 1e15)


@pytest.mark.exhaustive
def test_interval_censoring_far_from_zero_matches_scipy():
    edges, counts = np.array([-np.inf, 1, 2, 4, np.inf]), np.array([12, 20, 41, 9])
    model = Coarsened(ig.families.Normal(), [Interval(*(1e9 + edges[i : i + 2])) for i in range(4)])
    result = ig.fit(model, FOUR, weights=counts)
    best = optimize.minimize(
        lambda p: -counts @ np.log(np.diff(stats.norm.cdf(edges, *p))), [2, 1], method="Nelder-Mead", tol=1e-11
    )
    assert result.converged and climbs(result)
    assert_allclose([result.params["mean"] - 1e9, result.params["variance"] ** 0.5], best.x, rtol=1e-6)
    assert_allclose(result.log_likelihood, -best.fun, rtol=1e-10)


@pytest.mark.exhaustive
def test_an_observation_spread_over_a_set_gives_its_mean_statistic(tmp_path):
    result = ig.fit(SetValued(ig.families.Normal(), [[1.0], {2, 6}, Interval(0, 3)]), [0, 1, 1, 2])
    mean, square = (1 + 2 * 4 + 1.5) / 4, (1 + 2 * 20 + 3) / 4
    assert climbs(result)
    assert_allclose([result.params["mean"], result.params["variance"]], [mean, square - mean**2], rtol=1e-8)
    result.save(tmp_path / "fit")
    assert_allclose(ig.load(tmp_path / "fit").posterior([1, 2]), [[4, 20], [1.5, 3]], rtol=1e-8)


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda model: Coarsened(model, [[0, 1], [4]]), "Set 1 holds 4"),
        (lambda model: Coarsened(model, [[0, 0]]), "distinct"),
        (lambda model: Coarsened(model, [[0], []]), "Set 1"),
        (lambda model: SetValued(ig.families.Poisson(), [Integers(3)]), "unbounded"),
        (lambda model: ig.fit(Coarsened(model, [[0, 1], [2, 3]]), [0, 2]), "row 1.*from 0 to 1"),
        (lambda model: ig.fit(model, FOUR, weights=FOUR + 1, init={"coordinates": [2.0]}), "outside"),
        (lambda model: ig.fit(model, FOUR, weights=FOUR + 1, prior="firth"), "ig.Prior"),
    ],
)
def test_bad_input_is_named(linkage, call, message):
    with pytest.raises(ValueError, match=message):
        call(linkage)
