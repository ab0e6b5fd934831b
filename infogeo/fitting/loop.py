"""The one loop: a pass over the rows, the model's update, and the accelerated search around the two."""

import dataclasses
import functools
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import PyTree

from infogeo.fitting.sources import Source
from infogeo.models.model import Model, Step, Summary, as_step
from infogeo.models.rows import Rows
from infogeo.numerics import fixed_point
from infogeo.numerics.compiling import lightly_compiled
from infogeo.numerics.fixed_point import Evaluation, Search

_CHUNK_SECONDS = 0.2  # compiled code cannot be interrupted, so it returns to Python this often
_FIRST_CHUNK = 16


class Problem(NamedTuple):
    model: Model
    prior: Any
    accelerate: bool


@lightly_compiled
def _first_pass(model: Model, params: PyTree, rows: Rows) -> Summary:
    return model.e_step(params, rows)


@lightly_compiled
def _second_pass(model: Model, params: PyTree, summary: Summary, rows: Rows) -> PyTree:
    return model.revisit(params, summary, rows)


def over(rows: Rows) -> Callable[..., PyTree]:
    """`Source.total` for rows that are all at hand."""
    return lambda function, *arguments: function(*arguments, rows)


def summarise(model: Model, prior: Any, params: PyTree, total: Callable[..., PyTree]) -> Summary:
    summary = total(_first_pass, model, params)
    if model.revisits(prior):
        return summary._replace(statistics=(summary.statistics, total(_second_pass, model, params, summary)))
    return summary


@lightly_compiled
def update(model: Model, prior: Any, params: PyTree, summary: Summary) -> Step:
    return as_step(model.update(params, summary, prior))


@lightly_compiled
def _advance(problem: Problem, search: Search, summary: Summary) -> Search:
    model, prior, accelerate = problem
    step = update(model, prior, search.trial, summary)
    penalty = 0 if prior is None else model.penalty(search.trial, summary, prior)
    objective = (summary.log_likelihood - penalty) / summary.weight
    found = Evaluation(objective, step.params, step.status, summary.log_likelihood)
    return fixed_point.advance(model, search, found, accelerate)


def step(problem: Problem, search: Search, total: Callable[..., PyTree], minor: bool = False) -> Search:
    return _advance(problem, search, summarise(problem.model, problem.prior, search.trial, total), minor=minor)


@lightly_compiled
def run_compiled(problem: Problem, rows: Rows, search: Search, tol: Array, max_steps: Array) -> Search:
    """Steps in one program, with no return to the host, until the search ends or has made `max_steps`."""
    return jax.lax.while_loop(lambda s: s.running(tol, max_steps), lambda s: step(problem, s, over(rows)), search)


def on_host(search: Search) -> Search:
    """The search with the numbers that decide its course as NumPy, which branches without compiling."""
    read = functools.partial(jax.tree.map, np.asarray)
    found = search.found._replace(objective=read(search.found.objective), verdict=read(search.found.verdict))
    return search._replace(
        found=found, **{name: read(getattr(search, name)) for name in ("steps", "distance", "failure")}
    )


@dataclasses.dataclass
class Run:
    """A search in progress. It keeps its latest state, so that an interruption loses nothing."""

    problem: Problem
    source: Source
    search: Search
    minor: bool = False
    """Whether passes over many more rows dwarf the rest of the work, which is then not worth optimising."""

    def until(self, tol: float, max_steps: int, watch: Callable[[Search], None] = lambda _: None) -> Search:
        """Go on until the search is within `tol` or has made `max_steps`, calling `watch` now and then."""
        rows, precision = self.source.resident, self.source.precision
        accuracy = np.asarray(tol, precision.dtype)
        if precision.traced:
            assert rows is not None
            problem, rows, search = stop_gradient((self.problem, rows, self.search))
            return run_compiled(problem, rows, search, jnp.asarray(accuracy), jnp.int32(max_steps))
        chunk, self.search = _FIRST_CHUNK if self.source.is_small else 1, on_host(self.search)
        while self.search.running(accuracy, max_steps):
            if rows is None:
                self.search = on_host(step(self.problem, self.search, self.source.total, self.minor))
            else:
                began, limit = time.perf_counter(), np.int32(min(max_steps, self.search.steps + chunk))
                minor = self.minor and self.source.is_small
                self.search = on_host(run_compiled(self.problem, rows, self.search, accuracy, limit, minor=minor))
                # Processes must agree on where chunks end, so their clocks cannot decide.
                if jax.process_count() == 1:
                    chunk = int(np.clip(chunk * _CHUNK_SECONDS / (time.perf_counter() - began), 1, 16 * chunk))
            watch(self.search)
        return self.search


def stop_gradient(tree: PyTree) -> PyTree:
    return jax.tree.map(lambda leaf: jax.lax.stop_gradient(leaf) if eqx.is_inexact_array(leaf) else leaf, tree)
