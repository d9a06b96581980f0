"""Elementwise arithmetic, reductions, ordering and matrix products."""
