"""What the suite reads of each family, from one compiled call, since compiling is nearly all of its cost."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

import infogeo as ig
from infogeo.families.integrated import Integrated
from infogeo.families.subfamily import Subfamily
from infogeo.families.transformed import ChangeOfVariable, Transformed
from infogeo.numerics.compiling import briefly_compiled
from infogeo.numerics.precision import Precision
from tests.families.catalogue import CASES

DRAWS, WIDE, CLUSTER = 4000, 48, 300


def quadrature(support):
    """Points and weights for the support, by double-exponential rules that owe nothing to the library."""
    if isinstance(support, np.ndarray):
        return support, np.ones(len(support))
    lower, upper = support
    if lower == -np.inf:
        x, weights = quadrature((0, np.inf))
        return np.append(1 - x, 1 + x), np.tile(weights, 2)  # split where the Laplace density bends
    t = np.arange(-3.3, 3.3, 1 / 64)
    grown = np.exp(np.pi / 2 * np.sinh(t))
    weights = grown * np.pi / 2 * np.cosh(t) / 64
    if upper == np.inf:
        return lower + grown, weights
    return lower + (upper - lower) * grown / (1 + grown), (upper - lower) * weights / (1 + grown) ** 2


def has_chart(family):
    return not isinstance(family, Subfamily) and not (isinstance(family, Integrated) and not family.over.is_bounded)


def overridden(family, hook):
    while isinstance(family, ChangeOfVariable):
        family = family.family
    return getattr(type(family), hook) is not getattr(ig.ExponentialFamily, hook)


def derivatives(family, theta):
    def gradient(theta):
        psi, eta = jax.value_and_grad(family._psi)(theta)
        return eta, (psi, eta)

    metric, (psi, eta) = jax.jacfwd(gradient, has_aux=True)(theta)
    return theta, psi, eta, metric


def overrides(family, theta):
    arguments = {"_to_expectation": (), "_metric": (), "_log_volume": ()}
    arguments |= {"_metric_product": (theta + 1,), "_metric_solve": (theta + 1,)}
    if overridden(family, "_covariance_times"):
        arguments["_covariance_times"] = family._to_expectation(theta), theta + 1
    return {
        hook: getattr(family, hook)(theta, *more) for hook, more in arguments.items() if overridden(family, hook)
    }


def densities(family, theta, x):
    return jax.vmap(lambda x: jnp.where(family._supports(x), family._log_density(theta, x), -jnp.inf))(x)


@briefly_compiled
def draw_and_derive(family, params, nodes, free):
    theta = family._natural(**params)
    spread_out = jax.vmap(family._constrain)(free) if has_chart(family) else theta * jnp.exp(free / 4)
    wide = jax.vmap(lambda point: derivatives(family, point))(jnp.vstack([theta, spread_out]))
    _, psi, eta, metric = (leaf[0] for leaf in wide)

    # The second point is that of a mixture's other cluster.
    pair, keys = (
        jnp.stack([theta, 2 * theta]),
        jax.random.split(jax.random.key(sum(family.name.encode())), (2, DRAWS)),
    )
    both = jax.vmap(jax.vmap(family._sample, (0, None)))(keys, pair).astype(theta.dtype)
    draws, clusters = both[0], jnp.concatenate(both[:, :CLUSTER])
    x = jnp.concatenate([clusters, draws] if nodes is None else [clusters, draws, nodes])
    density = jax.vmap(lambda point: densities(family, point, x))(pair)

    block = draws.reshape(DRAWS, -1).T
    gappy = jnp.concatenate([block[:, :2], jnp.full_like(block[:, :1], jnp.nan)], 1)
    kernel = family._dot_statistics(theta, gappy, True) + family._log_missing(theta, gappy)
    return {
        "theta": theta,
        "eta": eta,
        "metric": metric,
        "wide": wide,
        "params": family._params(theta),
        "inside": family._contains(theta),
        "draws": draws,
        "density": density[0, len(clusters) :],
        "clusters": clusters,
        "cluster_densities": density[:, : len(clusters)].T,
        "statistics": family._statistics(block).T,
        "definition": kernel + family._log_bases(gappy, True) - psi,
        "entropy": None if isinstance(family, Transformed) else family._entropy(theta),
        "overrides": overrides(family, theta),
        "rechart": family._constrain(family._unconstrain(theta)) if has_chart(family) else theta,
    }


@briefly_compiled
def invert_each(family, eta):
    return jax.vmap(lambda eta: family._legendre(eta, jnp.asarray(family.example, eta.dtype)))(eta)


def in_dtype(dtype, function, *arguments):
    precision = Precision.of(np.zeros(1, dtype))
    with precision.scope():
        return precision.release(function(*precision.cast(arguments)))


@functools.cache
def computed(name):
    case = CASES[name]
    params = {key: np.asarray(value, float) for key, value in case.params.items()}
    nodes = None if case.support is None else quadrature(case.support)[0]
    free = np.random.default_rng(0).uniform(-case.spread, case.spread, (WIDE, case.family.dim))
    return in_dtype(np.float64, draw_and_derive, case.family, params, nodes, free)
