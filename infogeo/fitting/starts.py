"""Restarts: short runs from many starts, longer ones from the best few, and one winner."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from infogeo.fitting.loop import Problem, Run, stop_gradient
from infogeo.fitting.sample import Sample
from infogeo.fitting.threads import in_threads
from infogeo.models.rows import Rows
from infogeo.numerics import fixed_point
from infogeo.numerics.compiling import lightly_compiled
from infogeo.numerics.fixed_point import Search
from infogeo.numerics.precision import Precision
from infogeo.numerics.status import Status


class Heats(NamedTuple):
    starts: int
    """The most that a model gets by default."""
    short_steps: int
    finalists: int
    final_steps: int
    tol: float


_ON_ALL_ROWS = Heats(starts=100, short_steps=12, finalists=3, final_steps=300, tol=1e-4)
# A sample's maximum is only within sampling error of the data's, so there is no use in finding it exactly.
_ON_A_SAMPLE = Heats(starts=4, short_steps=4, finalists=1, final_steps=40, tol=2e-2)


@lightly_compiled
def begin_attempt(problem: Problem, rows: Rows, seed: Array, attempt: Array) -> Search:
    key = jax.random.fold_in(jax.random.wrap_key_data(seed, impl="threefry2x32"), attempt)
    model, prior, accelerate = problem
    start = model.initial(rows, key, attempt)
    return fixed_point.begin(
        model, start if rows.block(0).labels is not None else model.aligned(start, prior), accelerate
    )


def _tier(search: Search) -> Any:
    """0 for a sound search, 1 for one held up by the floor, 2 for one that failed. A lower tier always wins."""
    return 2 * (search.failure != 0) + ((search.failure == 0) & (search.found.verdict == Status.AT_RESOLUTION))


class _Eager:
    """The schedule's control flow in Python, with the starts side by side in threads."""

    def __init__(self, precision: Precision):
        self.precision = precision

    def map(self, function: Any, count: int) -> Any:
        return list(in_threads(function, np.arange(count, dtype=np.int32), self.precision))

    def ranked(self, searches: Any) -> Any:
        return sorted(searches, key=lambda search: (_tier(search), -search.found.objective)).__getitem__

    def select(self, condition: Any, chosen: Any, other: Any) -> Any:
        return chosen if condition else other

    def repeat(self, condition: Any, body: Any, carry: Any) -> Any:
        while condition(carry):
            carry = body(carry)
        return carry


class _Traced:
    """The same control flow under a transform."""

    def map(self, function: Any, count: int) -> Any:
        attempts = jnp.arange(count, dtype=jnp.int32)
        return jax.lax.map(function, attempts) if jax.default_backend() == "cpu" else jax.vmap(function)(attempts)

    def ranked(self, searches: Any) -> Any:
        order = jnp.lexsort((-searches.found.objective, _tier(searches)))
        return lambda place: jax.tree.map(lambda leaf: leaf[order[place]], searches)

    select = staticmethod(fixed_point.select)
    repeat = staticmethod(jax.lax.while_loop)


def best_start(problem: Problem, sample: Sample, seed: Any, starts: int | None, max_steps: int) -> Search:
    """The search, on the sample, that the fit should go on from."""
    precision = sample.source.precision
    problem, rows = stop_gradient((problem, sample.rows)) if precision.traced else (problem, sample.rows)
    heats = _ON_ALL_ROWS if sample.whole else _ON_A_SAMPLE
    starts = starts or min(problem.model.starts, heats.starts)
    if starts == 1 and (sample.whole or problem.model.starts == 1):
        return begin_attempt(problem, rows, seed, np.int32(0))  # type: ignore
    flow = _Traced() if precision.traced else _Eager(precision)

    def run(search: Search, steps: int) -> Search:
        return Run(problem, sample.source, search, sample.minor).until(
            heats.tol, min(steps, max_steps) if sample.whole else steps
        )

    at_place = flow.ranked(
        flow.map(
            lambda attempt: run(begin_attempt(problem, rows, seed, attempt, minor=sample.minor), heats.short_steps),
            starts,
        )
    )

    def run_finalist(carry: tuple[Any, Any, Search]) -> tuple[Any, Any, Search]:
        place, sound, best = carry
        search = run(at_place(place), heats.final_steps)
        higher = (_tier(search) == _tier(best)) & (search.found.objective > best.found.objective)
        wins = (place == 0) | (_tier(search) < _tier(best)) | higher
        return place + 1, sound + (_tier(search) == 0), flow.select(wins, search, best)

    # A start on its way to collapse leads after a short run, so finalists are counted only if they stay sound.
    carry = np.int32(0), np.int32(0), at_place(0)
    return flow.repeat(lambda carry: (carry[0] < starts) & (carry[1] < heats.finalists), run_finalist, carry)[2]
