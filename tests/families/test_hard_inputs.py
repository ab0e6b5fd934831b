"""Inputs on which such libraries go wrong, through every interface, for built-in families and for a bare ψ.

A case is one function with rows of (arguments, truth). Only the quick cases in a few modes run by default.
"""

import functools
import itertools
import re
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from jax.scipy.special import gammaln, logsumexp
from numpy.testing import assert_allclose
from scipy import special, stats

import infogeo as ig
from infogeo import families as f
from tests.potentials import BUILT_IN, from_psi

F32, F64, KEY = np.float32, np.float64, jax.random.key(0)


class Mode(NamedTuple):
    interface: str
    dtype: Any
    x64: bool

    def __str__(self):
        return f"{self.interface}-{self.dtype.__name__}-x64{'on' if self.x64 else 'off'}"


# With 64-bit mode off, only NumPy can hold a float64.
MODES = [
    Mode(*mode)
    for mode in itertools.product(["numpy", "jax", "jit", "vmap"], [F64, F32], [False, True])
    if mode[0] == "numpy" or mode[1:] != (F64, False)
]
PLAIN, TRACED = Mode("numpy", F64, False), Mode("jit", F32, False)


class Refused(NamedTuple):
    """An error, or NaN and a warning, that matches `cause`; NaN under a transform. `unless` is right too."""

    cause: str
    unless: Any = None


class Case(NamedTuple):
    """`call(family, *arguments)` must give each row's truth: a value, a `Refused`, or a function of the arguments.

    A row may add what float32 must give instead. `rtol` is for float64 and float32.
    """

    family: str
    call: Callable
    rows: list
    rtol: tuple = (1e-6, 1e-4)
    atol: tuple = (0, 0)
    quick: tuple = (PLAIN,)


def plane_normal(t):
    a, b, c = -2 * t[2], -t[3], -2 * t[4]
    det = a * c - b * b
    return (c * t[0] ** 2 - 2 * b * t[0] * t[1] + a * t[1] ** 2) / (2 * det) - jnp.log(det) / 2


def sphere(t):
    square = t @ t
    kappa = jnp.sqrt(jnp.where(square < 1e-4, 1, square))
    far = kappa + jnp.log(-jnp.expm1(-2 * kappa) / (2 * kappa))
    return jnp.log(4 * jnp.pi) + jnp.where(square < 1e-4, square / 6 - square**2 / 180, far)


def log_factorial_base(x):
    return -gammaln(x + 1)


def softplus_family():
    return ig.ExponentialFamily(lambda t: jnp.logaddexp(t[0], 0), [0.0])


def own(psi, example, **more):
    return lambda: ig.ExponentialFamily(psi, example, **more)


FAMILIES = {
    name: {"built-in": functools.partial(BUILT_IN.get, name), "psi": functools.partial(from_psi, name)}
    for name in BUILT_IN
} | {
    "counts": {"built-in": f.Poisson, "psi": own(lambda t: jnp.exp(t[0]), [0.0], log_base=log_factorial_base)},
    "unit normal": {
        "built-in": f.NormalKnownVariance,
        "psi": own(lambda t: t @ t / 2, [0.0], log_base=lambda x: -(x**2 + np.log(2 * np.pi)) / 2),
    },
    "plane normal": {"built-in": lambda: f.MultivariateNormal(2), "psi": own(plane_normal, [0, 0, -0.5, 0, -0.5])},
    "sphere": {"built-in": lambda: f.VonMisesFisher(3), "psi": own(sphere, np.zeros(3))},
    "sphere768": {"built-in": lambda: f.VonMisesFisher(768)},
    "simplex": {
        "built-in": lambda: f.Dirichlet(3),
        "psi": own(from_psi("dirichlet3").potential.function, np.ones(3), statistic=jnp.log),
    },
    "careless coin": {
        "psi": softplus_family,
        "log1p": own(lambda t: jnp.log1p(jnp.exp(t[0])), [0.0]),
        "flat": lambda: ig.DuallyFlat(lambda t: jax.nn.softplus(t[0]), [0.0]),
    },
    "careless part": {
        "product": lambda: ig.Product(softplus_family(), f.Normal()),
        "copies": lambda: ig.Independent(softplus_family(), 70),
        "subfamily": lambda: ig.Subfamily(ig.Independent(softplus_family(), 2), [0, 0], [[1], [1]]),
        "chart": lambda: softplus_family().reparametrize(lambda u: u, [0.0]),
    },
    "quartic": {"psi": own(lambda t: t[0] ** 4 - t[0] ** 2, [2.0])},
    "concave tail": {"psi": own(lambda t: 9 * t[0] ** 2 - jnp.exp(t[0]), [0.0])},
    "free logits": {"psi": own(logsumexp, np.zeros(3))},
    "kinked coin": {"psi": own(lambda t: jnp.maximum(t[0], 0) + jnp.log1p(jnp.exp(-jnp.abs(t[0]))), [1.0])},
    "none": {"": lambda: None},
}


def method(name):
    return lambda family, *arguments: getattr(family, name)(*arguments)


def both_ways(p, q, truth, *single):
    return [((p, q), truth, *single), ((q, p), truth, *single)]


def precisely(function):
    """A truth from mpmath, at the arguments as they were rounded."""

    def truth(*arguments):
        with mpmath.workdps(60):
            return float(function(*(mpmath.mpf(float(np.ravel(each)[0])) for each in arguments)))

    return truth


def softplus(t):
    return mpmath.log1p(mpmath.exp(t))


def coin_variance(theta, *_):
    return special.expit(theta[0]) * special.expit(-theta[0])


def first_entry(name):
    """That method where the first parameter is given and the others are the example's."""

    def call(family, first, *more):
        xp = np if isinstance(first, np.ndarray) else jnp
        return getattr(family, name)(
            xp.concatenate([first, family.example[1:].astype(first.dtype)]), *more
        ).ravel()[0]

    return call


def gamma(shape, mean):
    return [shape - 1, -shape / mean]


def normal2(mean, covariance):
    precision = np.linalg.inv(covariance)
    return [*(precision @ mean), -precision[0, 0] / 2, -precision[0, 1], -precision[1, 1] / 2]


def normal_distance(p, q):
    (m, s), (n, t) = ((-x[..., 0] / (2 * x[..., 1]), np.sqrt(-0.5 / x[..., 1])) for x in (p, q))
    return np.sqrt(8) * np.arcsinh(np.sqrt(((m - n) ** 2 / 2 + (s - t) ** 2) / (4 * s * t)))


def normal_metric(p):
    mean, variance = -p[..., 0] / (2 * p[..., 1]), -0.5 / p[..., 1]
    entries = [np.ones_like(mean), 2 * mean, 2 * mean, 4 * mean**2 + 2 * variance]
    return (variance[..., None] * np.stack(entries, -1)).reshape(*mean.shape, 2, 2)


def covariance_slope(family, covariance):
    def squared(covariance):
        precision = jnp.linalg.inv((covariance + covariance.T) / 2)
        p = jnp.append(jnp.zeros(2, precision.dtype), -precision[[0, 1, 1], [0, 0, 1]] * F32([0.5, 1, 0.5]))
        return family.squared_distance(p, jnp.asarray(normal2([0, 0], np.diag([np.e, 1])), p.dtype))

    return jax.grad(squared)(covariance)


def mean_slope(differentiate):
    return lambda family, p, q: differentiate(family.distance, 1)(p, q)[0]


def corner_scores(family, theta):
    draws = f.Dirichlet(3).sample(KEY, theta, 1000)
    return 1.0 * (abs(family.log_prob(theta, draws)) < np.inf).all() * ((draws.max(1) > 0.999).mean() > 0.9)


def jeffreys(family, theta):
    return ig.Prior(family, theta, 0.0)


def die(_, features, targets):
    return ig.max_entropy(features, targets).probabilities


FACES = np.arange(1.0, 7)
LOADED = [0.054353, 0.078772, 0.114160, 0.165447, 0.239774, 0.347494]
QUANTILES = stats.norm.ppf((np.arange(100) + 0.5) / 100)
BATCHES = [-np.random.default_rng(0).uniform(0.3, 3, (2, *shape, 2)) for shape in [(0,), (1,), (2,), (3, 4)]]
TAILS = [[t] for t in (15.0, -15, 17, 25, 30, -30, 38, 40, -40, 80, -80)]
CLOSE = [([1.0], [1 + step]) for step in (2.0**-30, 2.0**-15, 0)] + [([50.0], [-50.0])]
STRETCH, SHIFT, EYE = np.array([[2.0, 1], [-5, 0.3]]), np.array([10.0, -7]), np.eye(2)
ORIGIN = normal2([0, 0], EYE)
INVERSE = [[6.899689, -10.349534], [-10.349534, 20.024300]]
LOST, IMPROPER = "digits|derivative", Refused("improper prior")
GAMMA_MEAN = [special.digamma(2) - np.log(3), 2 / 3]

CASES = {
    # Shapes
    "a column of data": Case(
        "normal",
        method("log_prob"),
        [(([0, -0.5], x), stats.norm.logpdf(QUANTILES)) for x in (QUANTILES, QUANTILES[:, None])],
    ),
    "batches of metrics": Case("normal", method("metric"), [((p,), normal_metric) for p, _ in BATCHES]),
    "batches of distances": Case("normal", method("distance"), [(b, normal_distance) for b in BATCHES], quick=()),
    # The edge of the support
    "beta at 0": Case("beta", method("log_prob"), [(([0, 4], 0), np.log(5))]),
    "gamma at 0": Case(
        "gamma",
        method("log_prob"),
        [(([0, -2], 0), np.log(2)), (([1, -1], 0), -np.inf), (([-0.5, -1], 0), np.inf)],
    ),
    "draws in the corners": Case("simplex", corner_scores, [((np.full(3, -0.999),), 1)]),
    # Moments
    "loaded die": Case(
        "none",
        die,
        [
            ((FACES, [4.5]), LOADED),
            ((1e8 * FACES, [4.5e8]), LOADED),
            ((np.column_stack([FACES, FACES]), [4.5, 4.5]), LOADED),
            ((FACES, [6]), Refused("boundary", np.eye(6)[5])),
            ((FACES, [6.5]), Refused("infeasible")),
            ((np.column_stack([FACES, FACES**2]), [3.5, 12.4]), Refused("No distribution")),
        ],
        atol=(1e-6, 2e-6),
        quick=(),
    ),
    "nearly a six": Case(
        "none",
        lambda _, *given: ig.max_entropy(*given).theta,
        [((FACES, [5.999999]), 13.815512, Refused("boundary", -np.log(6 - F32(5.999999))))],
        rtol=(1e-6, 0.03),  # float32 holds the gap to 6 in two steps
        quick=(),
    ),
    "no such normal": Case("normal", method("to_natural"), [(([2, 3],), Refused("No distribution"))]),
    "a certain coin": Case("bernoulli", method("to_natural"), [(([0],), Refused("boundary"))]),
    "no such gamma": Case("gamma", method("to_natural"), [(([0.1, 1],), Refused("No distribution"))]),
    # Extreme parameters and close points
    "coin's tails": Case(
        "bernoulli",
        method("metric"),
        [((t,), coin_variance) for t in TAILS] + [(([t],), coin_variance, Refused(LOST, 0)) for t in (700, -700)],
    ),
    "careless tails": Case(
        "careless coin",
        method("metric"),
        [((t,), Refused(LOST, coin_variance)) for t in [*TAILS, [400.0]]] + [(([3.0],), coin_variance)],
        rtol=(1e-4, 0.02),
        quick=(PLAIN, TRACED),
    ),
    "careless natural gradient": Case(
        "careless coin",
        method("natural_gradient"),
        [((t, [1.0]), Refused(LOST, lambda t, _: 1 / coin_variance(t))) for t in TAILS],
        rtol=(1e-4, 0.02),
        quick=(),
    ),
    "careless connection": Case(
        "careless coin",
        method("christoffel"),
        [((t,), Refused(LOST, lambda t: -np.tanh(t[0] / 2) / 2)) for t in TAILS],
        rtol=(1e-4, 0.02),
        quick=(),
    ),
    "tails of a careless part": Case(
        "careless part",
        lambda family, theta: first_entry("metric")(family, theta) / len(getattr(family, "basis", [1])),
        [((t,), Refused(LOST, coin_variance)) for t in TAILS] + [(([3.0],), coin_variance)],
        rtol=(1e-4, 0.02),
    ),
    "close counts": Case(
        "poisson",
        method("kl"),
        [(pq, precisely(lambda p, q: mpmath.exp(p) * (mpmath.expm1(q - p) - (q - p)))) for pq in CLOSE],
    ),
    "close coins": Case(
        "bernoulli",
        method("kl"),
        [(pq, precisely(lambda p, q: softplus(q) - softplus(p) - (q - p) / (1 + mpmath.exp(-p)))) for pq in CLOSE],
    ),
    "distance of close coins": Case(
        "bernoulli", method("distance"), [*both_ways([0], [2.0**-28], 2.0**-29), (([1], [1]), 0)], quick=()
    ),
    "distance of close normals": Case(
        "normal",
        method("distance"),
        [*both_ways([0, -0.5], [2.0**-30, -0.5], 2.0**-30), (([0.3, -0.5],) * 2, 0)],
        quick=(),
    ),
    "a sharp sphere": Case(
        "sphere", method("to_natural"), [(([0, 0, 0.9998],), [0, 0, 5000])], rtol=(1e-6, 2e-3), quick=()
    ),
    "a wide sphere's mode": Case(
        "sphere768",
        method("log_prob"),
        [((k * np.eye(768)[0], np.eye(768)[0]), truth) for k, truth in [(10, 1468.656052), (5000, 2576.180912)]],
        rtol=(1e-9, 1e-6),
    ),
    "a wide sphere's mean": Case(
        "sphere768",
        lambda family, theta: family.to_expectation(theta)[0],
        [((k * np.eye(768)[0],), truth) for k, truth in [(10, 0.01301863), (5000, 0.92623007)]],
    ),
    "huge counts": Case(
        "counts",
        method("log_prob"),
        [
            (
                ([np.log(n)], n),
                Refused("digits", precisely(lambda t, n: t * n - mpmath.exp(t) - mpmath.loggamma(n + 1))),
            )
            for n in (1e3, 1e6, 1e9, 1e12, 1e15)
        ],
        rtol=(2e-5, 0.02),
    ),
    "far from the origin": Case(
        "unit normal",
        method("log_prob"),
        [(([m], m + 1), Refused("digits", lambda t, x: stats.norm.logpdf(x - t[0]))) for m in (1e2, 1e4, 1e6, 1e9)],
        rtol=(2e-5, 0.02),
    ),
    "gamma there and back": Case(
        "gamma",
        lambda family, theta: family.to_natural(family.to_expectation(theta)),
        [((t,), lambda t: t) for t in ([-0.95, -1], [-0.99, -100])]
        + [(([9999, -0.01],), lambda t: t, Refused("moments|digits", lambda t: t))],
        rtol=(1e-6, 0.02),  # E[log x] tells a shape of 10⁴ only in its sixth digit
        quick=(),
    ),
    "dirichlet there and back": Case(
        "dirichlet3",
        lambda family, theta: family.to_natural(family.to_expectation(theta)) + 1,
        [(([-0.99, 0, 499],), lambda t: t + 1)],
        rtol=(1e-6, 2e-3),
        quick=(),
    ),
    # A wrong ψ
    "metric where not convex": Case("quartic", method("metric"), [(([0],), Refused("not convex"))], quick=MODES),
    "KL where not convex": Case("quartic", method("kl"), both_ways([0], [0.5], Refused("not convex"))),
    "a steep concave tail": Case("concave tail", method("psi"), [(([t],), Refused("not convex")) for t in (3, 40)]),
    "redundant metric": Case("free logits", method("metric"), [(([0, 0, 0],), np.eye(3) / 3 - 1 / 9)]),
    "redundant KL": Case(
        "free logits",
        method("kl"),
        [(([0, 0, 0], np.log([2, 3, 5])), stats.entropy([1, 1, 1], [2, 3, 5]))]
        + [
            (([t, 0.3, -1], [0, 0, 0]), lambda p, _: stats.entropy(special.softmax(p), [1, 1, 1]))
            for t in range(10, 45)
        ],
        quick=(PLAIN, TRACED),
    ),
    "redundant inverse": Case(
        "free logits", method("natural_gradient"), [(([0, 0, 0], [1, 0, 0]), Refused("not minimal"))]
    ),
    "negative shape": Case("gamma", method("psi"), [(([-1.5, -1],), Refused("outside the domain"))]),
    "a kink": Case("kinked coin", method("to_expectation"), [(([0],), Refused("derivative", 0.5))]),
    "an overflow": Case("careless coin", method("to_expectation"), [(([800],), Refused("not finite", 1))]),
    # Gradients
    "slope with a gap": Case(
        "unit normal",
        lambda family, theta, x: jax.grad(lambda theta: family.log_prob(theta, x).sum())(theta),
        [(([0], [1, np.nan, 3]), 4)],
        quick=(TRACED,),
    ),
    "slope of KL at equal points": Case(
        "gamma", lambda family, p: jax.grad(family.kl)(p, p), [(([1, -3],), 0)], atol=(1e-14, 1e-6), quick=(TRACED,)
    ),
    "slope of a squared distance at equal points": Case(
        "gamma", lambda family, p: jax.grad(family.squared_distance)(p, p), [(([1, -3],), 0)], quick=()
    ),
    "the uniform sphere": Case(
        "sphere",
        lambda family, theta: jax.grad(family.psi)(theta) + family.metric(theta),
        [(([0, 0, 0],), np.eye(3) / 3)],
        quick=(TRACED,),
    ),
    **{
        f"{differentiate.__name__} of {name}": Case(family, call, [row], quick=())
        for differentiate in (jax.jacrev, jax.jacfwd)
        for name, family, call, row in [
            ("to_natural", "gamma", lambda g, eta, d=differentiate: d(g.to_natural)(eta), ((GAMMA_MEAN,), INVERSE)),
            ("a distance", "normal", mean_slope(differentiate), (([0, -0.5], [3, -0.5]), 0.6859943)),
        ]
    },
    "slope in a covariance": Case(
        "plane normal", covariance_slope, [((EYE,), np.diag([-1, 0]))], atol=(1e-6, 1e-4), quick=()
    ),
    # Jeffreys' prior
    **{
        f"Jeffreys' mass of {name}": Case(name, lambda *given: jeffreys(*given).log_normalizer(), [row], quick=())
        for name, row in [
            ("bernoulli", (([0],), np.log(np.pi))),
            ("poisson", (([0],), IMPROPER)),
            ("normal", (([0, -0.5],), IMPROPER)),
        ]
    },
    "Jeffreys' draws": Case(
        "poisson", lambda *given: jeffreys(*given).sample(KEY, 3), [(([0],), IMPROPER)], quick=()
    ),
    "negative strength": Case(
        "poisson",
        lambda family, theta, strength: ig.Prior(family, theta, strength).log_density(theta),
        [(([0], -1), Refused("at least 0"))],
    ),
    # Far pairs
    "far gammas": Case(
        "gamma",
        method("distance"),
        both_ways(gamma(2, 1), gamma(5, 3), 1.931393)
        + both_ways(gamma(50, 1), gamma(50, 100), 9.172770)
        + both_ways(gamma(0.2, 0.01), gamma(50, 100), 7.591257),
        rtol=(3e-7, 1e-4),
    ),
    "a far midpoint": Case(
        "gamma",
        method("geodesic"),
        [((gamma(50, 1), gamma(50, 100), 0.5), gamma(0.500055, 10))],
        rtol=(2e-6, 1e-3),
        quick=(),
    ),
    "far betas": Case("beta", method("distance"), both_ways([-0.9, 49], [49, -0.9], 5.449322), quick=()),
    "far dirichlets": Case(
        "dirichlet3",
        method("distance"),
        both_ways([0, 1, 2], [3, 0, 1], 2.384282) + both_ways([-0.9, 19, 2], [39, -0.8, 99], 8.460095),
        quick=(),
    ),
    "far plane normals": Case(
        "plane normal",
        method("distance"),
        both_ways(ORIGIN, normal2([3, 0], EYE), 2.612400)
        + both_ways(ORIGIN, normal2([1000, 0], EYE), 18.557830, Refused("no geodesic|derivative", 18.557830))
        + both_ways(ORIGIN, normal2([0, 0], 1e8 * EYE), 18.420681, Refused("no geodesic|derivative", 18.420681))
        + both_ways(*(normal2(SHIFT + STRETCH @ [m, 0], STRETCH @ STRETCH.T) for m in (0, 3)), 2.612400),
        rtol=(3e-7, 1e-3),
        quick=(),
    ),
}


@functools.cache
def built(name, kind):
    return FAMILIES[name][kind]()


def through(interface, function):
    if interface == "vmap":
        batched = jax.jit(jax.vmap(function))
        return lambda *arguments: batched(*(np.stack([each, each]) for each in arguments))[1]
    if interface == "numpy":
        return function
    function = jax.jit(function) if interface == "jit" else function
    return lambda *arguments: function(*map(jnp.asarray, arguments))


def check_row(case, mode, run, arguments, truth, refusable):
    single, traced = mode.dtype is F32, mode.interface in ("jit", "vmap")
    arguments = [np.asarray(each, mode.dtype) for each in arguments]
    cause, truth = truth if isinstance(truth, Refused) else (None, truth)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            result = np.asarray(run(*arguments))
        except ValueError as error:
            if cause and refusable(truth) and re.search(cause, str(error)):
                return
            raise
    said = " ".join(str(warning.message) for warning in caught)
    assert re.search(cause, said) if said and cause else not said, f"{arguments}: {said}"
    if cause and refusable(truth) and np.isnan(result).all():
        assert traced or said, f"{arguments}: a silent NaN"
        return
    assert truth is not None, f"{arguments} gave {result}"
    truth = truth(*(each.astype(F64) for each in arguments)) if callable(truth) else truth
    assert_allclose(result, truth, case.rtol[single], case.atol[single], equal_nan=False, err_msg=str(arguments))


def differentiates(name):
    """JAX's own transforms cut NumPy's float64 to float32 while 64-bit mode is off."""
    return name.startswith(("slope", "jac", "the uniform"))


@pytest.mark.parametrize(
    "name, kind, mode",
    [
        pytest.param(name, kind, mode, marks=() if mode in case.quick else pytest.mark.exhaustive)
        for name, case in CASES.items()
        for kind in FAMILIES[case.family]
        for mode in MODES
        if not (differentiates(name) and mode == PLAIN)
    ],
    ids=str,
)
def test_hard_input(name, kind, mode):
    case = CASES[name]

    def refusable(truth):
        """A built-in family in float64 has no excuse."""
        return truth is None or kind != "built-in" or mode.dtype is F32

    with jax.enable_x64(mode.x64):
        run = through(mode.interface, functools.partial(case.call, built(case.family, kind)))
        for arguments, *truths in case.rows:
            check_row(case, mode, run, arguments, truths[-1 if mode.dtype is F32 else 0], refusable)


@pytest.fixture(autouse=True)
def _release_programs_between_cases(request, seen=[None]):  # noqa: B006
    name = request.node.callspec.params.get("name")
    if request.node.get_closest_marker("exhaustive") and name != seen[0]:
        jax.clear_caches()
    seen[0] = name


@pytest.mark.parametrize("x64", [False, pytest.param(True, marks=pytest.mark.exhaustive)])
@pytest.mark.parametrize(
    "psi, error, message",
    [
        (lambda t: np.exp(t[0]), TypeError, "JAX-traceable"),
        (lambda t: special.gammaln(t[0] + 2), TypeError, "JAX-traceable"),
        (lambda t: t[0] ** 2 if t[0] > 0 else 0.0, TypeError, "JAX-traceable"),
        (lambda t: jnp.append(t, t), ValueError, "scalar"),
        (lambda t: -jnp.exp(t[0]), ValueError, "not convex"),
        (lambda t: -jnp.log(t[0]), ValueError, "not finite"),
        (lambda t: jnp.maximum(t[0], 0) + jnp.log1p(jnp.exp(-jnp.abs(t[0]))), ValueError, "derivative.*wrong"),
        (lambda t: jnp.where(t[0] == 0, 0, jnp.log(jnp.cosh(t[0]))), ValueError, "derivative.*wrong"),
    ],
)
def test_a_faulty_psi_is_refused_when_built_or_else_is_nan(psi, error, message, x64):
    with jax.enable_x64(x64):
        for example in (np.zeros(1), jnp.zeros(1, F32)):
            with pytest.raises(error, match=message):
                ig.ExponentialFamily(psi, example)
        try:
            assert np.isnan(jax.jit(lambda theta: ig.ExponentialFamily(psi, theta).psi(theta))(jnp.zeros(1)))
        except error as raised:
            assert re.search(message, str(raised))
