"""A fitted regression, or a mixture of them, over its data."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from infogeo.fitting.cells import listed
from infogeo.fitting.prediction import component_means
from infogeo.fitting.result import Fit
from infogeo.fitting.tabulate import component_names
from infogeo.models.mixture import Mixture
from infogeo.plot.canvas import MOST_POINTS


def _place(names: list[Any], design: np.ndarray, wanted: Any) -> int:
    """The design's column of this name or position; by default, the first that varies."""
    if wanted is None:
        return int(np.argmax(np.ptp(design, axis=0) > 0))
    positions = dict(enumerate(range(len(names)))) | {name: place for place, name in enumerate(names)}
    if np.ndim(wanted) or wanted not in positions:
        raise ValueError(f"columns must be one of the covariates {listed(names)}, not {wanted!r}.")
    return positions[wanted]


def draw_regression(ax: Axes, fit: Fit, data: Any, extras: dict[str, Any], wanted: Any) -> None:
    """The response against one covariate, under each component's mean with the other covariates at theirs."""
    assert fit.layout is not None
    if extras["covariates"] is None:
        raise ValueError("The fit is of a regression, so the plot needs its `covariates`.")
    if fit.layout.shape or fit.layout.offset:
        raise ValueError("This plot is of a regression with one response column and no offset.")
    y, extras = fit.schema.encode(data, extras)
    y, design = np.asarray(y, np.float64).reshape(-1), np.asarray(extras["covariates"], np.float64)
    if design.size != len(y) * (fit.layout.covariates or 0):
        raise ValueError(f"covariates must have shape ({len(y)}, {fit.layout.covariates}), not {design.shape}.")
    weights = np.ones(len(y)) if extras["weights"] is None else np.asarray(extras["weights"], np.float64).ravel()
    y, design, weights = (field[weights > 0] for field in (y, design.reshape(len(y), -1), weights))
    names = fit.schema.terms or list(range(design.shape[1]))
    place = _place(names, design, wanted)

    grid = np.tile(np.average(design, 0, weights), (200, 1))
    grid[:, place] = np.linspace(design[:, place].min(), design[:, place].max(), len(grid))
    means = component_means(fit.model, fit.state, grid)
    rows = np.arange(len(y))[:: max(1, len(y) // MOST_POINTS)]
    groups = np.zeros(len(rows), int)
    if isinstance(fit.model, Mixture):
        groups = np.argmax(fit.posterior(fit.schema.decode(y[rows]), covariates=design[rows]), 1)
    for index, name in enumerate(component_names(fit.model, fit.schema)):
        own = rows[groups == index]
        sizes = 10 * weights[own] / weights.mean()
        ax.scatter(design[own, place], y[own], s=sizes, color=f"C{index}", alpha=0.5, lw=0)
        ax.plot(grid[:, place], means[index].T, color=f"C{index}", label=name)
    response = fit.schema.columns[0].name if fit.schema.columns else None
    ax.set_xlabel(str(names[place]) if fit.schema.terms else f"covariate {place}")
    ax.set_ylabel(response or "response")
