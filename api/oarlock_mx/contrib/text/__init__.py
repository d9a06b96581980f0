"""`mx.contrib.text`: vocabularies, and vectors for their words."""

from oarlock_mx.contrib.text import embedding, utils, vocab

__all__ = ["embedding", "utils", "vocab"]
