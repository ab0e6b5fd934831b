"""The progress bar of a long fit."""

import time
from typing import Any

from infogeo.numerics.fixed_point import Search

_PATIENCE = 2.0  # seconds after the first step before a fit counts as long


class Progress:
    """With `shown=None`, it appears only on a terminal or in a notebook, and only once the fit is long."""

    def __init__(self, shown: bool | None):
        self.shown, self.began = shown, None
        self.bar: Any = None

    def update(self, search: Search) -> None:
        self.began = self.began or time.perf_counter()
        if self.bar is None and (
            self.shown or (self.shown is None and time.perf_counter() > self.began + _PATIENCE)
        ):
            from tqdm.auto import tqdm

            self.bar = tqdm(desc="Fitting", unit=" steps", disable=False if self.shown else None)
        if self.bar is not None:
            self.bar.set_postfix_str(f"distance to go {float(search.distance):.1e}", refresh=False)
            self.bar.update(int(search.steps) - self.bar.n)

    def close(self) -> None:
        if self.bar is not None:
            self.bar.close()
