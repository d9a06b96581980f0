"""A model job's training loop, its checkpoints, and what it reports."""
