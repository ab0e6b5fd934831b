"""Rejection sampling, one draw at a time."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

_MAX_PROPOSALS = 10_000


def first_accepted(key: Array, propose: Callable[[Array], tuple[Array, Array]]) -> Array:
    """The first accepted draw of `propose`, which maps a key to a draw and the log of its chance of acceptance.

    It is NaN if none is accepted in many thousands.
    """

    def attempt(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        proposing, deciding = jax.random.split(jax.random.fold_in(key, state[0]))
        draw, log_chance = propose(proposing)
        return state[0] + 1, draw, -jax.random.exponential(deciding, (), draw.dtype) < log_chance

    like = jax.eval_shape(propose, key)[0]
    begun = jnp.int32(0), jnp.zeros(like.shape, like.dtype), jnp.asarray(False)
    _, draw, accepted = jax.lax.while_loop(lambda state: ~state[2] & (state[0] < _MAX_PROPOSALS), attempt, begun)
    return jnp.where(accepted, draw, jnp.nan)


def sample_log_concave(key: Array, log_density: Callable[[Array], Array], mode: Array, whole: bool) -> Array:
    """A draw from a normalised log-concave density on the line, or with `whole` on the integers.

    Any such density lies under one that is flat around the mode and exponential beyond (Devroye, 1984, 1987).
    """
    log_peak = log_density(mode)
    peak = jnp.exp(log_peak)
    flat = 1 + peak / 2 if whole else 1

    def propose(key: Array) -> tuple[Array, Array]:
        side, place, depth = jax.random.uniform(key, (3,), mode.dtype)
        place *= flat + 1
        beyond = jnp.where(place < flat, 0, -jnp.log1p(-depth))
        offset = jnp.where(side < 0.5, -1, 1) * (jnp.minimum(place, flat) + beyond) / peak
        draw = mode + (jnp.round(offset) if whole else offset)
        return draw, log_density(draw) - log_peak + beyond

    return first_accepted(key, propose)
