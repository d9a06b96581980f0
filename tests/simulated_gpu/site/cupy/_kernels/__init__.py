"""RawKernel: CUDA source, compiled for the host and run under checks."""
