"""Blind separation of independent sources from noisy linear mixtures of them."""

from infogeo.models.separation.model import SourceSeparation

__all__ = ["SourceSeparation"]
