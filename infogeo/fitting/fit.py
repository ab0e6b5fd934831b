"""`ig.fit`."""

import contextlib
import dataclasses
import functools
import numbers
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from infogeo.families.counts import positive_count
from infogeo.fitting.checkpoint import Checkpoint
from infogeo.fitting.column_families import family_of
from infogeo.fitting.ending import assemble, report
from infogeo.fitting.frames import read_frames
from infogeo.fitting.loop import Problem, Run
from infogeo.fitting.prepare import host_block, search_from
from infogeo.fitting.progress import Progress
from infogeo.fitting.result import Fit
from infogeo.fitting.sample import Sample
from infogeo.fitting.schema import Schema
from infogeo.fitting.set_up import set_up
from infogeo.fitting.sources import Source, open_source
from infogeo.fitting.starts import begin_attempt, best_start
from infogeo.fitting.survey import Survey, gap_bound
from infogeo.fitting.table import as_table
from infogeo.fitting.weightless import restored
from infogeo.models.convert import as_model
from infogeo.models.model import Model
from infogeo.numerics import fixed_point
from infogeo.numerics.compiling import barely_compiled
from infogeo.numerics.fixed_point import Search
from infogeo.numerics.precision import is_traced
from infogeo.numerics.status import DegenerateError, Status

_DEFAULT_TOL = {np.dtype(np.float64): 1e-7, np.dtype(np.float32): 2e-5}
_MANY_ROWS = 60_000
_ROUNDING_MAY_CAUSE = (Status.UNBOUNDED, Status.COLLAPSED, Status.STALLED, Status.IMPRECISE, Status.INFEASIBLE)

_restart = barely_compiled(fixed_point.begin)


class Interrupted(KeyboardInterrupt):
    """Ctrl-C during a fit. `fit` holds the progress made, and can be passed as `init`."""

    def __init__(self, fit: Fit):
        super().__init__("The fit so far is this exception's `fit`.")
        self.fit = fit


@dataclasses.dataclass(frozen=True)
class _Settings:
    prior: Any
    init: Any
    starts: int | None
    seed: Any
    tol: float | None
    max_steps: int
    accelerate: bool
    checkpoint: Any
    progress: bool | None
    weights_are_traced: bool


def _seed(key: Any) -> Any:
    if key is None or isinstance(key, numbers.Integral):
        return np.array(divmod(int(key or 0) % 2**64, 2**32), np.uint32)
    return jax.random.bits(key, (2,), jnp.uint32)


def _default_tol(model: Model, source: Source, survey: Survey) -> float:
    tol = _DEFAULT_TOL[source.precision.dtype]
    if source.precision.traced or model.starts == 1 or survey.rows < _MANY_ROWS:
        return tol
    # A standard error is about 1/√rows, and EM needs passes in proportion to the digits asked of it.
    return max(tol, 0.03 / float(survey.rows) ** 0.5)


def _first_search(problem: Problem, for_starts: Any, sample: Sample, settings: _Settings) -> Search:
    if settings.init is not None:
        return search_from(settings.init, problem.model, problem.accelerate, sample)
    search = best_start(
        problem._replace(prior=for_starts), sample, settings.seed, settings.starts, settings.max_steps
    )
    return search if sample.whole else _restart(problem.model, search.point, problem.accelerate)


def _fit(model: Model, source: Source, settings: _Settings, schema: Schema, gaps: int) -> tuple[Fit, Sample]:
    on = functools.partial(set_up, source.precision.cast(model), settings.prior, settings.accelerate)
    problem, for_starts, sample, survey, degenerate = on(source, schema, gaps)
    model, prior, _ = problem
    tol = _default_tol(model, source, survey) if settings.tol is None else settings.tol
    layout = source.layout._replace(gaps=gaps if source.precision.traced else max(gaps, survey.gaps))

    checkpoint = None
    if settings.checkpoint is not None:
        start = getattr(settings.init, "params", settings.init)
        identity = problem, survey, host_block(sample.rows), settings.seed, np.int32(settings.starts or 0), start
        checkpoint = Checkpoint(settings.checkpoint, identity)
    if checkpoint and checkpoint.path.exists():
        search = checkpoint.load(
            eqx.filter_eval_shape(begin_attempt, problem, sample.rows, settings.seed, np.int32(0))
        )
    else:
        search = _first_search(problem, for_starts, sample, settings)

    run = Run(problem, sample.source if sample.whole else source, search, sample.minor)
    progress = Progress(settings.progress)
    tidy = settings.init is None and not source.layout.labels and model.is_symmetric(prior)

    def watch(search: Search) -> None:
        progress.update(search)
        if checkpoint:
            checkpoint.save_if_due(search)

    def result(search: Search) -> Fit:
        final, rows, totals = problem, source, survey
        if settings.weights_are_traced:
            rows = dataclasses.replace(source, rows=restored(model, search.point, source.resident))
            final, _, _, totals, _ = on(rows, schema, gaps)
        if source.precision.traced:
            totals = totals._replace(faults=survey.faults + (degenerate & (search.status(tol) != Status.CONVERGED)))
        return dataclasses.replace(assemble(final, rows, search, totals, tol, tidy), schema=schema, layout=layout)

    with contextlib.closing(progress):
        try:
            search = run.until(tol, settings.max_steps, watch)
        except KeyboardInterrupt:
            raise Interrupted(result(run.search)) from None
        finally:
            if checkpoint:
                checkpoint.save(run.search)
    return result(search), sample


def fit(
    model: Any,
    data: Any,
    *,
    prior: Any = "auto",
    weights: Any = None,
    covariates: Any = None,
    offset: Any = None,
    labels: Any = None,
    missing: bool = False,
    init: Any = None,
    starts: int | None = None,
    key: Any = None,
    tol: float | None = None,
    max_steps: int = 2000,
    accelerate: bool = True,
    checkpoint: Any = None,
    progress: bool | None = None,
) -> Fit:
    """Fit a model by maximum likelihood, or find its mode under a prior with respect to the Fisher volume.

    Args:
        model: A family, a `Mixture`, or any other `Model`.
        data: One row per observation; NaN marks a missing cell. Besides arrays: a memory map, a sliceable array
            (Zarr, HDF5, Dask), an array sharded by rows, or a re-iterable source of chunks.
        prior: "auto" guards whatever can collapse, and is no prior elsewhere. None is maximum likelihood,
            "firth" is Jeffreys' mode in natural coordinates, and a `Prior` is itself.
        weights: How many times each row counts.
        covariates: A regression's design matrix, as given: include a column of ones for an intercept.
        offset: Added to a regression's linear predictor.
        labels: The known component of each row, and −1 or NaN where it is unknown.
        missing: Whether traced data may hold NaN, which takes a slower program. Other data need no notice.
        init: A start: a `Fit`, or some or all of the `params`.
        starts: How many starts to try. By default a mixture gets 10, or 4 where they are compared on a sample.
        key: A JAX key or an integer that seeds the starts. The default is a fixed seed.
        tol: The estimated Fisher distance to the maximum, per observation, at which to stop: 1e-7 in float64
            and 2e-5 in float32 by default, or 3% of a standard error for a mixture on 60,000 rows or more.
            0 runs exactly `max_steps`.
        max_steps: The most passes over the data.
        accelerate: False takes plain EM or Newton steps.
        checkpoint: A file in which the fit saves its state, and from which the same call resumes.
        progress: Whether to show a progress bar. By default it appears on long fits.

    Raises:
        ValueError: For data that the model cannot fit, naming the cause. Under `jit`, `vmap` or `grad`, the
            result has a failing `status` and NaN parameters instead.
    """
    extras = {"weights": weights, "covariates": covariates, "offset": offset, "labels": labels}
    model, data, extras, schema = read_frames(model, data, extras)
    model = as_model(model)
    if tol is not None and not tol >= 0:
        raise ValueError(f"tol must be at least 0, but is {tol}.")
    starts = None if starts is None else positive_count(starts, "starts")
    max_steps = positive_count(max_steps, "max_steps", least=0)
    varied = any(map(is_traced, jax.tree.leaves(weights)))
    settings = _Settings(prior, init, starts, _seed(key), tol, max_steps, accelerate, checkpoint, progress, varied)
    source = open_source(model, data, extras)
    precision, names = source.precision, schema.describe(source.layout)
    if precision.traced:
        if checkpoint is not None:
            raise ValueError("A fit under jit, vmap or grad cannot write a checkpoint.")
        with precision.scope():
            return _fit(model, source, settings, schema, gap_bound(as_table(data).x, missing) or int(missing))[0]

    def attempt(source: Source) -> tuple[Fit, Any]:
        with source.precision.scope():
            result, sample = _fit(model, source, settings, schema, int(missing))
            block = host_block(sample.rows) if fixed_point.is_failure(result.status) else None
        is_unguarded = result.prior is None or result.model.revisits(result.prior)
        return (
            result,
            lambda: block and is_unguarded and result.model.explain_failure(block, [*names, *schema.terms]),
        )

    may_widen = precision.dtype == np.float32 and precision.to_numpy and checkpoint is None
    found = None
    try:
        found = attempt(source)
    except DegenerateError:
        # Other models judge rank by the data's own rounding, which float64 would take for a signal.
        if not (may_widen and family_of(model) is not None and covariates is None):
            raise
    if found is None or (may_widen and found[0].status in _ROUNDING_MAY_CAUSE):
        found = attempt(open_source(model, data, extras, np.float64))
    result, explain = found
    report(result, explain, tol)
    return result
