"""The Laplace approximation of a posterior and its evidence, and the choice of a prior's strength."""

import math
import warnings
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax import Array
from jax.flatten_util import ravel_pytree
from jaxtyping import PyTree

from infogeo.families.exponential import ExponentialFamily
from infogeo.fitting.fit import fit
from infogeo.fitting.fitted_rows import FittedRows
from infogeo.fitting.information import FlatChart, score_and_information
from infogeo.fitting.loop import summarise
from infogeo.fitting.result import Fit
from infogeo.fitting.uncertainty import MOST_PARAMETERS
from infogeo.geometry.pointwise import has_nan, poison
from infogeo.models.family import FamilyModel
from infogeo.models.mixture import Mixture
from infogeo.models.model import Model, Summary
from infogeo.numerics.compiling import briefly_compiled
from infogeo.numerics.linalg import cholesky, invert
from infogeo.numerics.module import Module
from infogeo.numerics.precision import as_leaf, evaluate
from infogeo.numerics.status import FitWarning, Status
from infogeo.priors.coordinates import log_jacobian
from infogeo.priors.normalising import ImproperPriorError
from infogeo.priors.prior import Prior

_REDRAWS = 100


class _NoModeError(ValueError):
    pass


class _Mode(NamedTuple):
    """The part of a `Fit` that compiled code reads."""

    model: Model
    state: PyTree
    prior: Any
    log_likelihood: Any
    status: Any


def _draws(owner: tuple[Model, tuple[int, ...]], key: Array, state: PyTree, root: Array) -> dict[str, Array]:
    model, shape = owner
    chart = FlatChart(model, state)

    def draw(key: Array) -> dict[str, Array]:
        def named(attempt: Array) -> dict[str, Array]:
            noise = jax.random.normal(jax.random.fold_in(key, attempt), (len(root),), root.dtype)
            return model.named(chart.point(root @ noise))

        def outside(attempt: Array) -> Array:
            return jnp.isnan(ravel_pytree(named(attempt))[0]).any() & (attempt < _REDRAWS)

        return named(jax.lax.while_loop(outside, lambda attempt: attempt + 1, jnp.int32(0)))

    draws = jax.vmap(draw)(jax.random.split(key, math.prod(shape)))
    return jax.tree.map(lambda leaf: leaf.reshape(shape + leaf.shape[1:]), draws)


class Laplace(Module):
    """A normal approximation of the posterior, around its mode with respect to the Fisher volume."""

    fit: Fit
    """The mode. Its `standard_errors` are this approximation's standard deviations."""
    prior: Prior
    log_mass: Any
    """log ∫ likelihood · the unnormalised prior, which exists for an improper prior too."""
    root: Any
    """Of the covariance, in the model's own chart."""

    @property
    def log_evidence(self) -> Any:
        """The log of the marginal likelihood. An improper prior has none."""
        return self.log_mass - self.prior.log_normalizer().astype(self.log_mass.dtype)

    def sample(self, key: Array, shape: int | tuple[int, ...] = ()) -> dict[str, Any]:
        """Draws of the named parameters. One that leaves the domain is drawn again."""
        shape = (shape,) if isinstance(shape, int) else tuple(shape)
        return evaluate(_draws, (self.fit.model, shape), key, self.fit.state, self.root)


def _log_copies(model: Model, bound: Any) -> Any:
    """The log of the number of relabellings that leave a mixture's posterior as it is."""
    if not (isinstance(model, Mixture) and model.exchangeable):
        return 0
    rows = jnp.hstack([leaf.reshape(model.components, -1) for leaf in jax.tree.leaves(bound)])
    alike = jnp.all(rows[:, None] == rows, -1)
    return jnp.log(jnp.tril(alike).sum(1, dtype=rows.dtype)).sum()


@briefly_compiled
def _expand(
    found: _Mode, prior: Prior, summary: Summary, information: Array, labelled: bool
) -> tuple[Array, Array]:
    model, chart = found.model, FlatChart(found.model, found.state)
    curvature = information + chart.expand(lambda params: model.penalty(params, summary, found.prior))[1]
    if isinstance(model, FamilyModel | Mixture):
        # Adding one number to every log-weight changes nothing, so both matrices are filled in along that way.
        idle = (jnp.arange(len(curvature)) < getattr(model, "components", 0)).astype(curvature.dtype)
        curvature += jnp.outer(idle, idle)
        log_volume = invert(chart.metric(found.state) + jnp.outer(idle, idle)).log_det / 2
    else:

        def point(tangent: Array) -> Array:
            return ravel_pytree(model.named(chart.point(tangent)))[0]

        log_volume = prior.family._log_volume(point(chart.origin)) + log_jacobian(point, chart.origin)
    inverse = invert((curvature + curvature.T) / 2)
    peak = found.log_likelihood - model.penalty(found.state, summary, found.prior)
    log_mass = peak + log_volume + (prior.dim * math.log(2 * math.pi) - inverse.log_det) / 2
    log_mass += 0 if labelled else _log_copies(model, found.prior)
    return poison((log_mass, cholesky(inverse.matrix)), found.status == Status.CONVERGED)


def laplace(model: Any, data: Any, prior: Prior, **options: Any) -> Laplace:
    """Fit the mode under a prior on all of a model's parameters, and approximate the posterior around it.

    `options` go to `fit`. The error of the log-evidence falls as 1/rows. For a mixture it counts the relabellings
    of components that have the same reference, and no other mode.
    """
    if not isinstance(prior, Prior):
        raise TypeError(f"The Laplace approximation needs an ig.Prior, not {prior!r}.")
    if prior.dim > MOST_PARAMETERS:
        raise ValueError(f"The Laplace approximation takes at most {MOST_PARAMETERS} parameters, not {prior.dim}.")
    found = fit(model, data, prior=prior, **options)
    if found.free_parameters != prior.dim:
        raise ValueError(
            f"The model has {found.free_parameters} free parameters, but the prior is on {prior.dim}. Put it on "
            "the whole model: on a mixture that shares and freezes nothing, or on the submanifold."
        )
    precision, total = FittedRows.of(found)
    with precision.scope():
        status = found.status if isinstance(found.status, jax.Array) else np.int32(found.status)
        bare = precision.cast(_Mode(found.model, found.state, found.prior, found.log_likelihood, status))
        information = score_and_information(bare.model, bare.state, total, "observed")[1]
        summary = summarise(bare.model, bare.prior, bare.state, total)
        labelled = options.get("labels") is not None
        expansion = precision.release(_expand(bare, precision.cast(prior), summary, information, labelled))
    if has_nan(expansion):
        raise _NoModeError(
            f"The posterior has no regular mode to expand around; the fit's status is {found.status!r}."
        )
    return Laplace(found, prior, *expansion)


class Choice(NamedTuple):
    """The best strength, the prior that has it, and its log-evidence or held-out log-likelihood."""

    strength: float
    prior: Prior
    score: float


def choose_strength(
    model: Any,
    data: Any,
    prior: Prior,
    *,
    held_out: Any = None,
    bounds: tuple[float, float] = (1e-3, 1e6),
    **options: Any,
) -> Choice:
    """The strength with the highest marginal likelihood, or with the best score on `held_out` rows.

    Args:
        model: As in `fit`, which also gets the `options`.
        data: The rows to fit.
        prior: Everything but its strength is kept.
        held_out: Rows that are not in `data`; or a function from a `Fit` to its score, for covariates or weights.
        bounds: The range to search. A best strength at either end gives a warning.
    """
    if not isinstance(prior, Prior):
        raise TypeError(f"Expected an ig.Prior, but got {prior!r}.")
    if not 0 < bounds[0] < bounds[1] < np.inf:
        raise ValueError(f"bounds must be two increasing positive numbers, not {bounds}.")
    exact = prior.is_conjugate and isinstance(model, ExponentialFamily) and set(options) <= {"weights"}
    exact = (
        exact and isinstance(data, list | np.ndarray | jax.Array) and not np.isnan(np.asarray(data, float)).any()
    )

    def with_strength(log: float) -> Prior:
        return prior._with(strength=as_leaf(math.exp(log)))

    def score(log: float) -> float:
        candidate = with_strength(log)
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", FitWarning)
                if held_out is None and exact:
                    return float(candidate.log_evidence(data, **options))
                if held_out is None:
                    return float(laplace(model, data, candidate, **options).log_evidence)
                found = fit(model, data, prior=candidate, **options)
        except (ImproperPriorError, _NoModeError):
            return -np.inf
        if not found.converged:
            return -np.inf
        scores: Any = held_out(found) if callable(held_out) else found.log_prob(held_out)
        return float(np.sum(scores))

    grid = np.linspace(math.log(bounds[0]), math.log(bounds[1]), 2 + int(np.log(bounds[1] / bounds[0])))
    scores = np.array([score(log) for log in grid])
    best = int(np.argmax(scores))
    if not np.isfinite(scores[best]):
        raise ValueError(
            "No strength within the bounds has a score: this is an improper prior, or no fit converges."
        )
    around, floor = grid[np.clip([best - 1, best + 1], 0, len(grid) - 1)], scores[np.isfinite(scores)].min() - 1
    refined: Any = scipy.optimize.minimize_scalar(
        lambda log: -max(score(log), floor), bounds=around, options={"xatol": 1e-4}
    )
    value, log = max((-refined.fun, refined.x), (scores[best], grid[best]))
    if min(log - grid[0], grid[-1] - log) < 1e-2:
        warnings.warn(
            f"The best strength, {math.exp(log):g}, is at an end of the bounds.", FitWarning, stacklevel=2
        )
    return Choice(math.exp(log), with_strength(log), float(value))
