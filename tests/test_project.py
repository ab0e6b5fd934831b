"""The layers, the import, and every example in the README, the manual and the notebooks."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import jax
import matplotlib
import pytest

ROOT = Path(__file__).parents[1]
PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if "```python" in page.read_text()]


def test_imports_point_down_the_layers():
    subprocess.run([Path(sys.executable).with_name("lint-imports"), "--no-cache"], cwd=ROOT, check=True)


def test_importing_loads_no_extra_and_starts_no_device_and_changes_no_setting():
    script = """
import sys, jax
before = dict(jax.config.values)
import infogeo
assert all(jax.config.values[name] == value for name, value in before.items())
assert not jax._src.xla_bridge.backends_are_initialized()
assert not {"sklearn", "numpyro", "matplotlib", "pandas", "polars", "torch"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], cwd=ROOT, check=True)


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    """A folder to write in, and JAX's settings put back afterwards."""
    matplotlib.use("Agg")
    monkeypatch.chdir(tmp_path)
    x64 = jax.config.jax_enable_x64
    yield
    jax.config.update("jax_enable_x64", x64)
    jax.clear_caches()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
@pytest.mark.sampled(5)
def test_a_page_runs(page, scratch):
    blocks = re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
    exec(compile("\n".join(blocks), str(page), "exec"), {"__name__": "__main__"})


@pytest.mark.parametrize("notebook", sorted(ROOT.glob("notebooks/*.py")), ids=lambda notebook: notebook.name)
@pytest.mark.exhaustive
def test_a_notebook_runs(notebook, scratch):
    runpy.run_path(str(notebook), run_name="__main__")
