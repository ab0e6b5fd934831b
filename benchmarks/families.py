"""η → θ, KL and log-densities of 10,000 gamma and Dirichlet distributions, beside efax. All in float64."""

import jax
import numpy as np

import infogeo as ig
from benchmarks.harness import in_process, ratio, seconds, table, timed

POINTS = 10_000
TARGETS = {"to_natural": 10, "kl": 2, "log_prob": 2}


def time_efax(name, p, q, x):
    import jax
    import numpy as np
    from efax import DirichletNP, GammaNP

    jax.config.update("jax_enable_x64", True)
    p, q, x = map(jax.numpy.asarray, (p, q, x))
    if name == "gamma":
        p, q = (GammaNP(theta[:, 1], theta[:, 0]) for theta in (p, q))
    else:
        p, q, x = DirichletNP(p), DirichletNP(q), x[:, :-1]
    jobs = {
        "to_natural": (lambda eta: eta.to_nat(), p.to_exp()),
        "kl": (lambda p, q: p.kl_divergence(q), p, q),
        "log_prob": (lambda p, x: p.log_pdf(x), p, x),
    }
    timings = {}
    for job, (function, *arguments) in jobs.items():
        call = jax.tree_util.Partial(jax.jit(function), *arguments)
        timing = timed(lambda call=call: jax.block_until_ready(call()), repeats=20)
        timing.result = np.column_stack(jax.tree.leaves(timing.result)[::-1]).tolist()
        timings[job] = timing
    return timings


def rows(name, family, signs):
    p, q = np.random.default_rng(0).uniform(0.5, 10, (2, POINTS, family.dim)) * signs - (signs > 0)
    x = np.asarray(family.sample(jax.random.key(0), p))
    peer = in_process(time_efax, name, p.tolist(), q.tolist(), x.tolist(), environment="efax")
    for job, arguments in {"to_natural": [family.to_expectation(p)], "kl": [p, q], "log_prob": [p, x]}.items():
        with jax.enable_x64(True):
            call = jax.tree_util.Partial(jax.jit(getattr(family, job)), *map(jax.numpy.asarray, arguments))
            ours = timed(lambda call=call: jax.block_until_ready(call()), repeats=20)
        theirs = ["", "", ""]
        if peer is not None:
            answer = np.asarray(ours.result).reshape(POINTS, -1)
            # efax's solver stops at 1e-7 in η.
            np.testing.assert_allclose(peer[job].result, answer, rtol=1e-4, atol=1e-4)
            theirs = [seconds(peer[job].best), ratio(peer[job].best, ours.best), peer[job].first_call]
        yield name, job, seconds(ours.best), *theirs[:2], f"{TARGETS[job]}×", ours.first_call, theirs[2]


def run():
    cases = [
        ("gamma", ig.families.Gamma(), np.array([1, -1])),
        ("Dirichlet(10)", ig.families.Dirichlet(10), np.ones(10)),
    ]
    header = ["family", "job", "infogeo", "efax", "ratio", "target", "first call", "efax's first call"]
    table(f"{POINTS:,} distributions, compiled", header, (row for case in cases for row in rows(*case)))
