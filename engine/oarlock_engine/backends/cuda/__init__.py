"""Tuned kernels for NVIDIA GPUs: cuDNN, cuBLAS, and our own CUDA sources. Importing this needs CuPy."""
