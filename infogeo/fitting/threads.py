"""Work side by side: compiled calls on the host's cores, and small exchanges between processes."""

import collections
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

from infogeo.fitting.layouts import default_device
from infogeo.numerics.precision import Precision


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(default_device().workers, "infogeo")


def from_every_process(local: Any) -> Any:
    """Each process's arrays, stacked along a new first axis."""
    from jax.experimental.multihost_utils import process_allgather

    return process_allgather(local)


def _work(function: Callable[[Any], Any], item: Any, precision: Precision) -> Any:
    with precision.scope():
        return jax.block_until_ready(function(item))


def side_by_side(function: Callable[[Any], Any], items: Sequence[Any], precision: Precision) -> list[Any]:
    """`in_threads` for at most one item per core. This thread takes the first, which saves waking and waiting."""
    others = [_pool().submit(_work, function, item, precision) for item in items[1:]]
    return [_work(function, items[0], precision), *(other.result() for other in others)]


def in_threads(function: Callable[[Any], Any], items: Iterable[Any], precision: Precision) -> Iterator[Any]:
    """`function` of each item, in order. Only a few items are drawn ahead, so a lazy source stays lazy."""
    pending: collections.deque[Future[Any]] = collections.deque()
    try:
        for item in items:
            pending.append(_pool().submit(_work, function, item, precision))
            if len(pending) > 2 * default_device().workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for future in pending:
            future.cancel()


def rows_in_pieces(piece: Callable[[int], PyTree], count: int, size: int, precision: Precision) -> PyTree:
    """Arrays of `count` rows, where `piece(start)` gives at least the next `size` that there are."""
    first = piece(0)
    whole = jax.tree.map(lambda leaf: np.empty((count, *leaf.shape[1:]), leaf.dtype), first)

    def fill(start: int) -> None:
        for out, leaf in zip(*map(jax.tree.leaves, (whole, piece(start) if start else first)), strict=True):
            out[start : start + size] = np.asarray(leaf)[: min(size, count - start)]

    fill(0)
    collections.deque(in_threads(fill, range(size, count, size), precision), 0)
    return whole if precision.to_numpy else jax.tree.map(jnp.asarray, whole)
