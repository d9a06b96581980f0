"""`mx.io`: batches of data, and the iterators that give them."""

from oarlock_mx.io._arrays import NDArrayIter
from oarlock_mx.io._base import DataBatch, DataDesc, DataIter

__all__ = ["DataBatch", "DataDesc", "DataIter", "NDArrayIter"]
