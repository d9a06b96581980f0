"""`mx.io`: batches of data, and the iterators that give them."""

from oarlock_mx._calling import missing_attribute
from oarlock_mx.io._arrays import NDArrayIter
from oarlock_mx.io._base import DataBatch, DataDesc, DataIter
from oarlock_mx.io._csv import CSVIter
from oarlock_mx.io._detection_records import ImageDetRecordIter
from oarlock_mx.io._files import MXDataIter
from oarlock_mx.io._image_records import ImageRecordInt8Iter, ImageRecordIter, ImageRecordUInt8Iter
from oarlock_mx.io._libsvm import LibSVMIter
from oarlock_mx.io._mnist import MNISTIter
from oarlock_mx.io._wrappers import PrefetchingIter, ResizeIter

ImageRecordIter_v1, ImageRecordUInt8Iter_v1 = ImageRecordIter, ImageRecordUInt8Iter

__all__ = [
    "CSVIter",
    "DataBatch",
    "DataDesc",
    "DataIter",
    "ImageDetRecordIter",
    "ImageRecordInt8Iter",
    "ImageRecordIter",
    "ImageRecordIter_v1",
    "ImageRecordUInt8Iter",
    "ImageRecordUInt8Iter_v1",
    "LibSVMIter",
    "MNISTIter",
    "MXDataIter",
    "NDArrayIter",
    "PrefetchingIter",
    "ResizeIter",
]
__getattr__ = missing_attribute(__name__, also_as="io")
