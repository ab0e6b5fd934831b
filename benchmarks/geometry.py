"""Metrics, Christoffel symbols and Fisher–Rao distances beside geomstats, in float64."""

import jax
import numpy as np

import infogeo as ig
from benchmarks.harness import in_process, ratio, seconds, table, timed
from tests.potentials import from_psi

POINTS = 10_000
# In the coordinates of geomstats: (shape, mean), and the concentrations. It solves these pairs correctly.
PAIRS = {
    "gamma": [[[2, 1], [3, 2]], [[1, 1], [4, 1]], [[5, 2], [5, 4]], [[1.5, 3], [6, 1.5]], [[3, 0.5], [2, 1.5]]],
    "dirichlet3": [[[1, 1, 1], [2, 3, 4]], [[1, 2, 3], [3, 2, 1]], [[4, 1, 2], [2, 3, 2]]],
}
FAR = [
    ("gamma", [[50, 1], [50, 100]], 9.172770),
    ("gamma", [[0.2, 0.01], [50, 100]], 7.591257),
    ("dirichlet3", [[0.1, 20, 3], [40, 0.2, 100]], 8.460095),
]
BUILT_IN = {"gamma": ig.families.Gamma(), "dirichlet3": ig.families.Dirichlet(3)}


def geomstats(points, pairs):
    import numpy as np
    from geomstats.information_geometry.dirichlet import DirichletDistributions
    from geomstats.information_geometry.gamma import GammaDistributions

    found = {}
    for name, space in {"gamma": GammaDistributions(), "dirichlet3": DirichletDistributions(3)}.items():
        metric, at, ends = space.metric, np.array(points[name]), np.array(pairs[name], float)
        for job, call in {
            "metric": lambda metric=metric, at=at: metric.metric_matrix(at),
            "christoffel": lambda metric=metric, at=at: metric.christoffels(at),
            "distance": lambda metric=metric, ends=ends: np.array([metric.dist(*pair) for pair in ends]),
        }.items():
            timing = timed(call, budget=1.0)
            found[name, job] = timing.result.tolist(), timing.best
    return found


def natural(name, point):
    return jax.numpy.array([point[0] - 1, -point[0] / point[1]]) if name == "gamma" else point - 1


def in_their_chart(name, job, ours, points):
    if job == "distance":
        return ours
    slope = jax.vmap(jax.jacfwd(lambda point: natural(name, point)))(points)
    if job == "metric":
        return np.einsum("nij,nia,njb->nab", ours, slope, slope)
    bend = jax.vmap(jax.hessian(lambda point: natural(name, point)))(points)
    return np.einsum(
        "nck,nkab->ncab", np.linalg.inv(slope), bend + np.einsum("nkij,nia,njb->nkab", ours, slope, slope)
    )


def rows(points, theirs):
    for (name, job), (truth, their_time) in theirs.items():
        thetas = jax.vmap(lambda point, name=name: natural(name, point))
        if job == "distance":
            calls = [tuple(thetas(np.array(pair, float))) for pair in PAIRS[name]]
        else:
            calls = [(thetas(points[name]),)]
        goal = 20 if job == "distance" else 10
        for kind, family, target in [("built-in", BUILT_IN[name], goal), ("ψ alone", from_psi(name), 2)]:
            method = jax.jit(getattr(family, job))
            ours = timed(
                lambda method=method, calls=calls: jax.block_until_ready([method(*c) for c in calls]), 50, 0.5
            )
            answer = in_their_chart(name, job, np.squeeze(ours.result), points[name])
            error = np.abs(answer - np.array(truth)).max() / np.abs(truth).max()
            assert error < (1e-2 if job == "distance" else 1e-9), (name, job, error)
            times = seconds(their_time / len(calls)), seconds(ours.best / len(calls)), ratio(their_time, ours.best)
            method, plain = getattr(family, job), [tuple(map(np.asarray, c)) for c in calls]
            eager = timed(lambda method=method, calls=plain: [method(*c) for c in calls], 50, 0.5)
            yield (
                name,
                job,
                kind,
                *times,
                ratio(their_time, eager.best),
                f"{target}×",
                ours.first_call,
                f"{error:.0e}",
            )


def far_rows():
    for name, pair, truth in FAR:
        ends, distance = [natural(name, np.array(end, float)) for end in pair], jax.jit(BUILT_IN[name].distance)
        ours = timed(lambda distance=distance, ends=ends: float(distance(*ends)))
        assert abs(ours.result - truth) < 1e-6
        yield name, f"{pair[0]} to {pair[1]}", f"{ours.result:.6f}", seconds(ours.best)


def run():
    jax.config.update("jax_enable_x64", True)
    rng = np.random.default_rng(0)
    points = {name: rng.uniform(0.5, 10, (POINTS, family.dim)) for name, family in BUILT_IN.items()}
    theirs = in_process(
        geomstats, {name: at.tolist() for name, at in points.items()}, PAIRS, environment="geomstats"
    )
    if theirs:
        header = "family", "job", "given as", "geomstats", "infogeo", "ratio", "outside `jit`", "target"
        title = f"Geometry under `jit`: {POINTS:,} points, or one distance"
        table(title, [*header, "first call", "difference"], rows(points, theirs))
    table("Far pairs", ("family", "pair", "distance", "time"), far_rows())
