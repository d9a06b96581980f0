"""Graphs, operators, kernels, executors, optimizer updates and file formats. Internal: no name here is kept stable."""
