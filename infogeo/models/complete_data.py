"""A mixture's pair (x, label) as a manifold, on which its priors are built."""

from typing import Any


def complete_data(mixture: Any) -> Any:
    raise NotImplementedError
