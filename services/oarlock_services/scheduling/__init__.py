"""Which jobs run, and what follows when an attempt ends."""
