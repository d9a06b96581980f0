"""Sweeps: the `search` chooses values, the `policy` decides, and the `sweeper` acts."""
