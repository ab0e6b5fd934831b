"""Fits on disk: one zip file of a JSON description and NumPy arrays, which `numpy.load` can also open."""

import dataclasses
import json
import zipfile
import zlib
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import PyTree

from infogeo.fitting.checkpoint import atomic_write
from infogeo.fitting.encoding import MISMATCH, Decoder, Encoder, Supplies
from infogeo.models.model import Layout, Model
from infogeo.models.rows import Block
from infogeo.numerics.precision import evaluate, is_traced

FORMAT_VERSION = 1
_DESCRIPTION = "infogeo.json"
_AGREEMENT = 1e-6  # loose enough for another processor or JAX release
_DAMAGE = (zipfile.BadZipFile, zlib.error, KeyError, EOFError, ValueError, TypeError, RuntimeError, OSError)


def _probe_rows(layout: Layout) -> tuple[np.ndarray, Any]:
    """Rows of every usual kind of support, so that some are in any family's. None is a user's own."""
    columns, scales = int(np.prod(layout.shape)), 10.0 ** np.arange(-6, 10)
    wobble = 1.3 + np.cos(np.arange(columns)[:, None] + np.arange(len(scales)))
    counts = (np.arange(columns)[:, None] * np.arange(1, 3).repeat(4) + np.arange(8)) % np.array([2] * 2 + [5] * 6)
    normalised = wobble / wobble.sum(0), wobble / np.linalg.norm(wobble, axis=0), wobble / 2.5
    x = np.hstack([wobble * scales, -wobble * scales, np.round(wobble * scales), counts, *normalised])
    rows = x.shape[1]
    covariates = None if layout.covariates is None else 1 + np.sin(np.arange(layout.covariates * rows)) / 2
    return x, None if covariates is None else covariates.reshape(-1, rows)


def _probe(model: Model, state: PyTree, block: Block) -> Array:
    # A state keeps the values that ψ had when it was fitted. A step of length 0 computes them anew.
    state = model.displace(state, model.difference(state, state))
    named = [jnp.ravel(value) for _, value in sorted(model.named(state).items())]
    return jnp.concatenate([model.log_prob(state, block), model.log_base(block), *named])


def _fingerprint(fit: Any, x: Any, covariates: Any) -> np.ndarray:
    """What the fitted distribution is at these rows, in float64."""
    state = jax.tree.map(lambda leaf: np.asarray(leaf, np.float64), fit.state)
    model = fit.model.adapted(fit.layout._replace(gaps=0, offset=False, labels=False))
    return evaluate(_probe, model, state, Block(x, np.ones(x.shape[1]), covariates))  # type: ignore


def _write(path: Any, description: dict[str, Any], arrays: list[np.ndarray]) -> None:
    with atomic_write(path) as file, zipfile.ZipFile(file, "w") as archive:
        # A bare ZipInfo has a fixed date, so the same fit gives the same bytes.
        archive.writestr(zipfile.ZipInfo(_DESCRIPTION), json.dumps(description), zipfile.ZIP_DEFLATED)
        for index, array in enumerate(arrays):
            with archive.open(zipfile.ZipInfo(f"{index}.npy"), "w", force_zip64=array.nbytes > 2**30) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def save(fit: Any, path: Any) -> None:
    if any(map(is_traced, jax.tree.leaves(fit))):
        raise TypeError("A fit cannot be saved under jit, vmap or grad. Return it, and save it outside.")
    if np.ndim(fit.log_likelihood):
        raise ValueError("This is a batch of fits from vmap. Save each: jax.tree.map(lambda x: x[i], fits).")
    fit, encoder = dataclasses.replace(fit, source=None, traced_rows=None), Encoder()
    description = {"version": FORMAT_VERSION, "fit": encoder.encode(fit)}
    if encoder.supplies.types or encoder.supplies.objects:
        rows = _probe_rows(fit.layout)
        description["check"] = encoder.encode([*rows, _fingerprint(fit, *rows)])
    _write(path, description, encoder.arrays)


def _read(path: Any) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    with open(path, "rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                description = json.loads(archive.read(_DESCRIPTION))
                if description["version"] > FORMAT_VERSION:
                    return description, {}
                names = [name for name in archive.namelist() if name != _DESCRIPTION]
                return description, {
                    name: np.lib.format.read_array(archive.open(name), allow_pickle=False) for name in names
                }
        except _DAMAGE as error:
            raise ValueError(f"{path} is truncated or damaged, or is not a saved fit ({error}).") from error


def _require_same(fit: Any, x: np.ndarray, covariates: Any, saved: np.ndarray) -> None:
    try:
        found = _fingerprint(fit, x, covariates)
    except (TypeError, ValueError, IndexError) as error:
        raise ValueError(f"{MISMATCH}: it fails on the saved parameters ({error}).") from error
    if found.shape != saved.shape or not np.allclose(found, saved, _AGREEMENT, _AGREEMENT, equal_nan=True):
        raise ValueError(f"{MISMATCH}: its psi, statistic or base measure gives other values.")


def load(path: Any, family: Any = None) -> Any:
    """The `Fit` that `Fit.save` wrote. No code in the file is run, since it holds none.

    Args:
        path: The file.
        family: For a fit that holds code of your own, such as a ψ: that family or model, built again. Give a
            list where there are several, or where your model's params are a class of your own.

    Raises:
        ValueError: If the file is damaged or from a newer infogeo, or `family` is missing or is not the same.
    """
    description, arrays = _read(path)
    if (version := description["version"]) > FORMAT_VERSION:
        raise ValueError(
            f"{path} has format version {version}, newer than the {FORMAT_VERSION} that this infogeo reads. "
            "Upgrade infogeo."
        )
    decoder = Decoder(arrays, None if family is None else Supplies.of(family))
    try:
        fit, check = decoder.decode(description["fit"]), decoder.decode(description.get("check"))
    except (KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"{path} is damaged: its description does not make a fit ({error!r}).") from error
    if decoder.supplies and (unused := sorted(set(decoder.supplies.objects) - decoder.filled)):
        raise ValueError(f"{MISMATCH}: the saved one has no {unused[0]}.")
    if check is not None:
        _require_same(fit, *check)
    return fit
