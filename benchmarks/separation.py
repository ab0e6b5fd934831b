"""Noisy source separation against FastICA and Picard: accuracy, and the time of a whole fit."""

import time

import numpy as np
from scipy.optimize import linear_sum_assignment

import infogeo as ig
from benchmarks.harness import installed, ratio, seconds, table, timed

KINDS = {
    "sparse": lambda rng, rows: rng.normal(size=rows) * np.where(rng.random(rows) < 0.2, 1, 0.1),
    "bimodal": lambda rng, rows: rng.choice([-1.0, 1.0], rows) + 0.3 * rng.normal(size=rows),
    "skewed": lambda rng, rows: rng.exponential(size=rows),
    "laplace": lambda rng, rows: rng.laplace(size=rows),
}


def problem(seed, sources, sensors, rows, decibels, kinds=("sparse", "bimodal", "skewed", "sparse")):
    """Rows of data, the standard sources behind them, and the mixing."""
    rng = np.random.default_rng(seed)
    s = np.column_stack([KINDS[kinds[index % len(kinds)]](rng, rows) for index in range(sources)])
    s = (s - s.mean(0)) / s.std(0)
    mixing = rng.normal(size=(sensors, sources))
    x = s @ mixing.T
    return x + x.std() * 10 ** (-decibels / 20) * rng.normal(size=x.shape), s, mixing


def amari(found, mixing):
    """0 if the columns agree up to order and scale, and at most 1."""
    p = np.abs(np.linalg.pinv(found) @ mixing)
    return sum((p.sum(axis) / p.max(axis) - 1).sum() for axis in (0, 1)) / (2 * len(p) * (len(p) - 1))


def matched_cosines(found, truth):
    """The cosine between each column of `truth` and its partner in `found`."""
    cosines = np.abs((truth / np.linalg.norm(truth, axis=0)).T @ (found / np.linalg.norm(found, axis=0)))
    return cosines[linear_sum_assignment(-cosines)]


def angles(found, mixing):
    return np.degrees(np.arccos(np.minimum(matched_cosines(found, mixing), 1)))


def fanned(seed, kind="sparse"):
    """Three sources in two sensors, and their mixing."""
    rng = np.random.default_rng(seed)
    turns = np.radians(rng.uniform(0, 180) + np.array([0, 55, 115]))
    mixing = np.stack([np.cos(turns), np.sin(turns)]) * rng.uniform(0.6, 1.5, 3)
    return problem(seed, 3, 2, 5000, 30, (kind,))[1] @ mixing.T + 0.05 * rng.normal(size=(5000, 2)), mixing


def squared_error(found, sources):
    """Of standard sources, with each estimate at its best order, sign and scale."""
    return 1 - np.mean(matched_cosines(found, sources) ** 2)


def solvers():
    """Each takes the rows and a number of sources, and gives the mixing and the sources."""

    def ours(x, count):
        fit = ig.fit(ig.SourceSeparation(count), x, progress=False)
        return fit.params["mixing"], fit.posterior(x)

    def fastica(x, count):
        model = decomposition.FastICA(count, random_state=0)
        sources = model.fit_transform(x)
        return model.mixing_, sources

    def by_picard(x, count):
        whitening, unmixing, sources = picard.picard(x.T, n_components=count, random_state=0)
        return np.linalg.pinv(unmixing @ whitening), sources.T

    decomposition, picard = installed("sklearn.decomposition"), installed("picard")
    peers = {"FastICA": decomposition and fastica, "Picard": picard and by_picard}
    return {"infogeo": ours} | {name: solve for name, solve in peers.items() if solve}


def accuracy_rows(methods):
    for decibels, target in ((5, "a third of the best peer's"), (30, "the best peer's")):
        for name, solve in methods.items():
            results = []
            for seed in range(20):
                x, sources, mixing = problem(seed, 4, 6, 5000, decibels)
                began = time.perf_counter()
                found, estimates = solve(x, 4)
                results.append(
                    (time.perf_counter() - began, amari(found, mixing), squared_error(estimates, sources))
                )
            took, error, squared = np.median(results, 0)
            yield decibels, name, f"{error:.4f}", target * (name == "infogeo"), f"{squared:.4f}", seconds(took)


def large_rows(methods):
    x, _, mixing = problem(0, 16, 32, 50_000, 20)
    timings = {name: timed(lambda solve=solve: solve(x, 16)) for name, solve in methods.items()}
    for name, timing in timings.items():
        slower = ratio(timing.best, timings.get("Picard", timing).best)
        error, target = amari(timing.result[0], mixing), "at most 20×" * (name == "infogeo")
        yield name, f"{error:.4f}", seconds(timing.best), slower, target, timing.first_call


def fanned_rows(solve):
    for seed in range(3):
        x, mixing = fanned(seed)
        yield seed, f"{angles(solve(x, 3)[0], mixing).max():.2f}°", "3°"


def run():
    methods = solvers()
    header = "dB", "method", "Amari error", "target, at most", "squared error", "time"
    table("4 sources, 6 sensors, 5,000 rows: medians of 20 seeds", header, accuracy_rows(methods))
    header = "method", "Amari error", "time", "against Picard", "target", "first call"
    table("16 sources, 32 sensors, 50,000 rows at 20 dB", header, large_rows(methods))
    table("3 sparse sources, 2 sensors", ("seed", "worst column", "target"), fanned_rows(methods["infogeo"]))
