"""Fits on disk."""

from typing import Any


def save(fit: Any, path: Any) -> None:
    raise NotImplementedError
