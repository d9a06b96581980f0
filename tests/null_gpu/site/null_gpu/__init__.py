"""The card that does nothing, and what puts it beneath the libraries. See tests/null_gpu/__init__.py."""
