"""The distribution of greatest entropy with given means: h · exp(θ·features), with θ from a convex problem."""

import dataclasses
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from infogeo.families.exponential import ExponentialFamily
from infogeo.families.integrated import FromStatistic, _integrand, _weighted_terms
from infogeo.families.supports import Integers
from infogeo.geometry.pointwise import as_vectors, poison
from infogeo.geometry.projection import Solution
from infogeo.numerics.detached import detached
from infogeo.numerics.newton import Expansion, Root, match_gradient
from infogeo.numerics.precision import as_array, evaluate, is_tracing
from infogeo.numerics.special import log_sum_exp
from infogeo.numerics.status import FitWarning, Status

_GRID = 2048
_RADII = 3.0 ** np.arange(-6, 14)


class MaxEntropy(Solution):
    """The distribution h(x) · exp(θ·features(x)) / Z. Its numbers are NaN if the targets cannot be met."""

    theta: Any
    """The multipliers. Redundant constraints share theirs; on the boundary they are large and near a limit."""
    entropy: Any
    """−E[log(p/h)]."""
    probabilities: Any = None
    """Of each state, if the features were an array."""
    family: ExponentialFamily | None = None
    """The family in which `theta` lies, if the features were a function. It has `log_prob` and `sample`."""


class _Whitening(NamedTuple):
    """Combinations of the features that are uncorrelated, with variance 1 or else redundant."""

    matrix: Array
    """A column for each combination; zero for a redundant one."""
    redundant: Array
    consistent: Array
    """Whether the targets obey the features' linear relations."""
    blur: Array
    """How far rounding moves the whitened features."""

    @classmethod
    def of(cls, features: Array, shares: Array, targets: Array) -> "_Whitening":
        """Under the distribution `shares`. It factorises the features, since their covariance loses digits."""
        eps, count = jnp.finfo(features.dtype).eps, len(targets)
        units = jnp.max(jnp.abs(features) * jnp.sqrt(shares)[:, None], 0)
        units = jnp.where(units > 0, units, 1)
        units *= jnp.sqrt(jnp.maximum(shares @ (features / units) ** 2, 1))
        mean = shares @ features
        mean += shares @ (features - mean)
        centred = jnp.sqrt(shares)[:, None] * ((features - mean) / units)
        triangle = jnp.linalg.qr(jnp.pad(centred, ((0, max(0, count - len(shares))), (0, 0))), mode="r")
        _, spreads, directions = jnp.linalg.svd(triangle)
        redundant = spreads < 16 * eps * np.sqrt(count) * (1 + spreads[0] * np.log2(1 + len(shares)))
        excess = directions @ ((targets - mean) / units)
        slack = eps**0.6 * (1 + jnp.abs((targets - mean) / units).max())
        stretch = jnp.where(redundant, 0, 1 / spreads)
        matrix = directions.T * stretch / units[:, None]
        return cls(matrix, redundant, jnp.all(~redundant | (jnp.abs(excess) <= slack)), eps * stretch.max())

    def solve(self, log_partition: Callable[[Array], Array], target: Array, start: Array) -> Root:
        """The multipliers of the whitened features, whose log-partition function this is."""

        def pinned(x: Array) -> Array:
            return log_partition(x) + self.redundant @ x**2 / 2

        x, status = match_gradient(pinned, target, jax.lax.stop_gradient(start))
        # The search sticks with the targets met beside a face of the hull, where the Hessian turns singular, and
        # at an answer on the edge of θ's domain, where it does not.
        end, eps = Expansion.at(pinned, jax.lax.stop_gradient(x)), jnp.finfo(x.dtype).eps
        met = jnp.abs(end.gradient - target).max() <= eps**0.7 + 16 * self.blur
        ending = jnp.where(jnp.trace(end.inverse) < eps**-0.3, Status.CONVERGED, Status.BOUNDARY)
        status = jnp.where(status == Status.CONVERGED, status, jnp.where(met, ending, Status.INFEASIBLE))
        return Root(x, jnp.where(self.consistent, status, Status.INFEASIBLE).astype(jnp.int32))


def _widest(gaps: Array, log_base: Array) -> Array:
    """A start: the base itself, or the tilt that best levels it, whichever spreads over more states."""
    allowed = log_base > -jnp.inf
    heights = jnp.where(allowed, log_base - jnp.mean(log_base, where=allowed), 0)
    tilts = jnp.stack([jnp.zeros_like(gaps[0]), -heights @ gaps / allowed.sum()])
    return tilts[jnp.argmin(jax.nn.log_softmax(tilts @ gaps.T + log_base).max(1))]


def _on_states(_: None, features: Array, targets: Array, base: Array) -> MaxEntropy:
    allowed = base > 0
    log_base = jnp.where(allowed, jnp.log(jnp.where(allowed, base, 1)), -jnp.inf)
    whitening = detached(_Whitening.of, features, allowed.astype(base.dtype) / allowed.sum(), targets)
    # Centred on the targets, the features keep their digits at any offset.
    gaps = (features - targets) @ whitening.matrix
    # The search reads the targets' rounding off their size, so it gets back as much as it needs for that.
    size = jax.lax.stop_gradient(jnp.minimum(jnp.abs(targets) @ jnp.abs(whitening.matrix), 1))
    x, status = whitening.solve(
        lambda x: log_sum_exp(gaps @ x + log_base) + size @ x, size, _widest(gaps, log_base)
    )
    logits = gaps @ x + log_base
    logits -= jax.lax.stop_gradient(logits.max())
    logs = logits - log_sum_exp(logits)
    entropy = jnp.exp(logs) @ jnp.where(allowed, log_base - logs, 0)
    status = jnp.where(jnp.all(base >= 0), status, Status.INFEASIBLE)
    return poison(MaxEntropy(status, whitening.matrix @ x, entropy, jnp.exp(logs)), status <= Status.BOUNDARY)


def _from_windows(family: FromStatistic, targets: Array) -> Array:
    """A start on an unbounded range: the best of the answers on grids over ever wider windows.

    There ψ need not be steep, and Newton's method can run into the edge of the domain. A grid has no such edge.
    """
    over: Any = family.over
    example, dtype = jnp.asarray(family.example, targets.dtype), targets.dtype

    def on_window(radius: Array) -> Array:
        ends = jnp.clip(jnp.clip(0, over.lower, over.upper) + jnp.stack([-radius, radius]), over.lower, over.upper)
        points = ends[0] + (ends[1] - ends[0]) * (jnp.arange(_GRID, dtype=dtype) + 0.5) / _GRID
        logs, statistics = _integrand(family, over, 0 * example)(
            jnp.round(points) if isinstance(over, Integers) else points
        )
        found = _on_states(None, statistics, targets, jnp.exp(logs - logs.max()))
        # A search that starts beside the boundary cannot tell that it is there.
        return poison(found.theta, found.converged)

    answers = jax.lax.map(on_window, jnp.asarray(_RADII, dtype))
    # An answer on the edge of the domain, as a normal is among quartics, needs a push to get inside.
    pushes = jnp.finfo(dtype).eps ** jnp.array([1.5, 0.85, 0.5, 0.25], dtype)
    guesses = jnp.vstack([example, (answers + pushes[:, None, None] * example).reshape(-1, len(example))])

    def gap(theta: Array) -> Array:
        return (
            jax.lax.cond(jnp.isfinite(theta).all(), family._psi, lambda theta: theta.sum(), theta) - theta @ targets
        )

    return guesses[jnp.nanargmin(jax.lax.map(gap, guesses))]


def _on_support(family: FromStatistic, targets: Array) -> MaxEntropy:
    start = jax.lax.stop_gradient(jnp.asarray(family.example, targets.dtype))
    if not family.over.is_bounded:
        start = detached(_from_windows, family, targets)
    logs, statistics, _ = _weighted_terms(family, family.over, start)
    whitening = detached(_Whitening.of, statistics, jax.nn.softmax(logs), targets)
    x, status = whitening.solve(
        lambda x: family._psi(start + whitening.matrix @ x), targets @ whitening.matrix, 0 * start
    )
    theta = start + whitening.matrix @ x
    return poison(MaxEntropy(status, theta, family._psi(theta) - theta @ targets), status <= Status.BOUNDARY)


def _require_finite(array: Any, name: str) -> None:
    if not is_tracing() and not np.isfinite(array).all():
        place = np.argwhere(~np.isfinite(np.asarray(array)))[0].tolist()
        raise ValueError(f"{name} must be finite, but {name}{place} is {array[tuple(place)]}.")


def _read_targets(targets: Any, count: int) -> Any:
    targets = as_vectors(targets, count, "targets")
    if targets.ndim > 1:
        raise ValueError(f"targets must have shape ({count},), not {targets.shape}. Use jax.vmap for a batch.")
    _require_finite(targets, "targets")
    return targets


def _solve_finite(features: Any, targets: Any, base: Any) -> MaxEntropy:
    features = as_array(features, "features")
    if features.ndim not in (1, 2) or not features.size:
        raise ValueError(f"features must have shape (states, constraints), but has shape {features.shape}.")
    features = features.reshape(len(features), -1)
    _require_finite(features, "features")
    targets = _read_targets(targets, features.shape[1])
    base = np.ones(len(features), features.dtype) if base is None else as_array(base, "base")
    if base.shape != features.shape[:1]:
        raise ValueError(f"base must have a weight for each of the {len(features)} states, not shape {base.shape}.")
    _require_finite(base, "base")
    if not is_tracing() and (base.min() < 0 or base.max() == 0):
        raise ValueError("base holds weights, not their logs: none may be negative, and one must be positive.")
    result = evaluate(_on_states, None, features, targets, base)
    if is_tracing() or result.status != Status.INFEASIBLE:
        return result

    allowed = np.asarray(base) > 0
    low, high = (extreme(np.asarray(features)[allowed], 0) for extreme in (np.min, np.max))
    for index in np.flatnonzero((targets < low) | (targets > high)):
        raise ValueError(
            f"Target {index} is infeasible: it is {targets[index]}, but that feature only ranges from {low[index]} "
            f"to {high[index]}."
        )
    even = allowed.astype(base.dtype)
    if (even != base).any() and evaluate(_on_states, None, features, targets, even).status != Status.INFEASIBLE:
        raise ValueError(
            "The targets can be met, but the weights in base span too many orders of magnitude to solve."
        )
    raise ValueError(f"No distribution has the moments {targets}: the targets are infeasible together.")


def max_entropy(
    features: Any, targets: Any, base: Any = None, *, support: Any = None, example: Any = None
) -> MaxEntropy:
    """The distribution of greatest entropy, relative to `base`, under which the features have these means.

    Constraints may be redundant, and in any units. Derivatives are implicit. Targets that only a limit meets, with
    some states at probability 0, give that limit, the status BOUNDARY and a warning.

    Args:
        features: An array of shape (states, constraints); or, with `support`, a JAX function of one outcome.
        targets: Shape (constraints,).
        base: A weight for each state, where 0 rules it out; or, with `support`, a JAX function that gives h(x).
        support: An `ig.Interval`, bounded or not, an `ig.Integers`, or a list of states.
        example: With `support`, multipliers for which the density is integrable. By default a few are tried.

    Raises:
        ValueError: If the targets are infeasible. Under a transform the status says so, and the result is NaN.
    """
    if callable(features) != (support is not None) or (base is not None and callable(base) != callable(features)):
        raise TypeError("Give features and base as arrays, or as functions together with a `support`.")
    if support is None:
        result = _solve_finite(features, targets, base)
    else:
        log_base = None if base is None else jax.tree_util.Partial(_log_of, jax.tree_util.Partial(base))
        family = FromStatistic(features, support, log_base, example)
        result = dataclasses.replace(
            evaluate(_on_support, family, _read_targets(targets, family.dim)), family=family
        )
    if is_tracing():
        return result
    if result.status == Status.INFEASIBLE:
        raise ValueError(
            f"No distribution of greatest entropy has the moments {targets}: the targets are infeasible or on the "
            "boundary, or only mass that escapes to infinity meets them."
        )
    if result.status == Status.BOUNDARY:
        message = "The targets are on the boundary of what is feasible, so the result is a limit of the family."
        warnings.warn(message, FitWarning, stacklevel=2)
    return dataclasses.replace(result, status=Status(int(result.status)))


def _log_of(base: Callable[..., Any], x: Array) -> Array:
    return jnp.log(base(x))
