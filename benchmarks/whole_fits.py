"""Whole fits with default settings, first calls, and scoring, beside scikit-learn."""

import subprocess
import sys
import tempfile

import jax
import numpy as np
import pandas as pd
from sklearn.mixture import GaussianMixture

import infogeo as ig
from benchmarks.harness import ROOT, in_process, ratio, seconds, table, timed
from benchmarks.mixtures import blobs, gaussians

# rows, columns, components, covariance, spread of the means
FITS = [
    (200, 3, 3, "full", 3),
    (20000, 5, 6, "full", 2),
    (100000, 2, 5, "full", 6),
    (100000, 8, 16, "full", 2),
    (150001, 23, 7, "full", 1),
    (200000, 32, 40, "diag", 1),
    (2000000, 8, 16, "full", 2),
]


def fit_rows():
    for rows, columns, components, covariance, spread in FITS:
        x = blobs(rows + 20000, columns, components, spread)[0]
        x, held_out, model = x[:rows], x[rows:], gaussians(columns, components, covariance)
        ours = timed(lambda model=model, x=x: ig.fit(model, x), 3)
        peer = GaussianMixture(components, covariance_type=covariance, random_state=0)
        theirs = timed(lambda peer=peer, x=x: peer.fit(x), 3)
        gain = ours.result.log_prob(held_out).mean() - peer.score(held_out)
        job = f"{rows:,} × {columns}, {components} {covariance}"
        yield (
            job,
            seconds(ours.best),
            ours.result.steps,
            ratio(theirs.best, ours.best),
            f"{gain:+.4f}",
            ours.first_call,
        )


def faithful_like():
    """272 rows with the means and covariances of Old Faithful's two groups."""
    rng = np.random.default_rng(0)
    short = rng.multivariate_normal([2.04, 54.5], [[0.069, 0.44], [0.44, 33.7]], 97)
    return np.vstack([short, rng.multivariate_normal([4.29, 80.0], [[0.17, 0.94], [0.94, 36.0]], 175)])


def interface_rows():
    from infogeo.sklearn import GaussianMixture as Estimator

    for rows in (200, 20000, 2000000):
        x, model = blobs(rows, 8, 6, 2)[0], gaussians(8, 6)
        fit, estimator = ig.fit(model, x), Estimator(6).fit(x)
        peer = GaussianMixture(6, random_state=0).fit(x[:20000])
        fortran, frame, key = np.asfortranarray(x), pd.DataFrame(x, columns=list("abcdefgh")), jax.random.key(0)
        traced = jax.jit(lambda x, model=model: ig.fit(model, x).log_likelihood)
        single = x.astype(np.float32)
        jobs = {
            "`ig.fit`, Fortran order": (ig.fit, (model, fortran), peer.fit, (fortran,)),
            "`ig.fit`, DataFrame": (ig.fit, (model, frame), GaussianMixture(6, random_state=0).fit, (frame,)),
            "`ig.fit` under `jit`, float32": (traced, (single,), GaussianMixture(6, random_state=0).fit, (single,)),
            "estimator `fit`": (estimator.fit, (x,), peer.fit, (x,)),
            "`log_prob`": (fit.log_prob, (x,), peer.score_samples, (x,)),
            "`posterior`": (fit.posterior, (x,), peer.predict_proba, (x,)),
            "`score_samples`": (estimator.score_samples, (x,), peer.score_samples, (x,)),
            "`predict_proba`": (estimator.predict_proba, (x,), peer.predict_proba, (x,)),
            "`sample`": (fit.sample, (key, rows), peer.sample, (rows,)),
        }
        for job, (call, arguments, their_call, their_arguments) in jobs.items():
            ours = timed(lambda call=call, given=arguments: jax.block_until_ready(call(*given)), 3, 1)
            theirs = timed(lambda call=their_call, given=their_arguments: call(*given), 3, 1)
            yield job, f"{rows:,}", seconds(ours.best), ratio(theirs.best, ours.best), ours.first_call


def first_fit(library):
    import time

    import infogeo as ig
    from benchmarks.mixtures import GaussianMixture, blobs, gaussians

    x, began = blobs(2000000, 8, 16, 2)[0], time.perf_counter()
    ig.fit(gaussians(8, 16), x) if library == "infogeo" else GaussianMixture(16, random_state=0).fit(x)
    return time.perf_counter() - began


def script_time(script):
    return timed(lambda: subprocess.run([sys.executable, "-c", script], cwd=ROOT, check=True), 3, 10).best


def latency_rows():
    x = faithful_like()
    ours, theirs = (
        timed(lambda: ig.fit(gaussians(2, 2), x), 20),
        timed(lambda: GaussianMixture(2, n_init=10).fit(x), 20),
    )
    yield (
        "272 × 2, K = 2, 10 starts, compiled",
        seconds(ours.best),
        seconds(theirs.best),
        ratio(theirs.best, ours.best),
    )
    with tempfile.TemporaryDirectory() as folder:
        np.save(f"{folder}/x.npy", x)
        load = f"import numpy; x = numpy.load('{folder}/x.npy'); "
        fit = "import infogeo as ig; ig.fit(ig.Mixture(ig.families.MultivariateNormal(2), 2), x)"
        cache = f"import jax; jax.config.update('jax_compilation_cache_dir', '{folder}'); "
        cache += "jax.config.update('jax_persistent_cache_min_compile_time_secs', 0); "
        theirs = script_time(load + "from sklearn.mixture import GaussianMixture; GaussianMixture(2).fit(x)")
        for job, script in [
            ("the same, new process", load + fit),
            ("the same, new process, warm cache", load + cache + fit),
        ]:
            ours = script_time(script)
            yield job, seconds(ours), seconds(theirs), ratio(theirs, ours)
    ours, theirs = in_process(first_fit, "infogeo"), in_process(first_fit, "scikit-learn")
    yield "2,000,000 × 8, K = 16, first call", seconds(ours), seconds(theirs), ratio(theirs, ours)


def run():
    header = ["rows × columns, K", "fit", "passes", "against scikit-learn", "held-out gain per row", "first call"]
    method = (
        "Both libraries use their defaults, so scikit-learn makes one start and stops at a gain of 10⁻³ per row, "
        "while infogeo makes several and converges. The data are unit normals with random means."
    )
    table("Whole fits with default settings", header, fit_rows(), method)
    table("First calls and small problems", ["job", "infogeo", "scikit-learn", "ratio"], latency_rows())
    header = ["call", "rows", "time", "against scikit-learn", "first call"]
    table("Every interface: 8 columns, K = 6", header, interface_rows())
