"""Fits as text."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from infogeo.fitting import uncertainty
from infogeo.fitting.tabulate import component_lines, component_names
from infogeo.models.mixture import Mixture
from infogeo.numerics.precision import is_traced
from infogeo.numerics.status import Status

if TYPE_CHECKING:
    from infogeo.fitting.result import Fit

_MOST_LINES = 200


class Text(str):
    """A string that a prompt or a notebook shows as it is."""

    def __repr__(self) -> str:
        return str(self)


def aligned(lines: Sequence[Sequence[Any]]) -> str:
    """A table, with its first column to the left and the others to the right."""
    cells = [
        [f"{cell:.6g}" if isinstance(cell, float | np.floating) else str(cell) for cell in line] for line in lines
    ]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join(
        "  ".join([line[0].ljust(widths[0]), *map(str.rjust, line[1:], widths[1:])]).rstrip() for line in cells
    )


def model_name(model: Any) -> str:
    if isinstance(model, Mixture):
        names = [model_name(part) for part in model.parts.models]
        return f"Mixture({names[0]}, {model.components})" if len(names) == 1 else f"Mixture([{', '.join(names)}])"
    name = getattr(model, "name", type(model).__name__)
    family = getattr(getattr(model, "family", None), "name", None)
    return name if family is None else family if name == "FamilyModel" else f"{name}({family})"


def _is_single(fit: "Fit") -> bool:
    """Whether the fit holds numbers, and is not a batch or a tree of something else."""
    is_number = isinstance(fit.status, int | np.ndarray | np.generic | jax.Array) and not is_traced(fit.status)
    return is_number and not np.ndim(fit.status) and not is_traced(fit.log_likelihood)


def one_line(fit: "Fit") -> str:
    shapes = ", ".join(f"{name}{list(getattr(value, 'shape', ())) or ''}" for name, value in fit.params.items())
    ending = ""
    if _is_single(fit):
        ending = f", {Status(int(fit.status)).name}, log_likelihood={float(fit.log_likelihood):.10g}"
    return f"Fit({model_name(fit.model)}{ending}, params: {shapes})"


def _shown(name: str, shape: tuple[int, ...]) -> np.ndarray:
    """Which entries of a parameter get a line."""
    return np.tril(np.ones(shape, bool)) if name.startswith("covariance") else np.ones(shape, bool)


def _lines(fit: "Fit", columns: list[dict[str, Any]]) -> list[list[Any]]:
    """A label and a number from each of `columns`, which are keyed as `params`. A frame's names label them."""
    shown = {name: _shown(name, np.shape(value)) for name, value in fit.params.items()}
    if not fit.schema.library:
        arrays = jax.tree.map(np.asarray, columns)
        return [
            [f"{name}{list(place) or ''}", *(column[name][place] for column in arrays)]
            for name in sorted(shown)
            for place in np.ndindex(shown[name].shape)
            if shown[name][place]
        ]
    tables = [component_lines(fit.model, column, fit.schema) for column in (shown, *columns)]
    names = component_names(fit.model, fit.schema) if len(tables[0][0].values) > 1 else [""]
    return [
        [", ".join(filter(None, (name, line.column, line.parameter))), *(own.values[index] for own in numbers)]
        for index, name in enumerate(names)
        for line, *numbers in zip(*tables, strict=True)
        if line.values[index]
    ]


def summary(fit: "Fit", level: float, kind: str) -> Text:
    if not _is_single(fit):
        raise ValueError("A summary is of one fit, outside jit and vmap.")
    quantile = uncertainty.normal_quantile(level)
    uncertainty.require_kind(kind)
    try:
        errors, reason = uncertainty.errors_or_reason(fit, kind)
    except ValueError as refusal:
        errors, reason = {}, str(refusal).rstrip(".")
    header, columns = ["", "estimate"], [fit.params]
    if reason is None:
        header += ["std. error", f"{50 - 50 * level:g}%", f"{50 + 50 * level:g}%"]
        ends = uncertainty.intervals(fit.params, errors, quantile)
        columns += [errors, *({name: pair[end] for name, pair in ends.items()} for end in (0, 1))]
    lines = _lines(fit, columns)
    notes = [f"… and {len(lines) - _MOST_LINES} more, in `params`."] if len(lines) > _MOST_LINES else []
    notes += [f"No standard errors: {reason}." if reason else f"Errors are from the {kind} information."]
    how = "maximum likelihood" if fit.prior is None else "the mode under a prior"
    head = [
        f"{model_name(fit.model)}, by {how}: {Status(int(fit.status)).name} after {int(fit.steps)} steps",
        f"{float(fit.rows):.10g} rows, {fit.free_parameters} free parameters",
        f"log-likelihood {float(fit.log_likelihood):.3f}, AIC {float(fit.aic):.3f}, BIC {float(fit.bic):.3f}",
    ]
    return Text("\n".join([*head, "", aligned([header, *lines[:_MOST_LINES]]), "", *notes]))
