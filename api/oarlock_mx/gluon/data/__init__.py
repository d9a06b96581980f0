"""`mx.gluon.data`: datasets, the orders that they are read in, and the loader that batches them."""

from oarlock_mx._calling import missing_attribute
from oarlock_mx.gluon.data import vision
from oarlock_mx.gluon.data.dataloader import DataLoader
from oarlock_mx.gluon.data.dataset import ArrayDataset, Dataset, RecordFileDataset, SimpleDataset
from oarlock_mx.gluon.data.sampler import BatchSampler, FilterSampler, RandomSampler, Sampler, SequentialSampler

__all__ = [
    "ArrayDataset",
    "BatchSampler",
    "DataLoader",
    "Dataset",
    "FilterSampler",
    "RandomSampler",
    "RecordFileDataset",
    "Sampler",
    "SequentialSampler",
    "SimpleDataset",
    "vision",
]
__getattr__ = missing_attribute(__name__)
