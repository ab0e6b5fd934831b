import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import infogeo as ig
from infogeo.fitting.contingency import fit_table
from infogeo.models.log_linear import LogLinear
from tests import shared
from tests.models.traces import climbs

PAIRS = [(0, 1), (0, 2), (1, 2)]
SHAPE = (2, 2, 6)


def design(shape, margins):
    cells = np.indices(shape).reshape(len(shape), -1)
    codes = [np.ravel_multi_index(cells[list(m)], [shape[axis] for axis in m]) for m in margins]
    return np.hstack([np.eye(code.max() + 1)[code] for code in codes])


def assert_is_the_maximum(expected, counts, margins, allowed=None):
    """It has the data's margins, and its log lies in the span of the dense design."""
    allowed = np.ones(counts.shape, bool) if allowed is None else allowed
    matrix, logs = design(counts.shape, margins)[allowed.ravel()], np.log(expected[allowed])
    assert_allclose(expected[allowed] @ matrix, counts[allowed] @ matrix, rtol=2e-6)
    assert_allclose(matrix @ np.linalg.lstsq(matrix, logs)[0], logs, atol=1e-10)


def test_berkeley_admissions():
    rows, values = shared.table("ucb_admissions"), shared.expected("ucb_admissions_no_three_way")["values"]
    cells = tuple(rows[name].factorize()[0] for name in ("admit", "gender", "dept"))
    counts = np.zeros(SHAPE)
    counts[cells] = rows["count"]
    table = fit_table(counts, PAIRS)
    assert table.fit.status is ig.Status.CONVERGED and climbs(table.fit)
    assert table.degrees_of_freedom == values["df"]
    assert_allclose(table.expected[cells], values["fitted"], rtol=1e-6)
    assert_allclose([table.g_squared, table.pearson], [values["G2"], values["X2"]], rtol=1e-6)
    assert_allclose(table.p_value, stats.chi2.sf(values["G2"], 5), rtol=1e-6)
    assert_allclose(table.fit.log_likelihood, values["loglik_categorical"], atol=1e-5)
    assert fit_table(counts, PAIRS, init=table.fit).fit.steps <= 2


@pytest.mark.parametrize("seed", range(20))
def test_degrees_of_freedom_equal_the_dense_designs(seed):
    rng = np.random.default_rng(seed)
    shape, margins = (3, 2, 4, 3), [[(0, 1), (1, 2, 3)], [(0, 2), (2, 3), (0, 3)], [(0,), (2,), (3,)]][seed % 3]
    zeros = rng.random(shape) < seed / 24
    rank = np.linalg.matrix_rank(design(shape, margins)[~zeros.ravel()])
    assert LogLinear(shape, margins, zeros).degrees_of_freedom == (~zeros).sum() - rank


def test_structural_zeros_that_empty_a_margin():
    counts, zeros = np.random.default_rng(0).poisson(30, SHAPE), np.zeros(SHAPE, bool)
    zeros[:, 0, 0] = zeros[1, 1, 3] = True
    table = fit_table(counts * ~zeros, PAIRS, zeros)
    assert table.fit.status is ig.Status.CONVERGED and climbs(table.fit) and not table.expected[zeros].any()
    assert_is_the_maximum(table.expected, counts, PAIRS, ~zeros)
    assert_allclose(table.g_squared, 2 * special.rel_entr(counts, table.expected)[~zeros].sum(), rtol=1e-10)


@pytest.mark.parametrize("empty", [np.s_[0, :, 2], ([0] * 3 + [1] * 3, [0] * 3 + [1] * 3, range(6))])
def test_empty_cells_that_put_the_maximum_on_the_boundary(empty):
    counts = np.random.default_rng(1).poisson(30, SHAPE)
    counts[empty] = 0
    with pytest.warns(ig.FitWarning, match="boundary"):
        table = fit_table(counts, PAIRS)
    assert climbs(table.fit) and table.expected[empty].max() < 1e-4
    assert_allclose(table.expected.sum(0), counts.sum(0), rtol=1e-6)


@pytest.mark.parametrize("dtype, size", [(np.float32, 1e3), (np.float64, 1e8)])
def test_the_boundary_depends_on_which_cells_are_empty_and_not_on_the_counts(dtype, size):
    for seed in range(4):
        counts = np.ceil(size * np.random.default_rng(seed).lognormal(0, 1, SHAPE)).astype(dtype)
        # While one slice has neither of its diagonal cells empty, it fixes the odds ratio that all share.
        counts[[0, 0, 0, 1, 1], [0, 0, 0, 1, 1], range(5)] = 0
        assert fit_table(counts, PAIRS).fit.status is ig.Status.CONVERGED
        counts[1, 1, 5] = 0
        with pytest.warns(ig.FitWarning, match="boundary"):
            fit_table(counts, PAIRS)


def test_a_cell_that_the_sample_misses_is_not_taken_for_empty():
    rng = np.random.default_rng(0)
    rows = rng.integers(0, SHAPE, (20_000, 3))
    rows = rows[(rows[:, 0] != rows[:, 2] // 3) | (rows[:, 1] != rows[:, 2] // 3)]
    model = LogLinear(SHAPE, PAIRS)
    assert ig.fit(model, np.vstack([rows, [1, 1, 5]])).status is ig.Status.CONVERGED
    with pytest.warns(ig.FitWarning, match="boundary"):
        ig.fit(model, rows)


def test_a_prior_adds_pseudo_counts():
    counts = np.random.default_rng(1).poisson(30, SHAPE)
    counts[0, :, 2] = 0
    table = fit_table(counts, PAIRS, prior=ig.Prior(ig.families.Categorical(24), np.zeros(23), strength=12.0))
    assert table.fit.converged and climbs(table.fit)
    assert_is_the_maximum(table.fit.params["probability"] * (counts.sum() + 12), counts + 0.5, PAIRS)


def test_a_large_sparse_table_from_rows():
    rng = np.random.default_rng(0)
    rows = (rng.integers(0, 20, (50_000, 1)) + rng.geometric(0.15, (50_000, 4))) % 20
    pairs = list(itertools.combinations(range(4), 2))
    result = ig.fit(LogLinear((20,) * 4, pairs), rows)
    assert result.status is ig.Status.CONVERGED and climbs(result) and result.steps < 30
    counts = np.histogramdd(rows, (20,) * 4)[0]
    for others in pairs:
        assert_allclose(result.params["probability"].sum(others) * len(rows), counts.sum(others), rtol=1e-5)


def test_the_gradient_of_the_deviance():
    counts = np.array([[12.0, 5, 9], [3, 14, 7]])
    with jax.enable_x64(True):
        slope = jax.jit(jax.grad(lambda counts: fit_table(counts, [0, 1]).g_squared))(jnp.asarray(counts))
    assert_allclose(slope, 2 * np.log(counts / stats.contingency.expected_freq(counts)), rtol=1e-9)


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: fit_table(np.ones((2, 2)), [(0, 2)]), "axes from 0 to 1"),
        (lambda: fit_table([[1, -1], [2, 2]], [0, 1]), r"counts\[0, 1\]"),
        (lambda: fit_table(np.ones((3, 3)), [0, 1], np.eye(3, dtype=bool)), "structural zero"),
        (lambda: fit_table(np.ones((3, 3)), [0, 1], [(0, 0), (1, 1)]), "boolean"),
        (lambda: fit_table(np.zeros((2, 2)), [0, 1]), "empty"),
        (lambda: LogLinear((2,) * 40, [0]), "cells"),
        (lambda: ig.fit(LogLinear(SHAPE, PAIRS), [[0, 0, 0], [0, 2, 0]]), "row 1, column 1"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
