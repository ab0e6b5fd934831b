"""How often 95% intervals cover the truth, in compiled batches of 1,000 fits of a mixture."""

import jax
import numpy as np

import infogeo as ig
from benchmarks.harness import seconds, table, timed

BATCHES, FITS, ROWS = 10, 1000, 500
TRUTH = {"weights": np.array([0.4, 0.6]), "mean": np.array([0.0, 4.0]), "variance": np.array([1.0, 1.5])}


def _intervals(x):
    return ig.fit(ig.Mixture(ig.families.Normal(), 2), x, starts=1).intervals()


def run():
    rng, batch, covered, timing = np.random.default_rng(0), jax.jit(jax.vmap(_intervals)), [], None
    with jax.enable_x64(True):
        # One batch measures 95% only to within ±1.4 points, so several are pooled.
        for _ in range(BATCHES):
            labels = rng.choice(2, (FITS, ROWS), p=TRUTH["weights"])
            samples = rng.normal(TRUTH["mean"][labels], np.sqrt(TRUTH["variance"][labels]))
            timing = timing or timed(lambda samples=samples: jax.device_get(batch(samples)), repeats=1)
            ends = jax.device_get(batch(samples))
            # An interval that is NaN counts as a miss.
            covered.append(
                [((ends[name][0] < true) & (true < ends[name][1])).mean(0) for name, true in TRUTH.items()]
            )

    rows = (
        (f"{name}[{component}]", f"{shares.mean():.1%}", f"{shares.min():.1%}–{shares.max():.1%}", "93–97%")
        for name, own in zip(TRUTH, np.transpose(covered, (1, 2, 0)), strict=True)
        for component, shares in enumerate(own)
    )
    title = f"Coverage of 95% intervals, {BATCHES} batches of {FITS:,} fits of {ROWS} rows"
    times = f"{seconds(timing.best)} a batch; {timing.first_call} with compiling"
    table(f"{title} ({times})", ["parameter", "covered", "range over batches", "target"], rows)
