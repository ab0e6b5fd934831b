"""Timing, peers in other environments, and the tables that every benchmark prints."""

import dataclasses
import importlib
import inspect
import pickle
import subprocess
import sys
import textwrap
import time
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]


@dataclasses.dataclass
class Timing:
    result: Any
    first: float
    """Seconds of the first call, compilation included."""
    best: float
    """Seconds of the fastest later call."""
    peak: float
    """The most megabytes that the first call added to the process."""

    @property
    def first_call(self):
        return f"{seconds(self.first)}, {self.peak:,.0f} MB"


def megabytes(field):
    """A line of Linux's account of this process's memory."""
    return int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0]) * 1.024e-3


def timed(call, repeats=5, budget=2.0):
    """Time `call`, which must wait for its result: once, then up to `repeats` times within `budget` seconds."""
    Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
    before, times, peaks = megabytes("VmRSS"), [], []
    while len(times) < 2 or (len(times) <= repeats and sum(times[1:]) < budget):
        start = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - start)
        peaks = peaks or [megabytes("VmHWM")]
    return Timing(result, times[0], min(times[1:]), max(0, peaks[0] - before))


def installed(module):
    """The module, or None with a notice, so that a missing peer only drops its rows."""
    try:
        return importlib.import_module(module)
    except ImportError:
        print(f"({module} is not installed, so its rows are left out)\n")
        return None


def in_process(function, *arguments, environment=None):
    """`function(*arguments)` in a new process, which does its own imports. Pass lists, not arrays.

    `environment` names a peer that needs its own, `.venv-NAME` from `make peers`. Without it the result is None.
    """
    python = ROOT / f".venv-{environment}/bin/python" if environment else Path(sys.executable)
    if not python.exists():
        print(f"({environment} is not installed, so its rows are left out; run `make peers`)\n")
        return None
    script = (
        f"import pickle, sys\nfrom benchmarks.harness import timed\n{inspect.getsource(function)}\n"
        "answer, sys.stdout = sys.stdout.buffer, sys.stderr\n"
        f"pickle.dump({function.__name__}(*pickle.load(sys.stdin.buffer)), answer)"
    )
    done = subprocess.run(
        [python, "-c", script], input=pickle.dumps(arguments), stdout=subprocess.PIPE, cwd=ROOT, check=True
    )
    return pickle.loads(done.stdout)


def seconds(value):
    return f"{value:.3g} s" if value >= 1 else f"{value * 1e3:.3g} ms"


def ratio(theirs, ours):
    return f"{theirs / ours:.3g}×"


def table(title, header, rows, method=""):
    """Print a Markdown table, row by row as `rows` yields them."""
    print(f"### {title}\n" + f"\n{textwrap.fill(method, 120)}\n" * bool(method))
    print(f"| {' | '.join(header)} |\n|{'---|' * len(header)}", flush=True)
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)
    print()
