"""Estimators for scikit-learn, each a thin layer over `ig.fit`."""

from infogeo.sklearn.gaussian import GaussianMixture
from infogeo.sklearn.glm import GLM
from infogeo.sklearn.mixture import Mixture
from infogeo.sklearn.separation import SourceSeparation

__all__ = ["GLM", "GaussianMixture", "Mixture", "SourceSeparation"]
