import collections
import os

import jax
import pytest

from infogeo.numerics import compiling
from infogeo.numerics.compiling import _options

# The suite's time is nearly all compiling, and unoptimised code compiles four times faster. Set XLA_FLAGS, even
# to nothing, to test the optimised code instead.
_FLAGS = "--xla_backend_optimization_level=0 --xla_cpu_parallel_codegen_split_count=1"
if jax.__version_info__ < (0, 11):
    _FLAGS += " --xla_cpu_use_fusion_emitters=false"
if os.environ.setdefault("XLA_FLAGS", _FLAGS) == _FLAGS:
    compiling._options = lambda effort, one_core: _options(0, one_core)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    seen = collections.Counter()
    for item in items:
        if mark := item.get_closest_marker("sampled"):
            if seen[item.function] % mark.args[0]:
                item.add_marker("exhaustive")
            seen[item.function] += 1


@pytest.fixture
def real_options(monkeypatch):
    """The product's own effort, for functions that the test compiles."""
    monkeypatch.setattr(compiling, "_options", _options)


@pytest.fixture(autouse=True, scope="module")
def _release_compiled_programs():
    """Each compiled kernel holds memory maps, of which a process may have only so many."""
    yield
    jax.clear_caches()
