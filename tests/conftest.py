import os

import jax
import pytest

# The suite's time is nearly all compiling, and unoptimised code compiles four times faster. Set XLA_FLAGS, even
# to nothing, to test the optimised code instead.
_FLAGS = "--xla_backend_optimization_level=0 --xla_cpu_parallel_codegen_split_count=1"
if jax.__version_info__ < (0, 11):
    _FLAGS += " --xla_cpu_use_fusion_emitters=false"
os.environ.setdefault("XLA_FLAGS", _FLAGS)


@pytest.fixture(autouse=True, scope="module")
def _release_compiled_programs():
    """Each compiled kernel holds memory maps, of which a process may have only so many."""
    yield
    jax.clear_caches()
