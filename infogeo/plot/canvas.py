"""What every figure needs."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from infogeo.fitting.result import Fit

MOST_POINTS = 5000


def axes_or_current(ax: Axes | None) -> Axes:
    import matplotlib.pyplot as plt  # only here, so that a caller's own axes need no backend

    return plt.gca() if ax is None else ax


def as_fit(fitted: Any) -> Fit:
    """A `Fit`, or a scikit-learn estimator's."""
    fit = getattr(fitted, "result_", fitted)
    if not isinstance(fit, Fit):
        raise TypeError(f"Expected a Fit or a fitted estimator, not {type(fitted).__name__}.")
    return fit


def outline(centre: np.ndarray, covariance: np.ndarray, radius: float) -> np.ndarray:
    """The ellipse at this Mahalanobis distance, shape (2, points)."""
    angles = np.linspace(0, 2 * np.pi, 121)
    return centre[:, None] + radius * np.linalg.cholesky(covariance) @ np.stack([np.cos(angles), np.sin(angles)])


def levels_holding(density: np.ndarray, shares: tuple[float, ...]) -> np.ndarray:
    """The increasing heights above which an even grid holds these shares of its mass."""
    heights = np.sort(density[np.isfinite(density)])[::-1]
    return np.unique(heights[np.searchsorted(np.cumsum(heights)[:-1], np.array(shares) * heights.sum())])
