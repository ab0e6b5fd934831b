"""Peak memory in memory, and a fit of 10⁸ rows from a file."""

import tempfile

import numpy as np

from benchmarks.harness import in_process, seconds, table

COMPONENTS = 8


def write_rows(path, rows):
    rng = np.random.default_rng(0)
    means = 3 * rng.normal(size=(COMPONENTS, 4)).astype(np.float32)
    file = np.lib.format.open_memmap(path, "w+", np.float32, (rows, 4))
    for part in np.array_split(file, 100):
        part[:] = means[rng.integers(COMPONENTS, size=len(part))] + rng.standard_normal(part.shape, np.float32)
    file.flush()


def measure(path, rows, components, dtype, in_memory):
    """A default fit's seconds and parameters, the seconds per pass, and the peak anonymous memory in MB."""
    import threading
    import time

    import numpy as np

    import infogeo as ig
    from benchmarks.harness import megabytes
    from benchmarks.mixtures import gaussians, our_em, step_time

    peak = [0]

    def watch():
        while True:
            peak[0] = max(peak[0], megabytes("RssAnon"))
            time.sleep(0.02)

    threading.Thread(target=watch, daemon=True).start()
    x, model = np.load(path, mmap_mode="r")[:rows], gaussians(4, components)
    x = np.array(x, dtype) if in_memory else x
    whole = timed(lambda: ig.fit(model, x, max_steps=2000 if components == 8 else 5).params, 1)  # noqa: F821
    step = step_time(our_em(model, x, whole.result), 1, 5, 2)[0]
    return whole.best, whole.result, step, peak[0]


def rows_of_table():
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/rows.npy"
        write_rows(path, 10**8)
        truth = in_process(measure, path, 10**8, COMPONENTS, "float64", True)[1]
        jobs = [(10**power, COMPONENTS, "float32", False) for power in (6, 7, 8)]
        for rows, components, dtype, in_memory in [
            *jobs,
            (10**8, COMPONENTS, "float32", True),
            (10**7, 50, "float64", True),
        ]:
            whole, params, step, peak = in_process(measure, path, rows, components, dtype, in_memory)
            error = (
                f"{max(np.abs(params[name] - truth[name]).max() for name in truth):.1e}" if rows == 10**8 else ""
            )
            job = f"{rows:,} × 4, {components}", dtype, "memory" if in_memory else "file"
            size = f"{rows * 4 * np.dtype(dtype).itemsize / 1e6:,.0f} MB"
            yield (
                *job,
                seconds(whole) if components == COMPONENTS else "",
                f"{rows / step / 1e6:.0f}M",
                size,
                f"{peak:,.0f} MB",
                error,
            )


def run():
    header = ["rows × columns, K", "dtype", "from", "default fit", "rows per second in a pass", "data"]
    table("Scale", [*header, "peak anonymous memory", "largest error against float64"], rows_of_table())
