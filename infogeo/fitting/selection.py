"""`ig.select`."""

import dataclasses
import math
import warnings
from collections.abc import Iterable
from typing import Any

from infogeo.families.normal import Gaussian, MultivariateNormal
from infogeo.fitting.describing import aligned, model_name
from infogeo.fitting.fit import fit
from infogeo.fitting.result import Fit
from infogeo.models.mixture import Mixture
from infogeo.numerics.compiling import is_tracing
from infogeo.numerics.status import FitWarning, Status

_CRITERIA = ("bic", "aic", "icl")
_COVARIANCES = ("full", "tied", "diag", "spherical")


@dataclasses.dataclass(frozen=True)
class Selection:
    """The result of `ig.select`."""

    best: Fit
    table: list[dict[str, Any]]
    """One dict per candidate, the best first and those that cannot win last. A DataFrame takes it as it is."""

    def __repr__(self) -> str:
        columns = [name for name in self.table[0] if name != "message"]
        return aligned([columns, *([row[name] for name in columns] for row in self.table)])


def _listed(values: Any) -> list[Any]:
    return list(values) if isinstance(values, Iterable) and not isinstance(values, str) else [values]


def _candidates(model: Any, components: Any, covariance: Any, shared: Any) -> list[tuple[dict[str, Any], Any]]:
    if covariance is None:
        named = model.items() if isinstance(model, dict) else [(model_name(one), one) for one in _listed(model)]
        kinds = [({"model": name}, one, shared) for name, one in named]
    elif not isinstance(model, Gaussian):
        raise ValueError(f"covariance is for a normal family, not for {model_name(model)}.")
    else:
        kinds = []
        for name in _listed(covariance):
            if name not in _COVARIANCES:
                raise ValueError(f"covariance must be among {_COVARIANCES}, not {name!r}.")
            family = MultivariateNormal(model.size, "full" if name == "tied" else name)
            kinds.append(({"covariance": name}, family, ("covariance",) if name == "tied" else shared))
    if components is None:
        return [(labels, one) for labels, one, _ in kinds]
    counts = _listed(components)
    return [
        (labels | {"components": count}, Mixture(one, count, ties))
        for labels, one, ties in kinds
        for count in counts
    ]


def _row(result: Fit | None, message: str) -> dict[str, Any]:
    """A fit that is not sound gets no criteria, since a collapsed likelihood would beat every true one."""
    if result is None:
        blank = dict.fromkeys(("parameters", "log_likelihood", *_CRITERIA), math.nan)
        return blank | {"status": "FAILED", "message": message}
    sound = result.converged and result.status in (Status.CONVERGED, Status.BOUNDARY)
    return (
        {"parameters": result.free_parameters, "log_likelihood": float(result.log_likelihood)}
        | {name: float(getattr(result, name)) if sound else math.nan for name in _CRITERIA}
        | {"status": result.status.name, "message": message}
    )


def select(
    model: Any,
    data: Any,
    components: Any = range(1, 7),
    *,
    covariance: Any = None,
    shared: Any = (),
    criterion: str = "bic",
    **options: Any,
) -> Selection:
    """Fit several mixtures and rank them. One that fails, collapses or does not converge never wins.

    Args:
        model: The component: a family or a model, or a list or a dict of several to compare.
        data: As for `fit`.
        components: The numbers of components to try. None fits each model as it is.
        covariance: For a normal family, which of "full", "tied", "diag" and "spherical" to try.
        shared: As for `Mixture`.
        criterion: "bic", "aic" or "icl".
        options: Passed on to `fit`.

    Raises:
        ValueError: If no candidate has a sound fit.
    """
    if criterion not in _CRITERIA:
        raise ValueError(f"criterion must be one of {_CRITERIA}, not {criterion!r}.")
    if is_tracing():
        raise ValueError("select compares models of different shapes, so it cannot run under jit, vmap or grad.")
    if options.get("checkpoint") is not None:
        raise ValueError("A checkpoint belongs to one fit, so select cannot take one.")
    candidates = _candidates(model, components, covariance, shared)
    if not candidates:
        raise ValueError("There is nothing to select from: the models, components or covariance are empty.")
    best, lowest, table = None, math.inf, []
    for labels, candidate in candidates:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", FitWarning)  # the table holds the status
            try:
                result, message = fit(candidate, data, **options), ""
            except ValueError as error:
                result, message = None, str(error)
        table.append(labels | _row(result, message))
        if table[-1][criterion] < lowest:
            best, lowest = result, table[-1][criterion]
    if best is None:
        raise ValueError(f"No candidate has a sound fit. The first: {table[0]['message'] or table[0]['status']}")
    return Selection(
        best, sorted(table, key=lambda row: math.inf if math.isnan(row[criterion]) else row[criterion])
    )
