# ---
# jupyter:
#   jupytext:
#     text_representation:
#       extension: .py
#       format_name: percent
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # A family of your own
#
# The Borel law counts all the descendants of one ancestor, itself included, when each has a Poisson(μ) number of
# children: p(x) = e^(−μx) (μx)^(x−1) / x!. It is an exponential family in T = x, with θ = log μ − μ. Its ψ needs
# Lambert's W, so let the library sum it.

# %%
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln

import infogeo as ig


def log_base(x):
    return (x - 1) * jnp.log(x) - gammaln(x + 1)


borel = ig.ExponentialFamily.from_statistic(lambda x: x, ig.Integers(1), log_base, example=[-2.0])
theta = np.array([np.log(0.6) - 0.6])
print("mean", borel.to_expectation(theta), "should be", 1 / (1 - 0.6))
print("variance", borel.metric(theta), "should be", 0.6 / (1 - 0.6) ** 3)

# %% [markdown]
# It has a sampler and can be fitted. Past θ = −1 the series diverges, and such a point is refused.

# %%
sizes = np.asarray(borel.sample(jax.random.key(0), theta, 5000))
print("fitted", ig.fit(borel, sizes).params["theta"], "true", theta)
print("θ = −0.9 is in the domain:", borel.contains([-0.9]))

# %% [markdown]
# ## With ψ in closed form
#
# The Maxwell law of speeds has h = x² and T = x². Here is a first try at its ψ, with a constant left out.
# `check` integrates the density and reports the mass.


# %%
def maxwell_with(psi):
    return ig.ExponentialFamily(
        psi, example=[-1.0], statistic=jnp.square, log_base=lambda x: jnp.where(x > 0, 2 * jnp.log(x), -jnp.inf)
    )


speeds = ig.Interval(0, np.inf)
try:
    maxwell_with(lambda theta: -1.5 * jnp.log(-theta[0])).check(support=speeds)
except ValueError as error:
    print(error)

# %% [markdown]
# That mass is √π / 4. With it, the check passes, and a mixture separates a cold gas from a hot one.

# %%
maxwell = maxwell_with(lambda theta: jnp.log(np.sqrt(np.pi) / 4) - 1.5 * jnp.log(-theta[0]))
maxwell.check(support=speeds)

velocities = np.random.default_rng(0).normal(size=(4000, 3)) * np.repeat([1.0, 3.0], [3000, 1000])[:, None]
result = ig.fit(ig.Mixture(maxwell, 2), np.linalg.norm(velocities, axis=1))
print("weights", result.params["weights"], "scales", np.sqrt(-0.5 / result.params["theta"].ravel()))
