import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import stats

import infogeo as ig
from infogeo import plot
from infogeo.fitting.selection import Selection
from tests.fitting.saved_fits import CASES, FOLDER
from tests.samples import NOTICE_DAYS, NOTICES

F = ig.families


@pytest.fixture
def ax():
    return Figure().subplots()


def saved(name):
    return ig.load(FOLDER / f"{name}.npz"), CASES[name].data


def line(ax, label):
    return next(line for line in ax.lines if line.get_label() == label).get_xydata().T


def test_ellipses_are_one_and_two_deviations_out(ax):
    fit, x = saved("tied-mixture")
    assert plot.mixture(fit, x, [1, 0], ax=ax) is ax
    assert [len(points.get_offsets()) for points in ax.collections] == [200, 200]
    for index, ring in enumerate(ax.lines):
        gaps = ring.get_xydata()[:, ::-1] - fit.params["mean"][index // 2]
        assert_allclose(np.sum(gaps @ np.linalg.inv(fit.params["covariance"][0]) * gaps, 1), (1 + index % 2) ** 2)


def test_one_column_shows_its_marginal_density(ax):
    fit, x = saved("tied-mixture")
    grid, density = line(plot.mixture(fit, x, 1, ax=ax), "fit")
    parts = stats.norm.pdf(grid[:, None], fit.params["mean"][:, 1], fit.params["covariance"][:, 1, 1] ** 0.5)
    assert_allclose(density, parts @ fit.params["weights"], rtol=1e-9)


def test_counts_show_probabilities_at_whole_numbers(ax):
    fit = ig.fit(F.Poisson(), NOTICES, weights=NOTICE_DAYS)
    counts, masses = line(plot.mixture(fit, NOTICES, weights=NOTICE_DAYS, ax=ax), "fit")
    assert_allclose(masses, stats.poisson.pmf(counts, fit.params["rate"]))
    assert_allclose([bar.get_height() for bar in ax.patches], NOTICE_DAYS / NOTICE_DAYS.sum())


def test_a_frames_columns_are_chosen_by_name(ax):
    fit, frame = saved("columns")
    plot.mixture(fit, frame, ["weight", "size"], ax=ax)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("weight", "size")
    shown = np.vstack([points.get_offsets() for points in ax.collections[:2]])
    assert_allclose(np.sort(shown, 0), np.sort(frame[["weight", "size"]].dropna(), 0))
    with pytest.raises(ValueError, match="one or two of"):
        plot.mixture(fit, frame, "age", ax=ax)


def test_profiles_are_the_tables_values(ax):
    fit, _ = saved("columns")
    plot.profiles(fit, ax=ax)
    assert [label.get_text() for label in ax.get_yticklabels()] == ["code[010]", "code[10]"]
    assert_allclose(ax.lines[1].get_xdata(), fit.table().query("column == 'code'")["component 1"])


def test_the_trace_falls_to_the_best(ax):
    fit, _ = saved("unlike-mixture")
    gaps = plot.trace(fit, ax=ax).lines[0].get_ydata()
    assert len(gaps) == fit.steps + 1 and gaps[0] == pytest.approx(fit.trace[-1] - fit.trace[0])


def test_the_lowest_criterion_is_ringed(ax):
    values = {("full", 2): 5.0, ("diag", 2): 3.0, ("diag", 1): 8.0, ("full", 1): np.nan}
    table = [{"covariance": kind, "components": count, "bic": bic} for (kind, count), bic in values.items()]
    plot.selection(Selection(None, table), ax=ax)
    assert line(ax, "diag").tolist() == [[1, 2], [8, 3]] and ax.lines[-1].get_xydata().tolist() == [[2, 3]]


def test_each_geodesic_is_straight_or_circular_where_it_should_be(ax):
    plot.geodesics(F.Normal(), {"mean": -1, "variance": 1}, {"mean": 1, "variance": 1}, ax=ax)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("mean", "variance")
    assert_allclose(line(ax, "e-geodesic")[1], 1)
    for name, curvature in {"m-geodesic": 1, "Fisher–Rao": 0.5}.items():
        mean, variance = line(ax, name)
        assert_allclose(variance + curvature * mean**2, 1 + curvature, rtol=1e-6)
    widths = np.ptp(ax.patches[0].get_xy(), axis=0)
    assert widths[1] / widths[0] == pytest.approx(2**0.5)


def test_a_priors_density_is_in_the_figures_coordinates(ax):
    prior = ig.Prior(F.Bernoulli(), {"probability": 0.3}, strength=10)
    probability, density = line(plot.prior(prior, (0, 1), label="prior", ax=ax), "prior")
    assert_allclose(density, stats.beta.pdf(probability, 3.5, 7.5), rtol=1e-6)


def test_a_two_dimensional_prior_stays_in_the_domain(ax):
    plot.prior(ig.Prior(F.Normal(), {"mean": 2, "variance": 1}, strength=5), ax=ax)
    assert ax.get_ylim()[0] > 0 and np.mean(ax.get_xlim()) == pytest.approx(2)


def test_sources_are_stacked(ax):
    fit, x = saved("separation")
    plot.sources(fit, pd.DataFrame(x), ax=ax)
    assert_allclose(
        np.transpose([one.get_ydata() for one in ax.lines]) - ax.get_yticks(), fit.posterior(x), atol=1e-12
    )
    assert ax.lines[0].get_ydata().min() > ax.lines[1].get_ydata().max()


def test_a_mixture_of_regressions_shows_each_line(ax):
    (fit, y), design = saved("regression-mixture"), CASES["regression-mixture"].covariates
    plot.mixture(fit, y, covariates=design, ax=ax)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("x", "size")
    for index, (intercept, slope) in enumerate(fit.params["coefficients"]):
        grid, means = line(ax, f"component {index}")
        assert_allclose(means, intercept + slope * grid)
        assert_allclose(ax.collections[index].get_offsets()[:, 1].mean(), intercept, atol=0.1)
    with pytest.raises(ValueError, match="needs its `covariates`"):
        plot.mixture(fit, y, ax=ax)
