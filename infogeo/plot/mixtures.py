"""A fitted mixture, or one family, over its data."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import PyTree
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from infogeo.families.normal import Gaussian
from infogeo.fitting.cells import listed
from infogeo.fitting.column_families import family_of
from infogeo.fitting.result import Fit
from infogeo.fitting.schema import Column
from infogeo.fitting.tabulate import component_names
from infogeo.models.mixture import Mixture
from infogeo.models.model import Model
from infogeo.models.rows import Block
from infogeo.numerics.precision import evaluate
from infogeo.plot.canvas import MOST_POINTS, as_fit, axes_or_current, levels_holding, outline
from infogeo.plot.regressions import draw_regression

_RADII = (1.0, 2.0)
_SHARES = tuple(1 - np.exp(-np.square(_RADII) / 2))  # what a normal's ellipses hold: 39% and 86%


def _weighted_densities(owner: tuple[Model, PyTree], x: Array) -> Array:
    (model, state), block = owner, Block(x, jnp.ones_like(x[0]))
    density = jnp.exp(model.log_prob(state, block) + model.log_base(block))
    shares = model.scorer(state, lambda score: score(block), "posterior") if isinstance(model, Mixture) else 1
    return jnp.where(model.readable(block).all(0) & (density > 0), jnp.atleast_2d(density * shares), 0)


def _marginals(fit: Fit, places: list[int], points: np.ndarray) -> np.ndarray:
    """Weight × density of each component at points, shape (len(places), n), with the other columns missing."""
    assert fit.layout is not None
    x = np.full((int(np.prod(fit.layout.shape)), points.shape[1]), np.nan)
    x[places] = points
    model = fit.model.adapted(fit.layout._replace(gaps=len(x) - len(places), labels=False))
    # In pieces, since a wide normal holds a matrix for each point.
    pieces = np.array_split(x, max(1, x.shape[1] // 400), 1)
    return np.hstack([evaluate(_weighted_densities, (model, fit.state), piece) for piece in pieces])


def _span(values: np.ndarray, count: int) -> np.ndarray:
    low, high = np.nanmin(values), np.nanmax(values)
    return np.linspace(low - (high - low) / 12, high + (high - low) / 12, count)


def _draw_line(ax: Axes, fit: Fit, place: int, values: np.ndarray, weights: Any) -> None:
    weights = None if weights is None else weights[~np.isnan(values)]
    values = values[~np.isnan(values)]
    grid = _span(values, 400)
    densities = _marginals(fit, [place], grid[None])
    is_discrete = not (values % 1).any() and not densities[:, grid % 1 != 0].any()
    if is_discrete:
        grid = np.unique(np.round(np.linspace(values.min(), values.max(), 400)))
        densities = _marginals(fit, [place], np.resize(grid, 400)[None])[:, : len(grid)]
        width = np.ceil((np.ptp(values) + 1) / 60)
        bins = np.arange(values.min() - 0.5, values.max() + width, width)
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    else:
        bins = int(np.clip(1.5 * np.sqrt(len(values)), 10, 100))
    if not densities.any():
        raise ValueError("This family has no density for one column alone. Plot two columns.")
    heights = ax.hist(values, bins, weights=weights, density=True, color="0.85", edgecolor="white", lw=0.5)[0]  # type: ignore
    style = {"marker": "o", "markersize": 3, "lw": 1} if is_discrete and len(grid) <= 60 else {}
    ax.plot(grid, densities.sum(0), color="black", label="fit", **style)
    for index, name in enumerate(component_names(fit.model, fit.schema) if len(densities) > 1 else ()):
        ax.plot(grid, densities[index], color=f"C{index}", linestyle="--", label=name, **style)
    ax.set_ylim(0, 1.08 * max(np.max(heights), min(densities.sum(0).max(), 3 * np.max(heights))))
    ax.set_ylabel("probability" if is_discrete else "density")


def _draw_ellipses(ax: Axes, fit: Fit, family: Gaussian, places: list[int]) -> None:
    means = np.reshape(fit.params["mean"], (-1, family.size)).astype(np.float64)
    spreads = np.asarray(fit.params[family.spread_name], np.float64)
    for index, spread in enumerate(spreads if isinstance(fit.model, Mixture) else spreads[None]):
        diagonal = np.diag(np.broadcast_to(spread, family.size)[places]) if spread.ndim < 2 else None
        covariance = spread[np.ix_(places, places)] if diagonal is None else diagonal
        for radius in _RADII:
            ax.plot(*outline(means[index, places], covariance, radius), color=f"C{index}", lw=2 / radius)


def _draw_plane(ax: Axes, fit: Fit, places: list[int], x: np.ndarray, weights: Any) -> None:
    rows = np.flatnonzero(~np.isnan(x[:, places]).any(1))
    rows = rows[:: max(1, len(rows) // MOST_POINTS)]
    groups = np.zeros(len(rows), int)
    if isinstance(fit.model, Mixture) and len(rows):
        groups = np.argmax(fit.posterior(fit.schema.decode(x[rows])), 1)
    sizes = np.full(len(rows), 10.0) if weights is None else 10 * weights[rows] / weights[rows].mean()
    for index, name in enumerate(component_names(fit.model, fit.schema)):
        own = groups == index
        ax.scatter(*x[rows[own]][:, places].T, s=sizes[own], color=f"C{index}", alpha=0.5, lw=0, label=name)
    if isinstance(family := family_of(fit.model), Gaussian):
        return _draw_ellipses(ax, fit, family, places)
    grids = np.meshgrid(*(_span(x[:, place], 120) for place in places))
    for index, density in enumerate(_marginals(fit, places, np.reshape(grids, (2, -1)))):
        # Counts, and families on a simplex or a sphere, have no density in the plane.
        if np.count_nonzero(density) > 4 * len(grids[0]):
            levels = levels_holding(density, _SHARES)
            ax.contour(*grids, density.reshape(grids[0].shape), levels, colors=f"C{index}", linewidths=[1, 2])
    return None


def _draw_columns(ax: Axes, fit: Fit, data: Any, columns: Any, weights: Any) -> None:
    assert fit.layout is not None
    x, extras = fit.schema.encode(data, {"weights": weights})
    x, count = np.asarray(x, np.float64), int(np.prod(fit.layout.shape))
    if x.size != len(x) * count or not len(x):
        raise ValueError(f"The data must have rows of {count} column(s), but have shape {x.shape}.")
    x, weights = x.reshape(len(x), count), None if weights is None else np.asarray(extras["weights"], np.float64)
    x, weights = (x, None) if weights is None else (x[weights > 0], weights[weights > 0])

    known = fit.schema.columns or tuple(map(Column, range(count)))
    positions = dict(enumerate(range(count))) | {column.name: place for place, column in enumerate(known)}
    wanted = [column.name for column in known[:2]] if columns is None else np.atleast_1d(np.array(columns, object))
    if not 1 <= len(set(wanted)) == len(wanted) <= 2 or not set(wanted) <= set(positions):
        raise ValueError(
            f"columns must be one or two of {listed(column.name for column in known)}, not {columns!r}."
        )
    chosen = [known[positions[name]] for name in wanted]
    places = [(fit.schema.order or range(count)).index(positions[name]) for name in wanted]

    if len(places) == 1:
        _draw_line(ax, fit, places[0], x[:, places[0]], weights)
    else:
        _draw_plane(ax, fit, places, x, weights)
    for axis, column in zip((ax.xaxis, ax.yaxis), chosen, strict=False):
        axis.set_label_text(column.name if isinstance(column.name, str) else f"column {column.name or 0}")
        if column.categories:
            axis.set_ticks(range(len(column.categories)), list(map(str, column.categories)))


def mixture(
    fit: Any, data: Any, columns: Any = None, *, covariates: Any = None, weights: Any = None, ax: Axes | None = None
) -> Axes:
    """The data with the fit over them: densities for one column, and for two, points coloured by their likeliest
    component inside outlines that hold 39% and 86% of each. Other columns are integrated out. For regressions,
    the response against one covariate, under each component's mean.

    Args:
        fit: A `Fit` of a mixture or a family, or a fitted estimator.
        data: The rows to show.
        columns: One or two names or positions. The first two by default. For regressions, one covariate.
        covariates: A regression's, as it was given them.
        weights: How many times each row counts.
    """
    # An estimator makes its own design from the features.
    covariates = fit._design(covariates) if covariates is not None and hasattr(fit, "_design") else covariates
    fit, ax = as_fit(fit), axes_or_current(ax)
    if fit.layout and fit.layout.covariates:
        draw_regression(ax, fit, data, {"covariates": covariates, "weights": weights}, columns)
    elif covariates is None:
        _draw_columns(ax, fit, data, columns, weights)
    else:
        raise ValueError("covariates are for the fit of a regression.")
    if isinstance(fit.model, Mixture) and fit.model.components <= 10:
        ax.legend(frameon=False)
    return ax
