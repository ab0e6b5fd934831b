"""The golden families, given only as ψ, and their built-in twins."""

import functools

import jax.numpy as jnp
from jax.scipy.special import gammaln, i0e, logsumexp

import infogeo as ig


def bernoulli(t):
    positive = t[0] > 0
    return jnp.where(positive, t[0], 0) + jnp.log1p(jnp.exp(jnp.where(positive, -t[0], t[0])))


def gamma(t):
    return gammaln(t[0] + 1) - (t[0] + 1) * jnp.log(-t[1])


def dirichlet(t):
    return gammaln(t + 1).sum() - gammaln((t + 1).sum())


def von_mises(t):
    square = t @ t
    kappa = jnp.sqrt(jnp.where(square < 1e-4, 1, square))
    series = square / 4 - square**2 / 64 + square**3 / 576
    return jnp.log(2 * jnp.pi) + jnp.where(square < 1e-4, series, jnp.log(i0e(kappa)) + kappa)


# name: (ψ, example, statistic)
POTENTIALS = {
    "bernoulli": (bernoulli, [0.0], None),
    "poisson": (lambda t: jnp.exp(t[0]), [0.0], None),
    "exponential": (lambda t: -jnp.log(-t[0]), [-1.0], None),
    "normal": (
        lambda t: -(t[0] ** 2) / (4 * t[1]) + jnp.log(jnp.pi / -t[1]) / 2,
        [0.0, -0.5],
        lambda x: jnp.stack([x, x**2]),
    ),
    "gamma": (gamma, [1.0, -1.0], lambda x: jnp.stack([jnp.log(x), x])),
    "beta": (dirichlet, [1.0, 1.0], lambda x: jnp.stack([jnp.log(x), jnp.log1p(-x)])),
    "dirichlet3": (dirichlet, [1.0, 1.0, 1.0], jnp.log),
    "categorical4": (lambda t: logsumexp(jnp.append(t, 0)), [0.0] * 3, lambda x: x == jnp.arange(3)),
    "von_mises": (von_mises, [1.0, 0.0], lambda x: jnp.stack([jnp.cos(x), jnp.sin(x)])),
    "inverse_gaussian": (
        lambda t: -2 * jnp.sqrt(t[0] * t[1]) - jnp.log(-2 * t[1]) / 2,
        [-1.0, -1.0],
        lambda x: jnp.stack([x, 1 / x]),
    ),
}

BUILT_IN = {
    "bernoulli": ig.families.Bernoulli(),
    "poisson": ig.families.Poisson(),
    "exponential": ig.families.Exponential(),
    "normal": ig.families.Normal(),
    "gamma": ig.families.Gamma(),
    "beta": ig.families.Beta(),
    "dirichlet3": ig.families.Dirichlet(3),
    "categorical4": ig.families.Categorical(4),
}


@functools.cache
def from_psi(name):
    return ig.ExponentialFamily(*POTENTIALS[name])
