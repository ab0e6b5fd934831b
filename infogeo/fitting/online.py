"""Stepwise EM, for a stream that is read only once."""

import dataclasses
import warnings
from typing import Any

import jax
import numpy as np
from jax import Array
from jaxtyping import PyTree

from infogeo.fitting.fit import fit
from infogeo.fitting.loop import summarise, update
from infogeo.fitting.result import Fit
from infogeo.fitting.sources import open_source
from infogeo.fitting.survey import take_survey
from infogeo.models.family import FamilyModel
from infogeo.models.model import Model, Summary
from infogeo.numerics.compiling import briefly_compiled
from infogeo.numerics.fixed_point import is_failure
from infogeo.numerics.status import FitWarning, Status


@briefly_compiled
def _blend(
    model: Model, prior: Any, state: PyTree, chunk: Summary, vacant: Array, seen: Array, share: Array
) -> tuple[Any, ...]:
    implied, rows = model.implied(state), chunk.weight - vacant
    added = jax.tree.map(lambda old, new: (new - vacant * old) / rows, implied, chunk.statistics)
    # The chunk stands for all the rows seen, so that the prior keeps its true weight against them.
    past, present = seen * (1 - share) / share, seen
    if isinstance(model, FamilyModel) and prior is not None:
        # Here the prior's part of the last fit can be taken out, so that it counts exactly once.
        before = seen - rows
        count, sums = prior.pseudo(model.family, state, before, before * implied)
        implied, past, present = implied + (count * implied - sums) / before, seen * (1 - share), seen * share
    statistics = jax.tree.map(lambda old, new: past * old + present * new, implied, added)
    state, status = update(model, prior, state, Summary(chunk.log_likelihood, past + present, statistics))
    return state, status, model.named(state)


class Online:
    """A family or a mixture of families, fitted one chunk at a time in constant memory.

    The first chunk gets a whole `ig.fit`, so it should be large enough to show every component. Each later chunk
    moves the expected statistics by the share (its rows / all rows seen) ** `decay`.

    Args:
        model, prior, key: As for `ig.fit`.
        init: Parameters that the first chunk's fit starts from, or a `Fit` to go on from without one.
        decay: In (0.5, 1]. The default is 1 for a family on complete rows, which is exact under a conjugate prior
            or none, and 0.7 otherwise.
    """

    def __init__(
        self, model: Any, prior: Any = "auto", init: Any = None, key: Any = None, decay: float | None = None
    ):
        if decay is not None and not 0.5 < decay <= 1:
            raise ValueError(f"decay must be above 0.5 and at most 1, but is {decay}.")
        self.model, self.prior, self.init, self.key, self.decay = model, prior, init, key, decay
        self.fit = dataclasses.replace(init, source=None) if isinstance(init, Fit) else None
        self.seen = 0.0 if self.fit is None else float(self.fit.rows)

    def update(self, data: Any, weights: Any = None) -> Fit:
        """Take in a chunk. The result's `log_likelihood` and `rows` are this chunk's, and it is never `converged`
        after the first. A chunk that is refused leaves the state as it was."""
        if self.fit is None:
            first = fit(self.model, data, prior=self.prior, weights=weights, init=self.init, key=self.key)
            if is_failure(first.status):
                raise ValueError("The first chunk has no fit. Start with a larger one, or give a prior.")
            self.fit, self.seen = dataclasses.replace(first, source=None), float(first.rows)
            return self.fit
        old = self.fit
        data, extras = old.schema.encode(data, {"weights": weights})
        is_double = np.asarray(old.log_likelihood).dtype == np.float64
        source = open_source(old.model, data, extras, np.float64 if is_double else None)
        precision = source.precision
        with precision.scope():
            model, prior, state = precision.cast((old.model, old.prior, old.state))
            survey = take_survey(model.adapted(source.layout), source, old.schema.describe(source.layout))
            if not survey.observed.any():
                return old
            rows = float(survey.size.rows)
            model, seen = model.adapted(source.layout._replace(gaps=survey.gaps)), self.seen + rows
            # Whatever was filled in under early parameters must be forgotten.
            is_exact = model.starts == 1 and (survey.observed == survey.observed.max()).all()
            share = (rows / seen) ** (self.decay or (1 if is_exact else 0.7))
            chunk = summarise(model, prior, state, source.total)
            state, status, params = _blend(
                model, prior, state, chunk, *np.array([survey.vacant, seen, share], precision.dtype)
            )
            score = np.asarray(summarise(model, prior, state, source.total).log_likelihood) + survey.log_base
            state, status, params = precision.release((state, np.asarray(status), params))
        if is_failure(status) or not np.isfinite(score):
            warnings.warn("A chunk was skipped: with it the fit collapses or overflows.", FitWarning, stacklevel=2)
            return old
        changes = {
            "params": params,
            "state": state,
            "log_likelihood": score,
            "rows": survey.size.rows,
            "trace": score[None],
        }
        self.fit = dataclasses.replace(
            old, status=Status.MAX_STEPS, converged=False, steps=old.steps + 1, **changes
        )
        self.seen = seen
        return self.fit
