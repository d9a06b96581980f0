"""Tuned float32 kernels for the CPU: Numba loops over channels-last memory."""
