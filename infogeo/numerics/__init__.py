"""Solvers, special functions and the handling of precision."""
