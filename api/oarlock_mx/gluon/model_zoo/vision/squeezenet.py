"""SqueezeNet (Iandola and others)."""

import functools
from collections.abc import Iterator
from typing import Any

from oarlock_mx.gluon import nn
from oarlock_mx.gluon.block import HybridBlock
from oarlock_mx.gluon.model_zoo.vision._building import Classifier, built, chain, convolution, relu, side_by_side

# The first convolution's channels and kernel; then, after each pooling, what its fire modules squeeze to.
_VERSIONS = {
    "1.0": (96, 7, [(16, 16, 32), (32, 48, 48, 64), (64,)]),
    "1.1": (64, 3, [(16, 16), (32, 32), (48, 48, 64, 64)]),
}


class SqueezeNet(Classifier):
    def __init__(self, version: str, classes: int = 1000, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if version not in _VERSIONS:
            raise ValueError(f"A SqueezeNet's version is '1.0' or '1.1', not {version!r}.")
        with self.name_scope():
            self.features = chain(_layers(version))
            self.output = chain([nn.Conv2D(classes, 1), relu(), nn.AvgPool2D(13), nn.Flatten()])


def _layers(version: str) -> Iterator[HybridBlock]:
    channels, kernel, stages = _VERSIONS[version]
    yield from (nn.Conv2D(channels, kernel, 2), relu())
    for widths in stages:
        yield nn.MaxPool2D(3, 2, ceil_mode=True)
        for width in widths:
            yield chain([_activated(width, 1), side_by_side(_activated(4 * width, size) for size in (1, 3))])
    yield nn.Dropout(0.5)


def _activated(channels: int, kernel: int) -> HybridBlock:
    return chain([convolution(channels, kernel, use_bias=True), relu()])


squeezenet1_0, squeezenet1_1 = (
    functools.partial(built, f"squeezenet{version}", functools.partial(SqueezeNet, version)) for version in _VERSIONS
)
