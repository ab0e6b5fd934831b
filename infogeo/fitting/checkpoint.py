"""The state of a long fit on disk, so that it can go on after a kill as if nothing had happened."""

import contextlib
import hashlib
import io
import os
import time
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jaxtyping import PyTree

from infogeo.numerics.fixed_point import Search

_OVERHEAD = 0.02  # the share of a fit's time that saving may take


@contextlib.contextmanager
def atomic_write(path: Any) -> Iterator[io.BufferedWriter]:
    """A file that replaces `path` only once it is complete and on disk."""
    partial = Path(f"{path}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def fingerprint(tree: PyTree) -> str:
    """A digest of the numbers in `tree`."""
    digest = hashlib.sha256()
    for leaf in jax.tree.leaves(eqx.filter(tree, eqx.is_array)):
        digest.update(repr(leaf.shape).encode() + np.asarray(leaf).tobytes())
    return digest.hexdigest()


class Checkpoint:
    """One file, tied to one fit by a fingerprint of its model, prior, start and a sample of its data."""

    def __init__(self, path: Any, identity: PyTree):
        self.path, self.fingerprint, self.due = Path(path), fingerprint(identity), 0.0
        if not self.path.parent.is_dir():
            raise ValueError(f"The folder of the checkpoint {self.path} does not exist.")

    def load(self, like: Search) -> Search:
        """The saved search. `like` gives its structure, and may hold shapes instead of arrays."""
        structure = jax.tree.structure(like)
        try:
            with np.load(self.path) as saved:
                if saved["fingerprint"] == self.fingerprint:
                    return structure.unflatten([saved[f"arr_{index}"] for index in range(structure.num_leaves)])
        except (ValueError, KeyError, EOFError, TypeError, zipfile.BadZipFile) as error:
            raise ValueError(f"{self.path} is not a checkpoint. Delete it, or choose another path.") from error
        raise ValueError(
            f"{self.path} is the checkpoint of another fit: the data, model, prior or start differ. "
            "Delete it, or choose another path."
        )

    def save(self, search: Search) -> None:
        if jax.process_index() == 0:
            began = time.perf_counter()
            with atomic_write(self.path) as file:
                np.savez(file, *jax.device_get(jax.tree.leaves(search)), fingerprint=self.fingerprint)
            self.due = time.perf_counter() + (time.perf_counter() - began) / _OVERHEAD

    def save_if_due(self, search: Search) -> None:
        if time.perf_counter() >= self.due:
            self.save(search)
