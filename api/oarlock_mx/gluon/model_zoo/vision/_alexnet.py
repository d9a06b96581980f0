"""AlexNet (Krizhevsky, Sutskever and Hinton), in its one-column form."""

import functools
from collections.abc import Iterator
from typing import Any

from oarlock_mx.gluon import nn
from oarlock_mx.gluon.block import HybridBlock
from oarlock_mx.gluon.model_zoo.vision._building import Classifier, built, chain


class AlexNet(Classifier):
    def __init__(self, classes: int = 1000, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        with self.name_scope():
            self.features, self.output = chain(_layers()), nn.Dense(classes)


def _layers() -> Iterator[HybridBlock]:
    for group in ([(64, 11, 4, 2)], [(192, 5, 1, 2)], [(width, 3, 1, 1) for width in (384, 256, 256)]):
        yield from (nn.Conv2D(*geometry, activation="relu") for geometry in group)
        yield nn.MaxPool2D(3, 2)
    yield nn.Flatten()
    for _ in range(2):
        yield from (nn.Dense(4096, "relu"), nn.Dropout(0.5))


alexnet = functools.partial(built, "alexnet", AlexNet)
