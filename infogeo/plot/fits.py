"""The course of a fit, the choice among fits, and what they found."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from infogeo.fitting.selection import Selection
from infogeo.fitting.separated import separate
from infogeo.fitting.tabulate import component_lines, component_names
from infogeo.plot.canvas import as_fit, axes_or_current


def trace(fit: Any, *, label: str | None = None, ax: Axes | None = None) -> Axes:
    """How far the objective was below its best after each pass, on a log scale."""
    fit, ax = as_fit(fit), axes_or_current(ax)
    objective = np.asarray(fit.trace, np.float64)[: int(fit.steps) + 1]
    gaps = np.nanmax(objective) - objective
    ax.plot(np.where(gaps > 0, gaps, np.nan), marker="." if len(gaps) <= 100 else None, label=label)
    if (gaps > 0).any():
        ax.set_yscale("log")
    ax.set(xlabel="passes over the data", ylabel="best objective − objective")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    if label:
        ax.legend(frameon=False)
    return ax


def selection(selected: Any, criterion: str = "bic", *, ax: Axes | None = None) -> Axes:
    """A criterion against the number of components, with a line for each kind of model and the lowest ringed.

    Args:
        selected: The result of `ig.select`, or a list of fits or fitted estimators.
        criterion: "bic", "aic" or "icl".
    """
    if criterion not in ("bic", "aic", "icl"):
        raise ValueError(f'criterion must be "bic", "aic" or "icl", not {criterion!r}.')
    if isinstance(selected, Selection):
        rows = [
            (row.get("covariance", row.get("model")), row.get("components", 1), row[criterion])
            for row in selected.table
        ]
    else:
        fits = list(map(as_fit, selected))
        rows = [(None, fit.model.component_count, float(getattr(fit, criterion))) for fit in fits]
    ax, kinds = axes_or_current(ax), dict.fromkeys(kind for kind, _, _ in rows)
    for kind in kinds:
        ax.plot(*np.array(sorted(row[1:] for row in rows if row[0] == kind)).T, marker="o", label=kind)
    best = rows[np.nanargmin([value for _, _, value in rows])]
    ax.plot(*best[1:], "o", markersize=14, markerfacecolor="none", color="black")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.set(xlabel="components", ylabel=f"{criterion.upper()} (lower is better)")
    if len(kinds) > 1:
        ax.legend(frameon=False)
    return ax


def profiles(fit: Any, parameter: str = "probability", *, ax: Axes | None = None) -> Axes:
    """One parameter of every column that has it, with a marker for each component: a latent class's profile."""
    fit, ax = as_fit(fit), axes_or_current(ax)
    every = component_lines(fit.model, fit.params, fit.schema)
    lines = [line for line in every if line.parameter.partition("[")[0] == parameter]
    if not lines:
        known = sorted({line.parameter.partition("[")[0] for line in every})
        raise ValueError(f"The fit has no parameter {parameter!r}. It has {known}.")
    shares = np.atleast_1d(fit.params.get("weights", 1.0))
    for index, name in enumerate(component_names(fit.model, fit.schema)):
        values = [line.values[index] for line in lines]
        ax.plot(values, range(len(lines)), "o-", lw=0.8, color=f"C{index}", label=f"{name} ({shares[index]:.0%})")
    ax.set_yticks(range(len(lines)), [line.column + line.parameter.removeprefix(parameter) for line in lines])
    ax.set(xlabel=parameter, ylim=(len(lines) - 0.5, -0.5))
    ax.legend(
        frameon=False, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=min(3, len(shares)), fontsize="small"
    )
    return ax


def sources(fit: Any, data: Any, *, time: Any = None, ax: Axes | None = None) -> Axes:
    """Each separated source along the rows, one under the other, in a band of two posterior standard deviations."""
    found, ax = separate(as_fit(fit), data), axes_or_current(ax)
    means, margins = np.asarray(found.means).T, 2 * np.sqrt(found.variances).T
    along = np.arange(means.shape[1]) if time is None else np.asarray(time)
    tops, bottoms = (means + margins).max(1), (means - margins).min(1)
    baselines = -np.cumsum(np.append(0, 1.05 * (tops[1:] - bottoms[:-1])))
    for index, (mean, margin) in enumerate(zip(means + baselines[:, None], margins, strict=True)):
        ax.fill_between(along, mean - margin, mean + margin, color=f"C{index}", alpha=0.25, lw=0)
        ax.plot(along, mean, color=f"C{index}", lw=0.8)
    ax.set_yticks(baselines, [f"source {index}" for index in range(len(means))])
    ax.set_xlabel("row" if time is None else "time")
    ax.margins(x=0)
    return ax
