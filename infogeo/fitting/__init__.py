"""Data intake, the pass over rows, the loop and its result."""
