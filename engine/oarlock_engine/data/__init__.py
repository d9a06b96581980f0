"""Readers of data files, and the pixel code. The iterators and the sources of model jobs share them."""
