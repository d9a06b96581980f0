"""Devices whose work is queued for a worker: the script's handles and commands, and what runs them."""
