"""Summing gradients over workers: the kvstore actor, and the ways to reach it or NCCL."""
