"""Positive measures on a finite set or a grid, which are δ-flat for every δ."""

from collections.abc import Sized
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from infogeo.geometry.centers import summarize
from infogeo.geometry.manifold import Manifold, Path, is_exactly
from infogeo.geometry.pointwise import DELTA, POINT, VECTOR, as_delta, pointwise, poison
from infogeo.numerics.precision import as_leaf, is_traced
from infogeo.numerics.special import exp_excess_ratio, expm1_ratio, log1p_ratio, safe_sqrt

MOST_STATES = 2**24


def as_states(states: Any) -> Any:
    """Enumerated states as an array leaf. Too many are refused before they are copied."""
    if isinstance(states, Sized) and getattr(states, "ndim", 1) and len(states) > MOST_STATES:
        raise ValueError(f"A finite support may have {MOST_STATES} states at most. Use ig.Integers.")
    return as_leaf(sorted(states) if isinstance(states, set | frozenset) else states)


def as_cells(cells: Any, count: int, name: str = "cells") -> Any:
    """The size of each of `count` cells, from one number or from one for each. By default they are counted."""
    cells = as_leaf(1.0 if cells is None else cells)
    if cells.shape not in ((), (count,)):
        raise ValueError(f"{name} must be one number or {count} of them, but has shape {cells.shape}.")
    if not is_traced(cells) and not np.all(np.isfinite(cells) & (cells > 0)):
        raise ValueError(f"{name} must be finite and positive.")
    return cells * np.ones(count)


def log_of_mass(mass: Array) -> Array:
    """The log, which is −inf at 0 without putting NaN into a derivative."""
    return jnp.where(mass == 0, -jnp.inf, jnp.log(jnp.where(mass == 0, 1, mass)))


def divergence_terms(log_p: Array, log_q: Array, delta: Any) -> Array:
    """p/(1 − δ) + q/δ − p^δ q^(1−δ)/(δ(1 − δ)), entry by entry, smooth in δ and accurate where p ≈ q."""
    swap = delta > 0.5
    log_p, log_q = jnp.where(swap, log_q, log_p), jnp.where(swap, log_p, log_q)
    delta = jnp.where(swap, 1 - delta, delta).astype(log_p.dtype)
    p, q, no_p, no_q = jnp.exp(log_p), jnp.exp(log_q), log_p == -jnp.inf, log_q == -jnp.inf
    log_p, log_q = jnp.where(no_p | no_q, 0, log_p), jnp.where(no_p | no_q, 0, log_q)
    ratio = log_p - log_q
    close, tilt = jnp.abs(ratio) < 1, delta * ratio
    small = jnp.where(close, ratio, 0)
    near = q * small**2 * (exp_excess_ratio(small) - delta * exp_excess_ratio(delta * small))
    rises = tilt > 0
    far = p - q - ratio * jnp.exp(log_q + jnp.where(rises, tilt, 0)) * expm1_ratio(jnp.where(rises, -tilt, tilt))
    both = jnp.where(no_q, p, jnp.where(close, near, far)) / (1 - delta)
    return jnp.where(no_p & ~no_q, jnp.where(delta > 0, q / jnp.where(delta > 0, delta, 1), jnp.inf), both)


def log_power_mean(logs: Array, weights: Array, delta: Any) -> Array:
    """log (Σ weight · m^δ)^(1/δ) along the first axis, smooth through the geometric mean at δ = 0."""
    empty, counts = logs == -jnp.inf, (weights != 0)[:, None]
    logs, vanishes = jnp.where(empty, 0, logs), jnp.any(empty & counts, 0)
    mean = weights @ logs
    close = (jnp.abs(delta * (logs - mean)).max(0) < 1) & (~empty.any(0) | (delta == 0))
    gaps = jnp.where(close, logs - mean, 0)
    excess = weights @ (gaps * expm1_ratio(delta * gaps))
    near = mean + excess * log1p_ratio(delta * excess)

    power = jnp.where(delta == 0, 1, delta).astype(logs.dtype)
    top = jax.lax.stop_gradient(jnp.where(empty | ~counts, -jnp.inf, power * logs).max(0))
    vanishes = (vanishes & (delta <= 0)) | (top == -jnp.inf)
    top = jnp.where(vanishes, 0, top)
    powers = jnp.exp(jnp.minimum(power * logs - top, jnp.log(jnp.finfo(logs.dtype).max) / 2))
    far = (top + jnp.log(jnp.where(close | vanishes, 1, weights @ jnp.where(empty, 0, powers)))) / power
    return jnp.where(vanishes, -jnp.inf, jnp.where(close, near, far))


def _barycenter(space: "PositiveMeasures", points: Array, weights: Array, delta: Any, normalize: bool) -> Array:
    logs = log_power_mean(log_of_mass(points), weights, delta)
    return jnp.exp(logs - jax.nn.logsumexp(logs + jnp.log(space.cells)) if normalize else logs)


class PositiveMeasures(Manifold):
    """Measures of any total mass on `size` states. A point holds each state's mass, or on a grid its density.

    `cells` is the size of the grid's cells: one number, or one for each. Divergences, distances, geodesics and
    barycentres allow masses of 0, where the metric is infinite.
    """

    cells: Any

    def __init__(self, size: int, cells: Any = None):
        if size < 1:
            raise ValueError(f"size must be at least 1, but is {size}.")
        self.cells = as_cells(cells, size)

    @property
    def dim(self) -> int:
        return len(self.cells)

    @property
    def example(self) -> np.ndarray:
        return np.ones(self.dim)

    def _contains(self, p: Array) -> Array:
        return jnp.all(jnp.isfinite(p) & (p >= 0))

    def _why_outside(self, p: np.ndarray) -> str:
        return f"the mass at state {np.argmin(p)} is negative"

    def _metric(self, p: Array) -> Array:
        return jnp.diag(self.cells / p)

    def _metric_product(self, p: Array, v: Array) -> Array:
        return self.cells * v / p

    def _metric_solve(self, p: Array, v: Array) -> Array:
        return p * v / self.cells

    def _log_volume(self, p: Array) -> Array:
        return jnp.log(self.cells / p).sum() / 2

    def _cubic_product(self, p: Array, u: Array, v: Array) -> Array:
        return self.cells * (u / p) * (v / p)

    def _path(self, p: Array, q: Array, delta: Any) -> Path:
        logs = log_of_mass(jnp.stack([p, q]))
        return lambda t: jnp.exp(log_power_mean(logs, jnp.stack([1 - t, t]), delta))

    def _log(self, p: Array, q: Array, delta: Any) -> Array:
        ratio = jnp.log(q) - jnp.log(p)
        return q - p if is_exactly(delta, 1) else p * ratio * expm1_ratio(delta * ratio)

    def _exp(self, p: Array, v: Array, delta: Any) -> Array:
        return p * jnp.exp(v / p * log1p_ratio(delta * v / p))

    def _transport(self, p: Array, q: Array, v: Array, delta: Any, along: Any) -> Array:
        return v * (q / p) ** (1 - delta)

    def _distance(self, p: Array, q: Array) -> Array:
        roots = safe_sqrt(p) + safe_sqrt(q)
        return 2 * safe_sqrt(self.cells @ ((p - q) / jnp.where(roots > 0, roots, 1)) ** 2)

    def _squared_distance(self, p: Array, q: Array) -> Array:
        return 2 * self._divergence(p, q, 0.5)

    def _divergence(self, p: Array, q: Array, delta: Any) -> Array:
        return self.cells @ divergence_terms(log_of_mass(p), log_of_mass(q), delta)

    def _centroid(self, points: Array, weights: Array, delta: Any) -> Array:
        return _barycenter(self, points, weights, delta, False)

    def frechet_mean(self, points: Any, weights: Any = None) -> Any:
        return self.barycenter(points, weights, 0.5)

    def barycenter(self, points: Any, weights: Any = None, delta: Any = 1.0, normalize: bool = False) -> Any:
        """The measure (Σ weight · p^δ)^(1/δ), which minimises the mean of D_δ(p, ·).

        With `normalize` it is scaled to mass 1, which gives the best probability distribution.
        """
        return summarize(_barycenter, self, points, weights, as_delta(delta), bool(normalize))

    @pointwise(p=POINT, delta=DELTA)
    def to_coordinates(self, p: Array, delta: Any) -> Array:
        """p^δ/δ, or log p at δ = 0: the chart in which δ-geodesics are straight."""
        power = jnp.where(delta == 0, 1, delta).astype(p.dtype)
        return jnp.where(delta == 0, jnp.log(p), p**power / power)

    @pointwise(coordinates=VECTOR, delta=DELTA, failure="δ-coordinates have the sign of δ")
    def from_coordinates(self, coordinates: Array, delta: Any) -> Array:
        """The inverse of `to_coordinates`."""
        power = jnp.where(delta == 0, 1, delta).astype(coordinates.dtype)
        base, exponent = jnp.where(delta == 0, 1, power * coordinates), jnp.where(delta == 0, coordinates, 0)
        return poison(base ** (1 / power) * jnp.exp(exponent), jnp.all(base >= 0))
