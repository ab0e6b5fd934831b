"""Rows spread over devices and hosts."""

from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from infogeo.fitting.sources import table_precision
from infogeo.fitting.table import as_table
from infogeo.fitting.threads import from_every_process


def shard_rows(
    data: Any, *, weights: Any = None, covariates: Any = None, offset: Any = None, labels: Any = None
) -> dict[str, Any]:
    """Spread this process's rows over its devices, as one part of arrays that span every process.

    Use it as `ig.fit(model, **ig.shard_rows(x))`, in every process at once. Processes may hold any number of
    rows: the shards are evened out with rows of weight 0.
    """
    table = as_table(data, weights=weights, covariates=covariates, offset=offset, labels=labels).map(np.asarray)
    dtype = table_precision(table).dtype
    if jax.dtypes.canonicalize_dtype(dtype) != dtype:
        raise ValueError(
            "JAX arrays hold float64 only with jax_enable_x64 on. Turn it on, or pass float32 data if their "
            "precision is enough."
        )
    held = from_every_process(np.array([table.rows, jax.local_device_count()], np.int32))
    room = int(np.max(-(-held[:, 0] // held[:, 1]))) * jax.local_device_count()
    table = table._replace(weights=np.ones(table.rows) if table.weights is None else table.weights)
    devices = sorted(jax.devices(), key=lambda device: (device.process_index, device.id))
    sharding = NamedSharding(Mesh(np.array(devices), "rows"), PartitionSpec("rows"))

    def spread(field: np.ndarray) -> jax.Array:
        padded = np.zeros((room, *field.shape[1:]), dtype)
        padded[: len(field)] = field
        return jax.make_array_from_process_local_data(sharding, padded)

    fields = table.map(spread)._asdict()
    return {"data": fields.pop("x")} | {name: field for name, field in fields.items() if field is not None}
