"""Time per EM step through `ig.fit`, beside each installed peer's, from the same start at the same dtype."""

import os

os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln

import infogeo as ig
from benchmarks.harness import installed, ratio, seconds, table, timed
from benchmarks.mixtures import blobs, gaussians, our_em, sklearn_em, step_time, unit_start

HEADLINE = [(262144, 2, 10, "full"), (131072, 16, 16, "full"), (32768, 64, 32, "full"), (131072, 32, 64, "diag")]
# rows, columns, components, covariance, spread of the means
UNTUNED = [
    (20011, 1, 2, "full", 2),
    (20011, 7, 5, "full", 1),
    (20011, 3, 512, "diag", 8),
    (30011, 45, 3, "full", 0.5),
    (20011, 256, 3, "diag", 0.2),
    (20011, 256, 4, "full", 0.2),
    (40009, 5, 7, "full", 1e5),
]


def flops(rows, columns, components, covariance):
    """Of the two matrix products of a step."""
    return 4 * rows * components * (columns * (columns + 3) // 2 if covariance == "full" else 2 * columns)


def product_rate(dtype):
    square = np.ones((2048, 2048), dtype)
    return 2 * 2048**3 / timed(lambda: square @ square, 3).best


def ours(model, x, start, work):
    """Seconds per step, the first call's cost, and the mean log-likelihood after one step."""
    step, short = step_time(our_em(model, x, start), 1, 1 + int(np.clip(3e10 / work, 8, 100)))
    return step, short.first_call, short.result


def gmmx_em(x, means, covariance):
    gmmx = installed("gmmx")
    components, columns = means.shape
    unit = np.eye(columns) if covariance == "full" else np.ones(columns)

    def fit(steps):
        with jax.enable_x64(x.dtype == np.float64):
            arrays = (means, np.array([unit] * components), np.full(components, 1 / components))
            start = gmmx.GaussianMixtureModelJax.from_squeezed(
                *(jnp.asarray(a, x.dtype) for a in arrays), covariance
            )
            return float(
                gmmx.EMFitter(steps + 1, tol=-1.0, reg_covar=0.0).fit(x=jnp.asarray(x), gmm=start).log_likelihood
            )

    return gmmx and fit


def pomegranate_em(x, components):
    """`components(distributions, tensor)` makes the start."""
    if not installed("pomegranate"):
        return None
    import torch
    from pomegranate import distributions, gmm

    def tensor(array):
        return torch.tensor(np.asarray(array, x.dtype))

    def fit(steps):
        parts, rows = components(distributions, tensor), tensor(x)
        model = gmm.GeneralMixtureModel(parts, tensor(np.full(len(parts), 1 / len(parts))), check_data=False)
        for _ in range(steps + 1):
            total = model.summarize(rows)
            model.from_summaries()
        return float(total) / len(x)

    return fit


def tgmm_em(x, means, covariance):
    if not installed("tgmm"):
        return None
    import tgmm
    import torch

    components, columns = means.shape
    unit = np.eye(columns) if covariance == "full" else np.ones(columns)
    start = {"init_means": means, "init_covariances": np.array([unit] * components)}

    def fit(steps):
        given = {name: torch.tensor(value.astype(x.dtype)) for name, value in start.items()}
        model = tgmm.GaussianMixture(
            components, covariance_type=covariance, max_iter=steps, tol=1e-300, reg_covar=0.0, **given
        )
        fit.more = model.fit(torch.tensor(x)).n_iter_  # steps after the first; it stops once converged
        return float(model.lower_bound_)

    return fit


def gaussian_peers(x, means, covariance, every_peer):
    unit = np.eye(x.shape[1]) if covariance == "full" else np.ones(x.shape[1])

    def normals(distributions, tensor):
        return [distributions.Normal(tensor(mean), tensor(unit), covariance, check_data=False) for mean in means]

    peers = {"scikit-learn": sklearn_em(x, means, covariance)}
    if every_peer:
        peers |= {"pomegranate": pomegranate_em(x, normals), "tgmm": tgmm_em(x, means, covariance)}
        # gmmx factorises in large batches, which can deadlock jax 0.10.
        if covariance == "diag" or x.shape[1] <= 16:
            peers["gmmx"] = gmmx_em(x, means, covariance)
    return {name: fit for name, fit in peers.items() if fit}


def peer_step(fit, answer):
    """A peer's seconds per step, or infinity if it fails or reaches another answer."""
    try:
        short = timed(lambda: fit(1), 3, 0.5)
        # Enough steps that the noise of a short fit does not decide the slope.
        more = int(np.clip(1 / short.best, 2, 40))
        long = timed(lambda: fit(1 + more), 2, 1)
        step = (long.best - short.best) / max(1, getattr(fit, "more", more))
    except (RuntimeError, ValueError):
        return np.inf
    return step if abs(short.result - answer) < 2e-3 * abs(answer) and step > 0 else np.inf


def gaussian_rows(shapes, dtypes, every_peer):
    rates = {dtype: product_rate(dtype) for dtype in dtypes}
    for *shape, covariance, spread in shapes:
        data, means = blobs(*shape, spread)
        for dtype in dtypes:
            x, work = data.astype(dtype), flops(*shape, covariance)
            step, first, answer = ours(gaussians(*shape[1:], covariance), x, unit_start(means, covariance), work)
            peers = {
                name: peer_step(fit, answer)
                for name, fit in gaussian_peers(x, means, covariance, every_peer).items()
            }
            assert np.isfinite(peers["scikit-learn"]), "scikit-learn reached another answer"
            fastest = min(peers, key=peers.get)
            job = "{:,} × {}, {} ".format(*shape) + covariance + (", far apart" if spread > 100 else "")
            versus = (
                ratio(peers["scikit-learn"], step),
                f"{ratio(peers[fastest], step)} {fastest}",
            )
            yield (
                job,
                dtype.__name__,
                seconds(step),
                *versus[: 1 + every_peer],
                f"{work / step / rates[dtype]:.0%}",
                first,
            )


def stepmix_step(x, components, measurement):
    stepmix = installed("stepmix.stepmix")
    options = {"measurement": measurement, "abs_tol": 0.0, "rel_tol": 0.0, "random_state": 0, "progress_bar": 0}
    return (
        stepmix
        and step_time(lambda steps: stepmix.StepMix(components, max_iter=steps, **options).fit(x), 1, 5, 1)[0]
    )


def other_rows():
    rng = np.random.default_rng(0)
    rates, chances = rng.uniform(1, 20, (8, 8)), rng.uniform(0.2, 0.8, (16, 64))
    counts = rng.poisson(rates[rng.integers(8, size=262144)]).astype(np.float32)
    step, first, answer = ours(
        ig.Mixture(ig.Independent(ig.families.Poisson(), 8), 8), counts, {"rate": rates}, 1e8
    )
    if fit := pomegranate_em(
        counts, lambda kinds, tensor: [kinds.Poisson(tensor(r), check_data=False) for r in rates]
    ):
        versus = ratio(peer_step(fit, answer), step)
        yield "Poisson, 262,144 × 8, 8", "float32", seconds(step), f"{versus} pomegranate", first

    answers = (rng.random((131072, 64)) < chances[rng.integers(16, size=131072)]).astype(float)
    gappy = np.where(rng.random(answers.shape) < 0.1, np.nan, answers)
    classes = ig.Mixture(ig.Independent(ig.families.Bernoulli(), 64), 16)
    for job, data, measurement in [("", answers, "bernoulli"), (", 10% missing", gappy, "bernoulli_nan")]:
        for dtype in (np.float64, np.float32):
            step, first, _ = ours(classes, data.astype(dtype), {"probability": chances}, 1e9)
            if theirs := stepmix_step(data.astype(dtype), 16, measurement):
                versus = f"{ratio(theirs, step)} StepMix"
                yield f"Bernoulli, 131,072 × 64, 16{job}", dtype.__name__, seconds(step), versus, first

    # No peer skips cells under a full covariance.
    (x, means), model = blobs(50000, 6, 4), gaussians(6, 4)
    gappy, start = np.where(rng.random(x.shape) < 0.1, np.nan, x), unit_start(means, "full")
    step, first, _ = ours(model, gappy, start, 1e9)
    versus = f"{ratio(step_time(sklearn_em(x, means, 'full'), 1, 5)[0], step)} scikit-learn, on complete rows"
    yield "Gaussian, 50,000 × 6, 4 full, 10% missing", "float64", seconds(step), versus, first


def psi_rows():
    def gamma(theta):
        return gammaln(theta[0] + 1) - (theta[0] + 1) * jnp.log(-theta[1])

    def dirichlet(theta):
        return gammaln(theta + 1).sum() - gammaln((theta + 1).sum())

    rng = np.random.default_rng(0)
    shapes, concentrations = np.arange(2.0, 34, 4), rng.uniform(1, 9, (8, 10))
    draws = rng.gamma(concentrations[rng.integers(8, size=200000)])
    jobs = {
        "gamma": (
            ig.families.Gamma(),
            ig.ExponentialFamily(gamma, [1.0, -1.0], lambda x: jnp.stack([jnp.log(x), x])),
            {"shape": shapes, "rate": np.ones(8)},
            rng.gamma(shapes[rng.integers(8, size=200000)]),
        ),
        "Dirichlet(10)": (
            ig.families.Dirichlet(10),
            ig.ExponentialFamily(dirichlet, np.ones(10), jnp.log),
            {"concentration": concentrations},
            draws / draws.sum(1, keepdims=True),
        ),
    }
    for name, (built_in, bare, start, x) in jobs.items():
        named, _, answer = ours(ig.Mixture(built_in, 8), x, start, 5e8)
        step, first, same = ours(ig.Mixture(bare, 8), x, {"theta": built_in.natural(**start)}, 5e8)
        assert np.isclose(answer, same)
        yield f"{name}, 200,000 rows, 8", seconds(named), seconds(step), ratio(step, named), first


def run():
    start, end = (
        ["rows × columns, K", "dtype", "step", "against scikit-learn"],
        ["share of the matrix-product rate", "first call"],
    )
    table(
        "EM step: Gaussian mixtures",
        start + end,
        gaussian_rows([(*s, 1) for s in HEADLINE], (np.float64, np.float32), False),
        "Time per step is the slope between a short and a long fit from the same start, with no prior and no "
        "acceleration. A peer counts only if it reaches the same likelihood. The share is of NumPy's rate on a "
        "large matrix product.",
    )
    table(
        "EM step: other shapes",
        [*start, "against the fastest peer", *end],
        gaussian_rows(UNTUNED, (np.float64,), True),
    )
    table("EM step: other families", ["job", "dtype", "step", "against", "first call"], other_rows())
    table(
        "EM step: a family given only as ψ", ["job", "built in", "from ψ", "time ratio", "first call"], psi_rows()
    )
