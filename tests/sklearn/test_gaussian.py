import _thread
import pickle
import threading
import time

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import mixture
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import infogeo as ig
from infogeo.sklearn import GaussianMixture
from tests.samples import BLOBS as B

HALVES = np.repeat([0, 1], 200)
OVERLAPPING = (B - HALVES[:, None] * [1, 10]) @ [[1, 0.4], [0, 2]] + 5
PRECISIONS = {
    "full": np.array([[[1, 0.2], [0.2, 0.5]], [[2, 0], [0, 0.3]]]),
    "tied": np.array([[1, 0.2], [0.2, 0.5]]),
    "diag": np.array([[1, 0.5], [2, 0.3]]),
    "spherical": np.array([0.5, 0.3]),
}
ATTRIBUTES = [
    "weights_",
    "means_",
    "covariances_",
    "precisions_",
    "precisions_cholesky_",
    "lower_bound_",
    "lower_bounds_",
    "n_iter_",
]


def same_split(labels):
    return np.all(labels == HALVES) or np.all(labels != HALVES)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("kind, ridge", [*((kind, 0) for kind in PRECISIONS), ("tied", 0.3), ("spherical", 0.3)])
@pytest.mark.sampled(3)
def test_plain_em_reproduces_scikit_learn(kind, ridge):
    for steps in (1, 2, 7, 60):
        settings = {"covariance_type": kind, "reg_covar": ridge, "tol": 0, "max_iter": steps}
        settings |= {
            "weights_init": [0.3, 0.7],
            "means_init": [[6, 9], [4, 5]],
            "precisions_init": PRECISIONS[kind],
        }
        theirs = mixture.GaussianMixture(2, **settings).fit(OVERLAPPING)
        ours = GaussianMixture(2, **settings, prior=None, accelerate=False).fit(OVERLAPPING)
        for name in ATTRIBUTES:
            assert np.shape(getattr(ours, name)) == np.shape(getattr(theirs, name)), name
            assert_allclose(getattr(ours, name), getattr(theirs, name), rtol=1e-10, atol=1e-12, err_msg=name)
    for name in ("score_samples", "predict_proba", "predict", "score", "bic", "aic"):
        assert_allclose(
            getattr(ours, name)(OVERLAPPING), getattr(theirs, name)(OVERLAPPING), rtol=1e-10, atol=1e-12
        )


def test_it_takes_every_argument_of_scikit_learns():
    arguments = mixture.GaussianMixture(2, random_state=np.random.RandomState(0)).get_params() | {"reg_covar": 0}
    assert same_split(GaussianMixture(**arguments).fit_predict(B))


def test_the_default_fit_has_no_floor_in_the_datas_units():
    assert_allclose(GaussianMixture(2).fit(B * 1e-8).score(B * 1e-8), 33.313861, rtol=1e-6)


def test_columns_are_matched_by_name():
    frame = pd.DataFrame(B, columns=["a", "b"])
    model = GaussianMixture(2).fit(frame)
    assert list(model.feature_names_in_) == ["a", "b"]
    assert_array_equal(model.score_samples(frame[["b", "a"]]), model.score_samples(frame))
    with pytest.raises(ValueError, match=r"missing.*'b'.*'c'"):
        model.predict(frame.rename(columns={"b": "c"}))
    with pytest.raises(ValueError, match=r"missing.*'b'"):
        model.predict(frame[["a"]])
    model.set_params(warm_start=True).fit(frame[["b", "a"]])
    assert model.n_iter_ <= 2 and list(model.feature_names_in_) == ["a", "b"]


def test_weights_count_rows_and_empty_rows_do_not():
    counts = np.random.default_rng(1).integers(0, 3, len(B))
    repeated, weighted = np.repeat(B, counts, axis=0), GaussianMixture(2).fit(B, sample_weight=counts)
    assert_allclose(weighted.covariances_, GaussianMixture(2).fit(repeated).covariances_, rtol=1e-7)
    assert_allclose(weighted.bic(B, counts), weighted.bic(np.vstack([repeated, [np.nan, np.nan]])))
    assert weighted.score(np.where(counts[:, None], B, np.inf), None, counts) == weighted.score(B, None, counts)


@pytest.mark.parametrize("scale", [1, 1e6])
@pytest.mark.parametrize(
    "third, cause", [(np.full(400, 7), "column 2 is constant"), (B.sum(1), "linearly dependent")]
)
@pytest.mark.sampled(2)
def test_singular_columns_are_named_and_still_fitted(third, cause, scale):
    x = np.column_stack([B, third]) * scale
    with pytest.warns(ig.FitWarning) as caught:
        model = GaussianMixture(2).fit(x)
    assert any(cause in str(warning.message) for warning in caught)
    assert same_split(model.predict(x))
    assert_allclose(np.sort(model.covariances_[:, 0, 0]) / scale**2, [0.9590572, 1.0499314], rtol=1e-2)
    with pytest.raises(ValueError, match=cause):
        GaussianMixture(2, reg_covar=0).fit(x)


def test_draws_follow_their_components():
    model = GaussianMixture(2, random_state=0).fit(B)
    x, labels = model.sample(9000)
    assert x.shape == (9000, 2) and np.all(np.diff(labels) >= 0) and len(np.unique(x[:, 0])) == 9000
    assert_allclose([x[labels == index].mean(0) for index in (0, 1)], model.means_, atol=0.06)
    assert_array_equal(model.sample(9000)[0], x)


@pytest.mark.exhaustive
def test_pipelines_searches_and_pickles():
    search = GridSearchCV(
        make_pipeline(StandardScaler(), GaussianMixture()),
        {"gaussianmixture__n_components": [1, 2]},
        cv=KFold(2, shuffle=True, random_state=0),
    ).fit(B)
    best = search.best_estimator_
    assert same_split(best.predict(B))
    assert_array_equal(pickle.loads(pickle.dumps(best)).score_samples(B), best.score_samples(B))
    assert best[-1].result_.source is None
    with pytest.raises(NotFittedError):
        clone(best[-1]).predict(B)


def test_partial_fit_approaches_the_fit_of_all_rows():
    model, shuffled = GaussianMixture(2), np.random.default_rng(2).permutation(B)
    for chunk in np.split(shuffled, 4):
        model = pickle.loads(pickle.dumps(model.partial_fit(chunk)))
    assert model.score(B) > -3.54 and GaussianMixture(2).fit(shuffled[:100]).score(B) < model.score(B)


def test_fitted_attributes_cannot_drift_from_the_predictions():
    model = GaussianMixture(2).fit(B)
    with pytest.raises(AttributeError):
        model.means_ = model.means_[::-1]
    with pytest.raises(ValueError, match="read-only"):
        model.means_[0] = 0


def test_too_few_steps_raise_scikit_learns_warning():
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        assert not GaussianMixture(2, max_iter=2).fit(OVERLAPPING).converged_


@pytest.mark.exhaustive
def test_new_settings_and_row_counts_do_not_compile():
    def fit(seed):
        prior = ig.Prior(
            ig.families.MultivariateNormal(2), {"mean": [0, 6], "covariance": np.eye(2)}, 1 + seed / 50
        )
        return GaussianMixture(2, random_state=seed, tol=1e-6 * (1 + seed), prior=prior).fit(B + seed / 100)

    def listen(event, *_, **__):
        compilations.append(event.endswith("jaxpr_to_mlir_module_duration"))

    compilations, model = [], fit(0)
    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        assert all(fit(seed).converged_ for seed in range(1, 50))
        assert not any(compilations)
        rows = np.tile(B, (50, 1))
        assert all(len(model.predict(rows[:count])) == count for count in range(1, 20000, 100))
        assert 0 < sum(compilations) <= 3
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


def test_ctrl_c_leaves_the_previous_fit():
    model = GaussianMixture(2).fit(pd.DataFrame(B, columns=["a", "b"]))
    means, timer = model.means_, threading.Timer(0.5, _thread.interrupt_main)
    began = time.process_time()
    timer.start()
    with pytest.raises(KeyboardInterrupt):
        model.set_params(tol=0, max_iter=10**9).fit(OVERLAPPING)
    assert time.process_time() - began < 3
    assert_array_equal(model.means_, means)
    assert list(model.feature_names_in_) == ["a", "b"]
    assert model.set_params(tol=None).fit(B).converged_


@pytest.mark.parametrize(
    "setting",
    [
        {"covariance_type": "round"},
        {"init_params": "best"},
        {"n_components": 0},
        {"n_init": 0},
        {"reg_covar": -1},
        {"weights_init": [0.5, 0.6]},
        {"means_init": [0, 1]},
        {"precisions_init": -PRECISIONS["full"]},
    ],
)
def test_a_bad_setting_is_named(setting):
    model = GaussianMixture(2).set_params(**setting)
    with pytest.raises(ValueError, match=next(iter(setting))):
        model.fit(B)
    assert not hasattr(model, "n_features_in_")
