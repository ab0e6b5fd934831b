"""Problems, and each library's EM from a given start, for the benchmarks of mixtures."""

import warnings

import numpy as np
from sklearn.mixture import GaussianMixture

import infogeo as ig
from benchmarks.harness import timed

warnings.simplefilter("ignore")


def blobs(rows, columns, components, spread=1.0, seed=0):
    """Unit normals whose means are normal with this spread, and those means."""
    rng = np.random.default_rng(seed)
    means = spread * rng.normal(size=(components, columns))
    return means[rng.integers(components, size=rows)] + rng.normal(size=(rows, columns)), means


def gaussians(columns, components, covariance="full"):
    return ig.Mixture(ig.families.MultivariateNormal(columns, covariance), components)


def step_time(fit, short, long, repeats=3):
    """Seconds per step, as the slope between two lengths of fit; the short fit's timing; its result."""
    few, many = timed(lambda: fit(short), repeats, 5), timed(lambda: fit(long), repeats, 5)
    return (many.best - few.best) / (long - short), few


def our_em(model, x, start):
    """steps ↦ the mean log-likelihood after that many steps of plain EM."""
    options = {"prior": None, "init": start, "tol": 0, "accelerate": False}
    return lambda steps: float(ig.fit(model, x, max_steps=steps, **options).log_likelihood) / len(x)


def unit_start(means, covariance):
    components, columns = means.shape
    spread = {"covariance": np.eye(columns)} if covariance == "full" else {"variance": np.ones(columns)}
    return {"weights": np.full(components, 1 / components), "mean": means} | spread


def sklearn_em(x, means, covariance):
    components, columns = means.shape
    unit = np.eye(columns) if covariance == "full" else np.ones(columns)
    start = {
        "weights_init": np.full(components, 1 / components),
        "means_init": means.astype(x.dtype),
        "precisions_init": np.array([unit] * components, x.dtype),
    }
    options = {"covariance_type": covariance, "tol": 0, "reg_covar": 0, "init_params": "random_from_data"} | start
    # Its lower bound is the likelihood before the last step.
    return lambda steps: GaussianMixture(components, max_iter=steps + 1, **options).fit(x).lower_bound_
