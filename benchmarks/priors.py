"""A conjugate prior's log-density and gradient, against the same density written with NumPyro's distributions."""

import jax
import jax.numpy as jnp
import numpy as np

import infogeo as ig
from benchmarks.harness import installed, ratio, table, timed

STRENGTH, CALLS = 70.0, 50


def cases(dist):
    """Each gives the prior, how many points to take, and the normalised log-density of one θ by NumPyro."""

    def poisson(theta):
        return dist.Gamma(2 * STRENGTH + 0.5, STRENGTH).log_prob(jnp.exp(theta[0])) + theta[0]

    def categorical(theta):
        logs = jax.nn.log_softmax(jnp.append(theta, 0))
        return dist.Dirichlet(jnp.full(10, STRENGTH / 10 + 0.5)).log_prob(jnp.exp(logs)) + logs.sum()

    def normal(theta):
        variance = -0.5 / theta[1]
        density = dist.InverseGamma(STRENGTH / 2, STRENGTH / 2).log_prob(variance)
        density += dist.Normal(0, jnp.sqrt(variance / STRENGTH)).log_prob(theta[0] * variance)
        return density + jnp.log(2 * variance**3)

    def gaussian(size):
        def density(theta):
            lower = jnp.zeros((size, size)).at[np.tril_indices(size)].set(theta[size:])
            precision = -(lower + lower.T)
            root = jnp.linalg.cholesky(precision)
            wishart = dist.Wishart(STRENGTH, scale_tril=jnp.eye(size) / STRENGTH**0.5).log_prob(precision)
            linear = dist.MultivariateNormal(jnp.zeros(size), scale_tril=root / STRENGTH**0.5).log_prob(
                theta[:size]
            )
            return wishart + linear + size * np.log(2)

        return density

    def around_example(family):
        return ig.Prior(family, family.example, STRENGTH)

    yield "Poisson", ig.Prior(ig.families.Poisson(), {"rate": 2.0}, STRENGTH), poisson, (1, 10_000)
    yield "Categorical(10)", around_example(ig.families.Categorical(10)), categorical, (1, 10_000)
    yield "Normal", around_example(ig.families.Normal()), normal, (1, 10_000)
    for size in (8, 64):
        yield (
            f"MultivariateNormal({size})",
            around_example(ig.families.MultivariateNormal(size)),
            gaussian(size),
            (1,),
        )


def time_calls(density, points):
    """Many evaluations in one program, as a sampler makes them, so that dispatch is not what is timed."""
    both = jax.value_and_grad(lambda theta: density(theta).sum())
    compiled = jax.jit(lambda points: jax.lax.map(both, points))
    return timed(lambda: jax.block_until_ready(compiled(points)), repeats=20, budget=0.5)


def rows(dist):
    for name, prior, theirs, counts in cases(dist):
        normalizer = prior.log_normalizer()
        for count in counts:
            noise = np.random.default_rng(0).normal(0, 0.01, (CALLS, count, prior.dim))
            points = (
                jnp.asarray(prior.reference + noise).squeeze(1)
                if count == 1
                else jnp.asarray(prior.reference + noise)
            )
            ours = time_calls(lambda theta, prior=prior, shift=normalizer: prior.log_density(theta) - shift, points)
            other = time_calls(theirs if count == 1 else jax.vmap(theirs), points)
            for found, expected in zip(ours.result, other.result, strict=True):
                np.testing.assert_allclose(found, expected, rtol=1e-8, atol=1e-8)
            each = (f"{timing.best / CALLS * 1e6:.4g} µs" for timing in (ours, other))
            yield name, count, *each, ratio(other.best, ours.best), "≥ 1×", ours.first_call


def largest_program():
    family = ig.families.MultivariateNormal(64)
    density = jax.jit(jax.value_and_grad(ig.Prior(family, family.example, STRENGTH).log_density))
    used = density.lower(family.example).compile().memory_analysis().temp_size_in_bytes
    fisher = 8 * family.dim**2
    assert used < fisher / 10
    yield f"{used / 1e6:.2f} MB", f"{fisher / 1e6:.1f} MB"


def run():
    with jax.enable_x64(True):
        if dist := installed("numpyro.distributions"):
            header = ["family", "points", "infogeo", "NumPyro", "ratio", "target", "first call"]
            table("A conjugate prior's value and gradient, float64", header, rows(dist))
        table("A 64-dimensional Gaussian's prior", ["working memory", "its Fisher matrix"], largest_program())
