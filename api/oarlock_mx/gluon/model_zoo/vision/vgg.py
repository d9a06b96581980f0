"""VGG (Simonyan and Zisserman)."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

from oarlock_mx.gluon import nn
from oarlock_mx.gluon.block import HybridBlock
from oarlock_mx.gluon.model_zoo.vision._building import Classifier, built, chain, convolution, relu
from oarlock_mx.initializer import Xavier

_STAGES = {11: (1, 1, 2, 2, 2), 13: (2, 2, 2, 2, 2), 16: (2, 2, 3, 3, 3), 19: (2, 2, 4, 4, 4)}


class VGG(Classifier):
    """Stage i has `layers[i]` convolutions of `filters[i]`."""

    def __init__(
        self,
        layers: Sequence[int],
        filters: Sequence[int],
        classes: int = 1000,
        batch_norm: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if len(layers) != len(filters):
            raise ValueError(f"{len(layers)} stages need as many numbers of filters, not {len(filters)}.")
        with self.name_scope():
            self.features = chain(_layers(layers, filters, batch_norm))
            self.output = nn.Dense(classes, weight_initializer="normal")


def _layers(counts: Sequence[int], widths: Sequence[int], batch_norm: bool) -> Iterator[HybridBlock]:
    for count, width in zip(counts, widths):
        for _ in range(count):
            yield convolution(width, 3, use_bias=True, weight_initializer=Xavier("gaussian", "out", 2))
            yield from [nn.BatchNorm(), relu()] if batch_norm else [relu()]
        yield nn.MaxPool2D(strides=2)
    for _ in range(2):
        yield from (nn.Dense(4096, "relu", weight_initializer="normal"), nn.Dropout(0.5))


def get_vgg(num_layers: int, *loading: Any, **kwargs: Any) -> VGG:
    """`loading` is `pretrained`, `ctx` and `root`."""
    if num_layers not in _STAGES:
        raise ValueError(f"A VGG has one of {list(_STAGES)} layers, not {num_layers}.")
    name = f"vgg{num_layers}_bn" if kwargs.get("batch_norm") else f"vgg{num_layers}"
    return built(name, functools.partial(VGG, _STAGES[num_layers], (64, 128, 256, 512, 512)), *loading, **kwargs)


vgg11, vgg13, vgg16, vgg19 = (functools.partial(get_vgg, depth) for depth in _STAGES)
vgg11_bn, vgg13_bn, vgg16_bn, vgg19_bn = (functools.partial(get_vgg, depth, batch_norm=True) for depth in _STAGES)
