"""Matplotlib figures. Each function draws on `ax`, the current axes by default, and returns it."""

from infogeo.plot.fits import profiles, selection, sources, trace
from infogeo.plot.manifolds import geodesics, prior
from infogeo.plot.mixtures import mixture

__all__ = ["geodesics", "mixture", "prior", "profiles", "selection", "sources", "trace"]
