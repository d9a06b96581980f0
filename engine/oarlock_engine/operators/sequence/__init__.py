"""Recurrent networks, attention, and padded sequences."""
