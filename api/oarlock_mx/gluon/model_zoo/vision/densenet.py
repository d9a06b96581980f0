"""Densely connected networks (Huang, Liu, van der Maaten and Weinberger)."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

from oarlock_mx.gluon import nn
from oarlock_mx.gluon.block import HybridBlock
from oarlock_mx.gluon.contrib.nn import Identity
from oarlock_mx.gluon.model_zoo.vision._building import Classifier, built, chain, convolution, relu, side_by_side, stem

_SIZES = {
    121: (64, 32, (6, 12, 24, 16)),
    161: (96, 48, (6, 12, 36, 24)),
    169: (64, 32, (6, 12, 32, 32)),
    201: (64, 32, (6, 12, 48, 32)),
}


class DenseNet(Classifier):
    """Each of stage i's `block_config[i]` layers adds `growth_rate` channels, by way of `bn_size` times as many."""

    def __init__(
        self,
        num_init_features: int,
        growth_rate: int,
        block_config: Sequence[int],
        bn_size: int = 4,
        dropout: float = 0,
        classes: int = 1000,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)

        def growth() -> HybridBlock:
            fresh = [*_preactivated(bn_size * growth_rate, 1), *_preactivated(growth_rate, 3)]
            return side_by_side([Identity(), chain([*fresh, nn.Dropout(dropout)] if dropout else fresh)])

        def layers(width: int) -> Iterator[HybridBlock]:
            yield from stem(width)
            for number, count in enumerate(block_config, 1):
                yield chain((growth() for _ in range(count)), f"stage{number}_")
                width = (width + count * growth_rate) // 2
                if number < len(block_config):
                    yield chain([*_preactivated(width, 1), nn.AvgPool2D(2)])
            yield from (nn.BatchNorm(), relu(), nn.AvgPool2D(7), nn.Flatten())

        with self.name_scope():
            self.features, self.output = chain(layers(num_init_features)), nn.Dense(classes)


def _preactivated(channels: int, kernel: int) -> list[HybridBlock]:
    return [nn.BatchNorm(), relu(), convolution(channels, kernel)]


densenet121, densenet161, densenet169, densenet201 = (
    functools.partial(built, f"densenet{depth}", functools.partial(DenseNet, *sizes)) for depth, sizes in _SIZES.items()
)
