"""Applying an update rule to many weights in one pass; flat buffers; loss scaling."""
