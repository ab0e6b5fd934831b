# %% [markdown]
# # Priors, and the collapse of mixtures
#
# Three numbers shape a prior: its strength, δ for the divergence, and α for the tails. Here they act on a Poisson
# rate around 3.

# %%
import warnings
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import infogeo as ig

figure, (shapes, *panels) = plt.subplots(1, 3, figsize=(13, 4), layout="constrained")
rates = np.linspace(0.05, 12, 300)
for name, delta, alpha in [("conjugate", 0, 1), ("entropic", 1, 1), ("heavy-tailed", 0, 0.3)]:
    prior = ig.Prior(ig.families.Poisson(), {"rate": 3.0}, 2.0, delta, alpha)
    shapes.semilogy(rates, np.exp(prior.log_density({"rate": rates}) - prior.log_normalizer()), label=name)
shapes.set(xlabel="rate", ylabel="density", ylim=(1e-5, 1))
shapes.legend()

# %% [markdown]
# Ten Gaussians on a circle and 100 rows, after Snoussi's "The geometry of prior selection". Maximum likelihood
# shrinks components onto two or three rows. A conjugate prior worth one row in all keeps every one of them wide.

# %%
rng = np.random.default_rng(0)
angles = 2 * np.pi * rng.integers(10, size=100) / 10
x = 5 * np.column_stack([np.cos(angles), np.sin(angles)]) + rng.standard_normal((100, 2))
mixture = ig.Mixture(ig.families.MultivariateNormal(2), 10)
start = {"mean": x[:10], "covariance": np.eye(2)}
prior = ig.Prior(mixture, {"mean": 0.0, "covariance": 13.5 * np.eye(2)}, strength=1.0)
grid = np.stack(np.meshgrid(*2 * [np.linspace(-9, 9, 200)]), -1)

for panel, name, given in zip(panels, ["maximum likelihood", "conjugate prior"], [None, prior], strict=True):
    try:
        with warnings.catch_warnings(action="ignore", category=ig.FitWarning):
            result = ig.fit(mixture, x, prior=given, init=start)
    except ig.CollapseError as error:
        result = error.fit
    narrowest = np.linalg.eigvalsh(result.params["covariance"]).min()
    print(f"{name}: {result.status.name}, least eigenvalue {narrowest:.2g}")
    density = result.log_prob(grid.reshape(-1, 2)).reshape(grid.shape[:2])
    panel.contourf(grid[..., 0], grid[..., 1], density, np.linspace(-9, -1, 17), extend="both")
    panel.plot(*x.T, "w.", markersize=3)
    panel.set(title=name, aspect="equal")
Path("figures").mkdir(exist_ok=True)
figure.savefig("figures/priors.png", dpi=150)
