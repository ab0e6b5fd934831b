"""On the default JAX device: accuracy, and a step beside two baselines and the device's own limits.

It needs no network, and beyond infogeo's core only torch and scikit-learn.
"""

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.harness import installed, ratio, seconds, table, timed
from benchmarks.mixtures import blobs, gaussians, our_em, sklearn_em, step_time, unit_start

ON_CPU = jax.default_backend() == "cpu"
SHAPES = [(2**22, 2, 64), (2**20, 16, 16), (2**18, 64, 32)]


def plain_step(xp, x, weights, means, covariances):
    """EM as one would write it in PyTorch or JAX, with the whole data in each operation."""
    roots, gaps = xp.linalg.cholesky(covariances), x[None] - means[:, None]
    squares = ((gaps @ xp.linalg.inv(roots).mT) ** 2).sum(-1)
    joint = (xp.log(weights) - xp.log(xp.linalg.diagonal(roots)).sum(-1))[:, None] - squares / 2
    shares = xp.exp(joint - xp.amax(joint, 0))
    shares = shares / shares.sum(0)
    counts = shares.sum(1)
    means = shares @ x / counts[:, None]
    gaps = x[None] - means[:, None]
    return counts / len(x), means, (gaps * shares[..., None]).mT @ gaps / counts[:, None, None]


def baselines(x, means):
    arrays = [np.asarray(a, x.dtype) for a in (x, np.ones(len(means)), means, [np.eye(x.shape[1])] * len(means))]
    step, on_device = jax.jit(lambda *given: plain_step(jnp, *given)), jax.device_put(arrays)
    with jax.default_matmul_precision("highest"):
        times = {"JAX": timed(lambda: jax.block_until_ready(step(*on_device))).best}
    if torch := installed("torch"):
        tensors = [torch.tensor(array, device="cpu" if ON_CPU else "cuda") for array in arrays]
        times["PyTorch"] = timed(lambda: plain_step(torch, *tensors)[2].cpu()).best
    return times


def limits():
    """Measured bytes per second and float32 operations per second."""
    size = 2048 if ON_CPU else 8192
    square, long = jnp.ones((size, size), jnp.float32), jnp.ones(16 * size**2, jnp.float32)
    product = jax.jit(lambda a: jnp.matmul(a, a, precision="highest"))
    reading = timed(lambda: long.sum().block_until_ready()).best
    return long.nbytes / reading, 2 * size**3 / timed(lambda: product(square).block_until_ready()).best


def accuracy_rows():
    x, means = blobs(20000, 4, 5, 2)
    for offset, dtype in [(0, np.float64), (0, np.float32), (1e3, np.float32), (1e8, np.float64)]:
        rows = (x + offset).astype(dtype)
        truth = sklearn_em(rows.astype(float) - offset, means, "full")(10)
        error = abs(our_em(gaussians(4, 5), rows, unit_start(means + offset, "full"))(10) - truth)
        assert error < (1e-9 if dtype == np.float64 else 1e-5)
        yield f"{offset:g}", dtype.__name__, f"{error:.1e}"


def speed_rows():
    bandwidth, arithmetic = limits()
    for rows, columns, components in SHAPES:
        rows //= 32 if ON_CPU else 1
        x, means = blobs(rows, columns, components)
        x = x.astype(np.float32)
        step = step_time(our_em(gaussians(columns, components), x, unit_start(means, "full")), 2, 42)[0]
        least = max(x.nbytes / bandwidth, 2 * rows * components * columns * (columns + 3) / arithmetic)
        against = ", ".join(f"{ratio(time, step)} {name}" for name, time in baselines(x, means).items())
        yield f"{rows:,} × {columns}, {components}", seconds(step), against, f"{least / step:.0%}"


def run():
    device = jax.devices()[0].device_kind
    table(
        f"Ten steps on {device} against scikit-learn in float64",
        ["offset", "dtype", "error per row"],
        accuracy_rows(),
    )
    table(
        f"A float32 step on {device}", ["rows × columns, K", "step", "against", "share of the limit"], speed_rows()
    )
