"""The bases of infogeo's objects."""

from typing import TYPE_CHECKING, Any

import equinox as eqx
import jax


class Module(eqx.Module):
    """An Equinox module that hashes though it holds arrays, so that `jax.jit(family.metric)` works."""

    def __hash__(self) -> int:
        leaves, structure = jax.tree.flatten(self)
        return hash((structure, *map(id, leaves)))

    if not TYPE_CHECKING:

        def __getattribute__(self, name: str) -> Any:
            # Equinox makes a PyTree of each bound method, at 30 µs a call. Only a public one is passed around.
            return (object if name[0] == "_" else eqx.Module).__getattribute__(self, name)


class Internal(Module):
    """A module whose methods only infogeo calls, so that none need be a PyTree."""

    __getattribute__ = object.__getattribute__
