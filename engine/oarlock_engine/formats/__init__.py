"""MXNet's files: `-symbol.json` and `.params`."""
