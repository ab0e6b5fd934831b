# %% [markdown]
# # Latent classes with missing cells
#
# A simulated survey of 1,500 commuters of three kinds, with a fifth of the answers left blank. Within a class the
# answers are independent, so a blank is simply integrated out and no row is dropped.

# %%
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import infogeo as ig
from infogeo import plot

rng = np.random.default_rng(0)
kind = rng.choice(3, 1500, p=[0.5, 0.3, 0.2])
modes = np.array([[0.85, 0.1, 0.05], [0.1, 0.8, 0.1], [0.05, 0.15, 0.8]])
survey = pd.DataFrame(
    {
        "mode": [rng.choice(["car", "train", "bike"], p=modes[own]) for own in kind],
        "owns car": rng.random(1500) < np.array([0.95, 0.4, 0.2])[kind],
        "has pass": rng.random(1500) < np.array([0.1, 0.9, 0.3])[kind],
        "days at home": rng.poisson(np.array([0.5, 2.0, 1.0])[kind]),
        "minutes": rng.gamma(8, np.array([30, 55, 15])[kind] / 8),
    }
).convert_dtypes()
survey = survey.mask(rng.random(survey.shape) < 0.2)
print(f"{survey.notna().all(axis=1).mean():.0%} of the rows are complete")

# %% [markdown]
# Journey times get a gamma family, and the other columns' families are inferred. BIC picks the number of classes.

# %%
selected = ig.select(ig.Columns({"minutes": ig.families.Gamma()}), survey, [2, 3, 4])
result = selected.best
print(selected)
print(result.table().round(2).to_string(index=False))

# %%
figure, axes = plt.subplots(1, 3, figsize=(14, 4), layout="constrained")
plot.selection(selected, ax=axes[0])
plot.profiles(result, ax=axes[1])
plot.mixture(result, survey, "minutes", ax=axes[2])
Path("figures").mkdir(exist_ok=True)
figure.savefig("figures/latent_classes.png")

# %% [markdown]
# The classes found against the true ones, and the class of someone who answered a single question.

# %%
print(pd.crosstab(kind, result.posterior(survey).argmax(1), rownames=["true"], colnames=["found"]))
newcomer = pd.DataFrame([dict.fromkeys(survey.columns) | {"mode": "bike"}])
print(result.posterior(newcomer).round(2))
