"""The Conway–Maxwell–Poisson family, whose ψ is a series of any length."""

from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import ndtr

from infogeo.families.counts import is_count
from infogeo.families.exponential import NamedFamily
from infogeo.families.unbounded_counts import Geometric, log_complement, log_rising
from infogeo.numerics.newton import Root, match_gradient
from infogeo.numerics.rejection import sample_log_concave
from infogeo.numerics.special import log_gamma, log_sum_exp, softplus
from infogeo.numerics.status import Status

_DROP = 50.0  # the log of the factor by which terms fall before they are left out
_HEAD, _BODY = 40, 216  # the terms summed one by one in a long series from 0, and the nodes for its rest
_HANDOVER, _HANDOVER_WIDTH = 20.0, 2.0


def _highest_log_rate(dispersion: Array) -> Array:
    """Beyond it the counts are too large for float64 to tell apart."""
    return 32 * dispersion - 1e-14


def _mode(theta: Array) -> Array:
    theta = jax.lax.stop_gradient(theta)
    return jnp.floor(jnp.exp(theta[0] / theta[1]))


def _rise(theta: Array, mode: Array, offset: Array) -> Array:
    """The log of the term at mode + offset, over that at the mode."""
    return theta[0] * offset - theta[1] * log_rising(mode + 1, offset)


def _rule(theta: Array) -> tuple[Array, Array]:
    """Offsets from the mode, and log-weights, whose weighted terms add up to the series.

    The terms are smooth in x, so where they are many, every few of them tell the sum. If they begin at 0, a
    smooth step hands over from the first terms to a grid that is even in log x.
    """
    theta = jax.lax.stop_gradient(theta)
    mode = _mode(theta)
    reaches = jnp.ceil(2 ** jnp.arange(2, 52, 0.5, dtype=theta.dtype))
    offsets = jnp.stack([-jnp.minimum(reaches, mode), reaches])
    ended = (_rise(theta, mode, offsets) < -_DROP) | (offsets == -mode)
    lower, upper = jnp.where(ended.any(1), offsets[jnp.arange(2), jnp.argmax(ended, 1)], jnp.nan)
    index = jnp.arange(_HEAD + _BODY, dtype=theta.dtype)
    stride = jnp.maximum(1, (upper - lower) / (len(index) - 1))

    step = jnp.log((mode + upper) / 4) / (_BODY - 1)
    head = index < _HEAD
    counts = jnp.where(head, index, 4 * jnp.exp((index - _HEAD) * step))
    shares = ndtr(jnp.where(head, -1, 1) * (counts - _HANDOVER) / _HANDOVER_WIDTH)
    blended = (stride > 1) & (_rise(theta, mode, -mode) > -_DROP)
    weights = jnp.where(blended, shares * jnp.where(head, 1, counts * step), stride)
    return jnp.where(blended, counts - mode, lower + stride * index), jnp.log(weights)


def _log_width(theta: Array) -> Array:
    """Minus the log-probability of the mode."""
    offsets, log_weights = _rule(theta)
    return log_sum_exp(_rise(theta, _mode(theta), offsets) + log_weights)


class ConwayMaxwellPoisson(NamedFamily):
    """Mass in proportion to `rate`ˣ / (x!)^`dispersion`: Poisson at dispersion 1, and geometric in the limit 0.

    ψ = log Σₓ exp(θ₁x − θ₂ log x!); T = (x, −log x!).
    """

    support: ClassVar[str] = "whole numbers from 0 up"
    parameter_domain: ClassVar[str] = "rate > 0 and dispersion > 0, with counts below 10¹⁴"

    @property
    def example(self) -> np.ndarray:
        return np.array([0.0, 1.0])

    def _contains(self, p: Array) -> Array:
        return jnp.isfinite(p).all() & (p[1] > 0) & (p[0] < _highest_log_rate(p[1]))

    def _constrain(self, free: Array) -> Array:
        highest = _highest_log_rate(jnp.exp(free[1]))
        return jnp.stack([free[0] - softplus(free[0] - highest), jnp.exp(free[1])])

    def _unconstrain(self, theta: Array) -> Array:
        return jnp.stack([theta[0] - log_complement(theta[0] - _highest_log_rate(theta[1])), jnp.log(theta[1])])

    def _psi(self, theta: Array) -> Array:
        return theta @ self._statistic(_mode(theta)) + _log_width(theta)

    def _legendre(self, eta: Array, start: Array) -> Root:
        # ψ is not steep: data more spread than the geometric law with their mean are best fitted by that law.
        limits = jnp.finfo(eta.dtype)
        geometric = Geometric()._legendre(eta[:1], start[:1])
        edge = jnp.append(geometric.value, limits.eps**2)
        too_wide = self._to_expectation(edge)[1] >= eta[1]

        # Data on two neighbouring counts are the other limit, where the dispersion is infinite.
        below = jnp.floor(jax.lax.stop_gradient(eta[0]))
        share = eta[0] - below
        excess = -eta[1] - log_gamma(below + 1) - share * jnp.log1p(below)
        rounding = 16 * limits.eps * jnp.abs(eta[1])
        dispersion = -2 * np.log(limits.eps) * (below + 2)
        odds = jnp.clip(share / (1 - share), jnp.sqrt(limits.eps) * (below > 0), 1 / jnp.sqrt(limits.eps))
        pair = jnp.stack([dispersion * jnp.log1p(below) + jnp.log(jnp.maximum(odds, limits.eps**2)), dispersion])

        feasible = (geometric.status <= Status.BOUNDARY) & (excess >= -rounding)
        too_narrow = excess <= rounding
        inside = feasible & ~too_wide & ~too_narrow
        target = jnp.where(inside, eta, jnp.array([1, -0.3], eta.dtype))
        poisson = jnp.append(jnp.log(jax.lax.stop_gradient(target[0])), 1)
        root = match_gradient(self._psi, target, poisson, self._admits)
        status = jnp.where(inside, root.status, jnp.where(feasible, Status.BOUNDARY, Status.INFEASIBLE))
        return Root(jnp.where(inside, root.value, jnp.where(too_narrow, pair, edge)), status)

    def _params(self, theta: Array) -> dict[str, Array]:
        return {"rate": jnp.exp(theta[0]), "dispersion": theta[1]}

    def _natural(self, **params: Array) -> Array:
        return jnp.stack([jnp.log(params["rate"]), params["dispersion"]])

    def _statistic(self, x: Array) -> Array:
        return jnp.stack([x, -log_gamma(x + 1)])

    def _supports(self, x: Array) -> Array:
        return is_count(x)

    def _log_density(self, theta: Array, x: Array) -> Array:
        return _rise(theta, _mode(theta), x - _mode(theta)) - _log_width(theta)

    def _entropy(self, theta: Array) -> Array:
        width, slope = jax.jvp(_log_width, (theta,), (theta,))
        return width - slope

    def _sample(self, key: Array, theta: Array) -> Array:
        mode, width = _mode(theta), _log_width(theta)
        return sample_log_concave(key, lambda x: _rise(theta, mode, x - mode) - width, mode, whole=True)
