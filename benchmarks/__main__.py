"""`python -m benchmarks [NAME ...]`: run each section in a process of its own, and print docs/figures.md."""

import os
import platform
import subprocess
import sys
from importlib import metadata
from pathlib import Path

from benchmarks.harness import ROOT

SECTIONS = {
    "em_steps": "Steps",
    "whole_fits": "Whole fits",
    "robustness": "Robustness",
    "regression": "Regression",
    "coverage": "Intervals",
    "separation": "Source separation",
    "geometry": "Geometry",
    "families": "Families",
    "priors": "Priors",
    "scale": "Scale",
    "accelerator": "The device's limits",
}
PACKAGES = [
    "jax",
    "scikit-learn",
    "statsmodels",
    "numpyro",
    "pomegranate",
    "tgmm",
    "gmmx",
    "stepmix",
    "python-picard",
]


def heading():
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    processor = next((line.split(": ")[1] for line in lines if line.startswith("model name")), platform.machine())
    found = {package.name.lower(): package.version for package in metadata.distributions()}
    versions = ", ".join(f"{name} {found[name]}" for name in PACKAGES if name in found)
    return f"""# Figures

This page is the output of one run of `make benchmarks`, on Linux; `python -m benchmarks NAME` prints one section.
Each ratio is a peer's time over infogeo's, from the best of a few calls side by side, so one below 1 is a loss.
On a shared machine it moves by about a fifth between runs. Times leave out compiling, except under "first call",
which also gives the peak memory that the call added to the process. A first call is short where an earlier row
has compiled its programs.

The run had {os.cpu_count()} cores ({processor}), Python {platform.python_version()}, and
{versions}. The Makefile pins geomstats and efax.
"""


# Pinning OpenBLAS to an old processor would slow the peers.
environment = {name: value for name, value in os.environ.items() if not name.startswith("OPENBLAS_")}
failed = []
print(heading(), flush=True)
for name in sys.argv[1:] or SECTIONS:
    print(f"## {SECTIONS[name]} (`{name}`)\n", flush=True)
    command = [sys.executable, "-c", f"from benchmarks.{name} import run; run()"]
    if subprocess.run(command, cwd=ROOT, env=environment).returncode:
        failed.append(name)
sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)
