"""Summing gradients over workers: the kvstore actors, the links between them, NCCL, and the choice of one."""
