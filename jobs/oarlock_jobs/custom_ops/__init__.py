"""Oarlock's own tools for custom operators: writing one as a function, and checking one."""
