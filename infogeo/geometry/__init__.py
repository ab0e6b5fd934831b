"""Manifolds with a metric and dual connections."""
