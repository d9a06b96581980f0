"""Implementations of a node for fixed shapes: the portable one, and tuned ones for the CPU and the GPU."""
