"""A device's abilities: its tuned kernels, choosing among them, and vetting them against the portable ones."""
