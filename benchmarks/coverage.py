"""How often 95% intervals cover the truth, over 1,000 fits of a mixture in one compiled batch."""

import jax
import numpy as np

import infogeo as ig
from benchmarks.harness import seconds, table, timed

FITS, ROWS = 1000, 500
TRUTH = {"weights": np.array([0.4, 0.6]), "mean": np.array([0.0, 4.0]), "variance": np.array([1.0, 1.5])}


def _intervals(x):
    return ig.fit(ig.Mixture(ig.families.Normal(), 2), x, starts=1).intervals()


def run():
    rng = np.random.default_rng(0)
    labels = rng.choice(2, (FITS, ROWS), p=TRUTH["weights"])
    samples = rng.normal(TRUTH["mean"][labels], np.sqrt(TRUTH["variance"][labels]))
    batch = jax.jit(jax.vmap(_intervals))
    with jax.enable_x64(True):
        timing = timed(lambda: jax.device_get(batch(samples)), repeats=1)

    def rows():
        for name, (lower, upper) in timing.result.items():
            # An interval that is NaN counts as a miss.
            for component, share in enumerate(((lower < TRUTH[name]) & (TRUTH[name] < upper)).mean(0)):
                yield f"{name}[{component}]", TRUTH[name][component], f"{share:.1%}", "93–97%"

    title = f"Coverage of 95% intervals, {FITS:,} fits of {ROWS} rows"
    times = f"{seconds(timing.best)}; {seconds(timing.first)} with compiling"
    table(f"{title} ({times})", ["parameter", "truth", "covered", "target"], rows())


if __name__ == "__main__":
    run()
