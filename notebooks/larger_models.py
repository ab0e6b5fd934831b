# %% [markdown]
# # A prior inside a larger model
#
# ## NumPyro
#
# Twelve groups of counts share a conjugate prior, whose reference and strength are inferred with their rates.

# %%
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import optax

import infogeo as ig
from infogeo.numpyro import as_distribution

rng, poisson = np.random.default_rng(0), ig.families.Poisson()
counts = rng.poisson(rng.gamma(8.5, 1 / 2, 12), (5, 12))


def model():
    centre = numpyro.sample("centre", dist.LogNormal(1, 1))
    strength = numpyro.sample("strength", dist.LogNormal(0, 1))
    with numpyro.plate("groups", 12):
        theta = numpyro.sample("theta", as_distribution(ig.Prior(poisson, {"rate": centre}, strength)))
    numpyro.factor("counts", poisson.log_prob(theta, counts).sum())


sampler = numpyro.infer.MCMC(numpyro.infer.NUTS(model), num_warmup=300, num_samples=1000, progress_bar=False)
sampler.run(jax.random.key(0))
draws = sampler.get_samples()
print(f"centre {draws['centre'].mean():.1f} (drawn at 4), strength {draws['strength'].mean():.1f} (drawn at 2)")

# %% [markdown]
# ## Equinox
#
# A network predicts a normal distribution at each input. `constrain` keeps its outputs in the domain. The prior
# stops the variance from collapsing onto single rows, and Optax trains its reference along with the weights.

# %%
normal = ig.families.Normal()
inputs = np.linspace(-2, 2, 40)[:, None]
targets = np.sin(2 * inputs[:, 0]) + 0.2 * rng.standard_normal(40)


class Forecaster(eqx.Module):
    network: eqx.nn.MLP
    reference: jax.Array

    def __call__(self, inputs):
        return normal.constrain(jax.vmap(self.network)(inputs))

    def loss(self):
        theta, prior = self(inputs), ig.Prior(normal, normal.constrain(self.reference), strength=0.02)
        return jnp.mean(prior.penalty(theta) - normal.log_prob(theta, targets))


@eqx.filter_jit
def step(forecaster, state):
    updates, state = optimiser.update(eqx.filter_grad(Forecaster.loss)(forecaster), state)
    return eqx.apply_updates(forecaster, updates), state


forecaster = Forecaster(eqx.nn.MLP(1, 2, 32, 2, jnp.tanh, key=jax.random.key(1)), jnp.zeros(2))
optimiser = optax.adam(0.01)
state = optimiser.init(eqx.filter(forecaster, eqx.is_array))
for _ in range(1000):
    forecaster, state = step(forecaster, state)
widths = np.sqrt(normal.params(forecaster(inputs))["variance"])
print(f"predicted standard deviations from {widths.min():.2f} to {widths.max():.2f} (drawn at 0.2)")
