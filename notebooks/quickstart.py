# %% [markdown]
# # Quickstart
#
# A family is one function, its log-partition ψ. Here is the gamma family, with θ = (shape − 1, −rate).

# %%
from pathlib import Path

import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
from jax.scipy.special import gammaln
from scipy.stats import multivariate_normal

import infogeo as ig


def psi(theta):
    return gammaln(theta[0] + 1) - (theta[0] + 1) * jnp.log(-theta[1])


gamma = ig.ExponentialFamily(psi, example=[1.0, -1.0], statistic=lambda x: jnp.stack([jnp.log(x), x]))

p, q = [1.5, -2.0], [4.0, -3.0]
print("Fisher metric at p:\n", gamma.metric(p))
print("KL(p‖q):", gamma.kl(p, q))

# %% [markdown]
# ## A mixture of it
#
# The waiting times between eruptions of Old Faithful fall in two groups.

# %%
here = Path(globals().get("__file__", "quickstart.py")).parent
waiting = np.loadtxt(here / "data/faithful_waiting.csv", skiprows=1)
result = ig.fit(ig.Mixture(gamma, 2), waiting)
print(f"{result.status.name} after {result.steps} passes, log-likelihood {result.log_likelihood:.3f}")
print("weights:", result.params["weights"])
print("mean waiting times:", gamma.to_expectation(result.params["theta"])[:, 1])

# %% [markdown]
# ## Why priors
#
# Ten Gaussians on a circle, from 100 points. Maximum likelihood shrinks components onto a few points. The 0-prior
# adds a tenth of a virtual observation to each component, and that is enough to stop it.

# %%
rng = np.random.default_rng(0)
angles = np.arange(10) * np.pi / 5
truth = {
    "weights": np.full(10, 0.1),
    "mean": 5 * np.column_stack([np.cos(angles), np.sin(angles)]),
    "covariance": np.tile(np.eye(2), (10, 1, 1)),
}
points = truth["mean"][rng.integers(10, size=100)] + rng.normal(size=(100, 2))

mixture, start = ig.Mixture(ig.families.MultivariateNormal(2), 10), truth | {"mean": points[:10]}
try:
    unguarded = ig.fit(mixture, points, prior=None, init=start)
except ig.CollapseError as collapse:
    unguarded = collapse.fit
prior = ig.Prior(mixture, truth | {"mean": np.zeros((10, 2)), "covariance": 13.5 * truth["covariance"]})
guarded = ig.fit(mixture, points, prior=prior, init=start)

grid = np.stack(np.meshgrid(*[np.linspace(-8.5, 8.5, 300)] * 2), axis=-1)
panels = {"Truth": truth, "Maximum likelihood": unguarded.params, "0-prior": guarded.params}
figure, axes = plt.subplots(1, 3, figsize=(12, 4.7), layout="constrained", sharey=True)
for ax, (title, params) in zip(axes, panels.items(), strict=True):
    parts = zip(params["weights"], params["mean"], params["covariance"], strict=True)
    density = sum(w * multivariate_normal.pdf(grid, mean, spread, allow_singular=True) for w, mean, spread in parts)
    widths = np.linalg.eigvalsh(params["covariance"])[:, 0] ** 0.5
    ax.contourf(*grid.transpose(2, 0, 1), density, np.linspace(0, 0.05, 21), cmap="Blues", extend="max")
    ax.scatter(*points.T, s=6, color="black")
    ax.scatter(*params["mean"][widths < 0.1].T, s=400, facecolor="none", edgecolor="crimson")
    ax.set(title=f"{title}\nnarrowest component: σ = {widths.min():.2g}", aspect="equal")

Path("figures").mkdir(exist_ok=True)
figure.savefig("figures/quickstart.png", dpi=110)
print("Saved figures/quickstart.png")
