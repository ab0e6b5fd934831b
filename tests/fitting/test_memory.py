"""Peak memory, each case in a process of its own."""

import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = [pytest.mark.exhaustive, pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")]

PRELUDE = """
import re, jax, numpy as np, infogeo as ig
from infogeo.sklearn import GaussianMixture
rng = np.random.default_rng(0)
def report(field):
    print(int(re.search(field + r":\\s*(\\d+)", open("/proc/self/status").read())[1]) / 2**20)
"""
FITS = {
    "fit": "ig.fit(model, x, tol=0, max_steps=3).posterior(x)",
    "estimator": "GaussianMixture(count, covariance_type=kind, tol=0, max_iter=3).fit(x).predict(x)",
    "chunks": "ig.fit(model, lambda: iter(np.split(x, 4)), tol=0, max_steps=3)",
    "jit": "jax.jit(lambda x: ig.fit(model, x, tol=0, max_steps=3, starts=1).log_prob(x))(x).block_until_ready()",
}


def gigabytes(script):
    command = [sys.executable, "-c", PRELUDE + script]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return [float(line) for line in done.stdout.split()]


@pytest.mark.parametrize("interface", FITS)
@pytest.mark.parametrize("shape, count, kind", [((200_000, 50), 20, "full"), ((200, 20_000), 2, "diag")])
def test_no_array_holds_a_matrix_per_row_or_a_square_of_many_columns(shape, count, kind, interface):
    script = f"""
x, count, kind = rng.normal(size={shape}), {count}, {kind!r}
model = ig.Mixture(ig.families.MultivariateNormal(x.shape[1], kind), count)
{FITS[interface]}
report("VmHWM")
"""
    assert gigabytes(script)[0] < 2


def test_memory_levels_off_over_many_fits_and_row_counts():
    script = """
x = rng.normal(size=(20_000, 2)) + 6 * rng.integers(2, size=(20_000, 1))
for turn in range(3):
    for seed in range(50):
        prior = ig.Prior(ig.families.MultivariateNormal(2), {"mean": [3, 3], "covariance": np.eye(2)}, 1 + seed)
        model = GaussianMixture(2, random_state=seed, tol=1e-6 * (1 + seed), prior=prior).fit(x[:400] + turn)
    for rows in range(1 + turn, len(x), 100):
        model.predict(x[:rows])
    report("VmRSS")
"""
    _, second, third = gigabytes(script)
    assert third - second < 0.005
