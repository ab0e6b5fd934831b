# %% [markdown]
# # Three ways between two gamma distributions
#
# Both ends have shape 50, and their means are 1 and 100. The e-geodesic keeps the shape, and the m-geodesic mixes
# the moments. The shortest path first widens the distribution, since a wide one is cheap to move.

# %%
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import infogeo as ig

gamma = ig.families.Gamma()
p, q = gamma.natural(shape=50, rate=[50, 0.5])
print(f"Fisher–Rao distance: {gamma.distance(p, q):.6f}")

# %%
figure, (paths, curvature) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
times = (1 + np.tanh(np.linspace(-6, 6, 201))) / 2
for delta, name in [(0, "e-geodesic"), (0.5, "Fisher–Rao"), (1, "m-geodesic")]:
    params = gamma.params(gamma.geodesic(p, q, times, delta))
    paths.loglog(params["shape"] / params["rate"], params["shape"], label=f"{name}, δ = {delta}")
paths.set(xlabel="mean", ylabel="shape")
paths.legend()

# %% [markdown]
# The curvature depends on the shape alone. It tends to the normal family's −1 as the shape grows.

# %%
shapes = np.logspace(-2, 2, 100)
curvature.semilogx(shapes, gamma.scalar_curvature(gamma.natural(shape=shapes, rate=1)))
curvature.set(xlabel="shape", ylabel="scalar curvature")
Path("figures").mkdir(exist_ok=True)
figure.savefig("figures/geometry.png", dpi=150)
