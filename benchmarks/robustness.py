"""How good default fits are: held-out likelihood, collapse, and a sweep of awkward data, beside scikit-learn."""

import collections
import warnings

import numpy as np
from sklearn import datasets
from sklearn.mixture import GaussianMixture

import infogeo as ig
from benchmarks.harness import table
from benchmarks.mixtures import gaussians

ANGLES = np.arange(10) * np.pi / 5
CIRCLE = 5 * np.column_stack([np.cos(ANGLES), np.sin(ANGLES)])


def clusters(centres, widths, rows):
    def draw(rng):
        label = rng.integers(len(centres), size=rows + 2000)
        x = np.asarray(centres)[label] + np.asarray(widths)[label, None] * rng.normal(size=(len(label), 2))
        return x[:rows], x[rows:]

    return draw


def halves(load):
    return lambda rng: np.array_split(rng.permutation(load().data), 2)


CASES = {
    "circle, σ = 0.5": (clusters(CIRCLE, [0.5] * 10, 100), 10),
    "circle, σ = 1": (clusters(CIRCLE, [1.0] * 10, 100), 10),
    "tight beside broad": (clusters([[0, 0], [8, 0]], [1e-3, 1.0], 400), 2),
    "10⁴ apart": (clusters([[0, 0], [1e4, 0], [0, 1e4]], [1.0] * 3, 300), 3),
    "iris": (halves(datasets.load_iris), 3),
    "wine": (halves(datasets.load_wine), 3),
    "breast cancer": (halves(datasets.load_breast_cancer), 2),
}


def held_out_rows():
    for name, (draw, components) in CASES.items():
        scores = []
        for seed in range(8):
            train, test = draw(np.random.default_rng(seed))
            ours = ig.fit(gaussians(train.shape[1], components), train).log_prob(test).mean()
            scores.append((ours, GaussianMixture(components, random_state=seed).fit(train).score(test)))
        yield name, *(f"{score:.3f}" for score in np.mean(scores, 0))


def circle_rows():
    samples = [CASES["circle, σ = 1"][0](np.random.default_rng(seed))[0] for seed in range(100)]
    fits = {
        "infogeo": lambda x: ig.fit(gaussians(2, 10), x).params["covariance"],
        "scikit-learn": lambda x: GaussianMixture(10, random_state=0).fit(x).covariances_,
        "scikit-learn, 10 starts": lambda x: GaussianMixture(10, n_init=10, random_state=0).fit(x).covariances_,
    }
    for name, fit in fits.items():
        smallest = np.array([np.linalg.eigvalsh(fit(x)).min() for x in samples])
        yield name, np.sum(smallest < 1e-5), f"{smallest.min():.2g}"


def awkward(rng):
    """Rows, a number of components, the columns' units, and the narrowest true variance in those units."""
    columns, groups, rows = rng.choice([1, 2, 5]), rng.integers(1, 5), int(10 ** rng.uniform(1.5, 2.8))
    label, widths = rng.choice(groups, rows, p=rng.dirichlet(np.ones(groups))), 10 ** rng.uniform(-1.5, 0, groups)
    noise = rng.standard_t(3, (rows, columns)) if rng.random() < 0.3 else rng.normal(size=(rows, columns))
    x = 10 ** rng.uniform(0, 3) * rng.normal(size=(groups, columns))[label] + widths[label, None] * noise
    if rng.random() < 0.2:
        x[rng.integers(rows)] += 1e3  # an outlier
    if rng.random() < 0.2:
        x = np.round(x / (widths.min() / 2)) * (widths.min() / 2)
    if rng.random() < 0.2:
        x = x[rng.integers(rows, size=rows)]  # duplicates
    units = 10 ** rng.uniform(-6, 6, columns) if rng.random() < 0.5 else np.ones(columns)
    return (x + (rng.random() < 0.3) * 1e6) * units, int(rng.choice([2, 3, 6])), units, widths.min() ** 2


def our_outcome(x, components):
    fit = ig.fit(gaussians(x.shape[1], components), x)
    # A converged fit must stay where it is under a hundred more plain steps.
    more = ig.fit(gaussians(x.shape[1], components), x, init=fit, tol=0, max_steps=100, accelerate=False)
    return fit.params["covariance"], fit.log_likelihood, (more.trace[-1] - more.trace[0]) / len(x)


def their_outcome(x, components):
    fit = GaussianMixture(components, random_state=0).fit(x)
    covariances, score = fit.covariances_.copy(), fit.score(x)
    with warnings.catch_warnings(action="ignore"):
        return covariances, score, fit.set_params(warm_start=True, tol=0, max_iter=100).fit(x).score(x) - score


def sweep_rows(count=1000):
    for name, outcome in {"infogeo": our_outcome, "scikit-learn": their_outcome}.items():
        tally = collections.Counter()
        for seed in range(count):
            x, components, units, narrowest = awkward(np.random.default_rng(seed))
            with warnings.catch_warnings(record=True, action="always") as caught:
                try:
                    covariances, score, gain = outcome(x, components)
                except ValueError:
                    tally["raised"] += 1
                    continue
            if not np.isfinite(score) or not np.isfinite(covariances).all():
                tally["NaN"] += 1
                continue
            collapsed = np.linalg.eigvalsh(covariances / np.outer(units, units)).min() < 1e-4 * narrowest
            tally["warned"] += bool(caught)
            tally["collapsed, warned" if caught else "collapsed, silently"] += collapsed
            tally["unconverged, silently"] += gain > 1e-3 and not caught
        yield name, *(tally[column] for column in SWEEP)


SWEEP = ["raised", "NaN", "warned", "collapsed, warned", "collapsed, silently", "unconverged, silently"]


def run():
    table("Held-out log-likelihood per row, mean of 8 seeds", ["data", "infogeo", "scikit-learn"], held_out_rows())
    header = ["default fit", "collapsed (a variance below 10⁻⁵)", "smallest variance"]
    table("Ten Gaussians on a circle from 100 points, 100 seeds", header, circle_rows())
    method = (
        "The data have random units, offsets, outliers, heavy tails, rounding and repeated rows. A variance "
        "below 10⁻⁴ of the narrowest true one is a collapse, and a fit is unconverged if 100 more steps gain "
        "over 10⁻³ per row."
    )
    table("1,000 awkward mixtures with default settings", ["library", *SWEEP], sweep_rows(), method)
