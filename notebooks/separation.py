# %% [markdown]
# # Three sources from two sensors
#
# Sparse sources are seldom active together, so the rows lie along the columns of the mixing. A model of the noise
# and of each source's density finds those columns, though no matrix can unmix them.

# %%
import matplotlib.pyplot as plt
import numpy as np

import infogeo as ig

rng = np.random.default_rng(0)
active = rng.random((3000, 3)) < 0.2
sources = rng.normal(size=active.shape) * np.where(active, 1, 0.1)
turns = np.radians([10, 65, 125])
x = sources @ np.column_stack([np.cos(turns), np.sin(turns)]) + 0.03 * rng.normal(size=(3000, 2))

result = ig.fit(ig.SourceSeparation(3, components=2), x)
mixing = result.params["mixing"]
np.sort(np.degrees(np.arctan2(mixing[1], mixing[0])) % 180)

# %%
plt.scatter(*x.T, s=3, color="grey")
for column in mixing.T:
    plt.axline((0, 0), column)
plt.gca().set_aspect("equal")

# %% [markdown]
# The posterior gives each source with its uncertainty, which is wide where two sources are active at once.

# %%
found = ig.separate(result, x)
correlations = np.corrcoef(found.means.T, sources.T)[:3, 3:]
_, axes = plt.subplots(3, sharex=True)
for index, axis in enumerate(axes):
    partner = np.abs(correlations[index]).argmax()
    truth = np.sign(correlations[index, partner]) * sources[:, partner] / sources[:, partner].std()
    axis.errorbar(range(80), found.means[:80, index], 2 * np.sqrt(found.variances[:80, index]), label="posterior")
    axis.plot(truth[:80], "k.", label="truth")
axes[0].legend()
