"""The base of infogeo's objects."""

import equinox as eqx
import jax


class Module(eqx.Module):
    """An Equinox module that hashes though it holds arrays, so that `jax.jit(family.metric)` works."""

    def __hash__(self) -> int:
        leaves, structure = jax.tree.flatten(self)
        return hash((structure, *map(id, leaves)))
