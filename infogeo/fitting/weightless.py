"""Rows of weight 0 in a traced fit, whose weights still have derivatives."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import PyTree

from infogeo.fitting.layouts import SlicedRows
from infogeo.fitting.loop import stop_gradient
from infogeo.fitting.survey import count_faults
from infogeo.models.model import Model
from infogeo.numerics.compiling import briefly_compiled


def _scorable(model: Model, point: PyTree, rows: SlicedRows) -> Array:
    """Which rows the model can read, and finds near enough that nothing overflows."""
    limit = float(jnp.finfo(rows.dtype).max) ** 0.5

    def over_blocks(log_prob: Any) -> Array:
        return rows.by_row(lambda block: (count_faults(model, block) == 0) & (jnp.abs(log_prob(block)) < limit))

    return model.scorer(point, over_blocks, "log_prob")


@briefly_compiled
def restored(model: Model, point: PyTree, rows: SlicedRows) -> SlicedRows:
    """The rows with a stand-in only for those of weight 0 that cannot be scored at `point`.

    The search replaces every row of weight 0, so its derivative in such a weight would be the stand-in's.
    """
    table, bare = rows.table, dataclasses.replace(rows, filler=None)
    assert rows.filler is not None
    kept = (table.weights.reshape(-1) != 0) | _scorable(*stop_gradient((model, point, bare)))

    def choose(own: Array, other: Array) -> Array:
        chosen = jnp.where(kept[:, None], own.reshape(table.rows, -1).astype(rows.dtype), other)
        return chosen.reshape(own.shape)

    stand_in = rows.filler._replace(weights=jnp.zeros_like(rows.filler.weights))
    return dataclasses.replace(bare, table=jax.tree.map(choose, table, stand_in))
