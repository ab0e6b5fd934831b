# %% [markdown]
# # Maximum entropy and alternating projections
#
# Of all the dice with a given mean, the one of greatest entropy is the e-projection of the fair die on the m-flat
# set of dice with that mean.

# %%
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import infogeo as ig

faces = np.arange(1, 7)
figure, (dice, turns) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
for mean in (2, 3.5, 4.5, 5.5):
    dice.plot(faces, ig.max_entropy(faces, mean).probabilities, "o-", label=f"mean {mean}")
dice.set(xlabel="face", ylabel="probability")
dice.legend()

# η holds the probabilities of the first five faces.
loaded = ig.MFlat(ig.families.Categorical(6), faces[:5] - 6, 4.5 - 6)
print("As a projection:", loaded.family.params(ig.e_project(np.zeros(5), loaded).point)["probability"])

# %% [markdown]
# Each of these two moments is possible alone, but a die with mean 3.5 has a mean square of at least 12.5.

# %%
try:
    ig.max_entropy(np.column_stack([faces, faces**2]), [3.5, 12.4])
except ValueError as error:
    print(error)

# %% [markdown]
# Projecting in turn on two sets never raises the divergence between them, but it need not find their closest pair.
# The normals with E[x²] = 5 and those with variance 1 meet at N(±2, 1), yet N(0, 1) is a fixed point.

# %%
normal = ig.families.Normal()
data, model = ig.MFlat(normal, [0, 1], 5), ig.EFlat(normal, [0, -0.5], [1, 0])
for mean in (0, 1e-9, 1e-4, 0.5):
    result = ig.alternate(data, model, normal.natural(mean=mean, variance=1), tol=0, max_steps=18)
    turns.plot(result.trace, label=f"from N({mean:g}, 1)")
turns.set(xlabel="pairs of projections", ylabel="KL(s‖p)")
turns.legend()

Path("figures").mkdir(exist_ok=True)
figure.savefig("figures/maximum_entropy.png", dpi=150)
