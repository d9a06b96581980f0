"""`mx.gluon.data.vision`: datasets of images, and transforms for them."""

from oarlock_mx._calling import missing_attribute
from oarlock_mx.gluon.data.vision import datasets, transforms
from oarlock_mx.gluon.data.vision.datasets import (
    CIFAR10,
    CIFAR100,
    MNIST,
    FashionMNIST,
    ImageFolderDataset,
    ImageRecordDataset,
)

__all__ = [
    "CIFAR10",
    "CIFAR100",
    "MNIST",
    "FashionMNIST",
    "ImageFolderDataset",
    "ImageRecordDataset",
    "datasets",
    "transforms",
]
__getattr__ = missing_attribute(__name__)
