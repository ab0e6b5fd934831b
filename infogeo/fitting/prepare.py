"""Everything between the data and the first step: pilot fits, the prior, and a user's start."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import PyTree

from infogeo.families.naming import shaped_params
from infogeo.families.normal import FullNormal
from infogeo.fitting.column_families import family_of
from infogeo.fitting.loop import summarise, update
from infogeo.fitting.sample import Sample
from infogeo.fitting.sources import Source
from infogeo.geometry.pointwise import has_nan
from infogeo.models.degeneracy import varies_locally
from infogeo.models.model import Model, Size, Step
from infogeo.models.rows import Block, Rows
from infogeo.numerics import fixed_point
from infogeo.numerics.compiling import barely_compiled
from infogeo.numerics.fixed_point import Search, is_failure
from infogeo.numerics.status import DegenerateError, Status


def _key() -> Array:
    return jax.random.key(0)


def with_pilots(model: Model, rows: Rows) -> Model:
    """The model with its pilots fitted to these rows alone."""
    return (
        model.with_pilots(tuple(step.params for step in _fit_pilots(model, rows)), rows) if model.pilots else model
    )


@barely_compiled
def _fit_pilots(model: Model, rows: Rows) -> list[Step]:
    return [with_pilots(pilot, rows).pilot_fit(rows, _key()) for pilot in model.pilots]


@barely_compiled
def _guided(model: Model, fits: tuple[PyTree, ...], rows: Rows, sizes: list[Size | None]) -> tuple[Model, Any]:
    model = model.with_pilots(fits, rows)
    return model, [None if size is None else model.default_prior(rows, size) for size in sizes]


@barely_compiled
def _bound(model: Model, prior: Any, rows: Rows) -> Any:
    return model.bind(prior, model.template(rows, _key()))


@barely_compiled
def _flat(rows: Rows) -> Block:
    return rows.flat()


def host_block(rows: Rows) -> Block:
    return jax.device_get(_flat(rows))


def _refuse_unless_far_apart(model: Model, steps: list[Step], block: Block, names: list[str]) -> None:
    """Distant clusters have a fit even where rounding leaves none to a single normal across them."""
    if not (model.component_count > 1 and isinstance(family_of(model), FullNormal) and varies_locally(block)):
        pilot, step = next(
            pair for pair in zip(model.pilots, steps, strict=True) if is_failure(int(pair[1].status))
        )
        cause = model.explain_failure(block, names) or pilot.describe(Status(int(step.status)), step.params)
        raise DegenerateError(
            cause or "Even one component has no maximum-likelihood fit to these data. Give a prior."
        )


def prepare(
    model: Model, prior: Any, source: Source, sample: Sample, size: Size, names: list[str]
) -> tuple[Model, Any, Any, Any]:
    """The model with its pilots fitted, the prior of the fit, the prior under which starts are compared, and
    whether a pilot has no fit, which eagerly is an error unless the model still may."""
    steps = _fit_pilots(model, sample.rows) if model.pilots else []
    if not sample.whole:
        for index, pilot in enumerate(model.pilots):
            for _ in range(pilot.rough_steps):
                params = steps[index].params
                steps[index] = update(pilot, None, params, summarise(pilot, None, params, source.total))
    is_auto = isinstance(prior, str) and prior == "auto"
    xp = jnp if source.precision.traced else np
    degenerate = (is_auto or prior is None) and is_failure(xp.array([step.status for step in steps])).any()
    if not source.precision.traced and degenerate:
        _refuse_unless_far_apart(model, steps, host_block(sample.rows), names)
    # Starts on a sample are guarded even for maximum likelihood, since fewer rows collapse sooner.
    sizes = [
        Size(*source.precision.cast(tuple(size))) if is_auto else None,
        sample.size if (is_auto or prior is None) and not sample.whole else None,
    ]
    model, (default, for_starts) = _guided(model, tuple(step.params for step in steps), sample.rows, sizes)
    if is_auto or prior is None:
        return model, default, default if sample.whole else for_starts, degenerate
    bound = _bound(model, source.precision.cast(prior), sample.rows)
    return model, bound, bound, degenerate


@barely_compiled
def _place(model: Model, accelerate: bool, named: dict[str, Array], rows: Rows) -> Search:
    like = model.template(rows, _key())
    return fixed_point.begin(model, model.placed(model.named(like) | named, like), accelerate)


@barely_compiled
def _named_template(model: Model, rows: Rows) -> dict[str, Array]:
    return model.named(model.template(rows, _key()))


def search_from(init: Any, model: Model, accelerate: bool, sample: Sample) -> Search:
    """A search from a user's dict of parameters, or `Fit`. Those left out come from a fit of all the rows."""
    named = init if isinstance(init, dict) else getattr(init, "params", None)
    if not isinstance(named, dict):
        raise TypeError(f"init must be a dict of parameters or a Fit, not {type(init).__name__}.")
    shapes = {name: leaf.shape for name, leaf in eqx.filter_eval_shape(_named_template, model, sample.rows).items()}
    given = {name: shape for name, shape in shapes.items() if name in named or not set(named) <= set(shapes)}
    precision = sample.source.precision
    named = shaped_params(named, given, "The model", exact=True)
    named = {
        name: (jnp if precision.traced else np).asarray(value, precision.dtype) for name, value in named.items()
    }
    search = _place(model, accelerate, named, sample.rows)
    if has_nan(search.point):
        raise ValueError(
            "init is outside the model's domain: a weight, variance or other parameter is out of range."
        )
    return search
