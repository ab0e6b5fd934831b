"""`python -m benchmarks [NAME ...]`: run each module's `run()` in a process of its own, and print Markdown."""

import os
import subprocess
import sys

from benchmarks.harness import ROOT

# Pinning OpenBLAS to an old processor would slow the peers.
environment = {name: value for name, value in os.environ.items() if not name.startswith("OPENBLAS_")}
names = [path.stem for path in sorted((ROOT / "benchmarks").glob("*.py")) if "\ndef run(" in path.read_text()]
failed = []
for name in sys.argv[1:] or names:
    command = [sys.executable, "-c", f"from benchmarks.{name} import run; run()"]
    if subprocess.run(command, cwd=ROOT, env=environment).returncode:
        failed.append(name)
sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)
