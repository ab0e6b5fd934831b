"""Small data sets with known fits."""

import numpy as np
from scipy.stats import norm


def quantiles(count):
    return norm.ppf((np.arange(count) + 0.5) / count)


BLOBS = np.random.default_rng(0).standard_normal((400, 2)) + np.repeat([[0, 0], [0, 12]], 200, axis=0)
BLOBS.flags.writeable = False
HALVES = BLOBS[:200], BLOBS[200:]
BLOB_MEANS = np.array([half.mean(0) for half in HALVES])
BLOB_COVARIANCES = np.array([np.cov(half.T, bias=True) for half in HALVES])
BLOB_LOG_LIKELIHOOD = -3.5275 * 400

# Hasselblad (1969): days with 0 to 9 death notices.
NOTICES = np.arange(10)
NOTICE_DAYS = np.array([162, 267, 271, 185, 111, 61, 27, 8, 3, 1])


def circle(rng, rows, width=1.0):
    """Ten normals with their means on a circle of radius 5."""
    angle = rng.integers(10, size=rows) * np.pi / 5
    return 5 * np.stack([np.cos(angle), np.sin(angle)], 1) + width * rng.normal(size=(rows, 2))


def by_second_mean(fit):
    """The parameters of a fit to BLOBS, in the order of HALVES."""
    order = np.argsort(fit.params["mean"][:, 1])
    return {name: value[order] for name, value in fit.params.items()}
