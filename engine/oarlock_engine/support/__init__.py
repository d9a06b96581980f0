"""What every layer may use, and what knows nothing of arrays: errors, atomic files, caches and cores."""
