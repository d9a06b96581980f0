"""`mx.gluon.contrib.data`: a strided sampler, and the WikiText corpora."""

from oarlock_mx.gluon.contrib.data import sampler, text
from oarlock_mx.gluon.contrib.data.sampler import IntervalSampler

__all__ = ["IntervalSampler", "sampler", "text"]
