"""From a model and its rows to the problem that the loop solves."""

from typing import Any, NamedTuple

import numpy as np

from infogeo.fitting.loop import Problem
from infogeo.fitting.prepare import prepare
from infogeo.fitting.sample import Sample, take_sample
from infogeo.fitting.schema import Schema
from infogeo.fitting.sources import Source
from infogeo.fitting.survey import Survey, take_survey
from infogeo.models.model import Model


class SetUp(NamedTuple):
    problem: Problem
    for_starts: Any
    """The prior under which starts are compared."""
    sample: Sample
    survey: Survey
    degenerate: Any
    """Whether a pilot has no fit."""


def _require_enough_data(model: Model, survey: Survey, sample: Sample, names: list[str]) -> None:
    for column in np.flatnonzero(survey.observed == 0):
        raise ValueError(f"{names[column]} has no values: it is missing (NaN) in every row. Drop it.")
    components = model.component_count
    if sample.distinct is None or sample.distinct >= components:
        return
    held = f"{sample.distinct} distinct rows" if survey.rows >= components else f"{int(survey.rows)} rows"
    raise ValueError(f"{components} components need at least as many distinct rows, but the data have only {held}.")


def set_up(model: Model, prior: Any, accelerate: bool, source: Source, schema: Schema, gaps: int) -> SetUp:
    """Eagerly, data that cannot be fitted raise. Traced, they count among the survey's `faults`."""
    traced, names = source.precision.traced, schema.describe(source.layout)
    survey = take_survey(model.adapted(source.layout), source, names, gaps)
    model = model.adapted(source.layout._replace(gaps=gaps if traced else survey.gaps))
    sample = take_sample(model, source, survey)
    if not traced:
        _require_enough_data(model, survey, sample, names)
    elif sample.distinct is not None:
        survey = survey._replace(faults=survey.faults + (sample.distinct < model.component_count))
    model, prior, for_starts, degenerate = prepare(
        model, prior, source, sample, survey.size, [*names, *schema.terms]
    )
    problem = Problem(model, prior, bool(accelerate and model.is_accelerated(prior)))
    return SetUp(problem, for_starts, sample, survey, degenerate)
