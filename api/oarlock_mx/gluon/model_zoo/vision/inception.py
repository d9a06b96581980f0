"""Inception v3 (Szegedy and others), for images of 299x299."""

import functools
from collections.abc import Iterator
from typing import Any

from oarlock_mx.gluon import nn
from oarlock_mx.gluon.block import HybridBlock
from oarlock_mx.gluon.model_zoo.vision._building import Classifier, built, chain, relu, side_by_side

_ROW, _COLUMN = (1, 7), (7, 1)


class Inception3(Classifier):
    def __init__(self, classes: int = 1000, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        with self.name_scope():
            self.features, self.output = chain(_layers()), nn.Dense(classes)


def _layers() -> Iterator[HybridBlock]:
    yield from (_halving(32), _unit(32, 3), _same(64, 3), nn.MaxPool2D(3, 2))
    yield from (_same(80), _unit(192, 3), nn.MaxPool2D(3, 2))
    modules = {
        **{f"A{number}_": _fine(pooled) for number, pooled in enumerate((32, 64, 64), 1)},
        "B_": _first_reduction(),
        **{f"C{number}_": _factored(width) for number, width in enumerate((128, 160, 160, 192), 1)},
        "D_": _second_reduction(),
        **{f"E{number}_": _coarse() for number in (1, 2)},
    }
    yield from (side_by_side(map(chain, branches), prefix) for prefix, branches in modules.items())
    yield from (nn.AvgPool2D(8), nn.Dropout(0.5))


def _fine(pooled: int) -> Iterator[list[HybridBlock]]:
    yield [_same(64)]
    yield [_same(48), _same(64, 5)]
    yield [_same(64), _same(96, 3), _same(96, 3)]
    yield _averaged(pooled)


def _first_reduction() -> Iterator[list[HybridBlock]]:
    yield [_halving(384)]
    yield [_same(64), _same(96, 3), _halving(96)]
    yield [nn.MaxPool2D(3, 2)]


def _factored(width: int) -> Iterator[list[HybridBlock]]:
    yield [_same(192)]
    yield [_same(width), _same(width, _ROW), _same(192, _COLUMN)]
    yield [*(_same(width, kernel) for kernel in (1, _COLUMN, _ROW, _COLUMN)), _same(192, _ROW)]
    yield _averaged(192)


def _second_reduction() -> Iterator[list[HybridBlock]]:
    yield [_same(192), _halving(320)]
    yield [*(_same(192, kernel) for kernel in (1, _ROW, _COLUMN)), _halving(192)]
    yield [nn.MaxPool2D(3, 2)]


def _coarse() -> Iterator[list[HybridBlock]]:
    yield [_same(320)]
    for start in ([(384, 1)], [(448, 1), (384, 3)]):
        trunk = chain(_same(*layer) for layer in start)
        yield [trunk, side_by_side(chain([_same(384, kernel)]) for kernel in ((1, 3), (3, 1)))]
    yield _averaged(192)


def _averaged(channels: int) -> list[HybridBlock]:
    return [nn.AvgPool2D(3, 1, 1), _same(channels)]


def _same(channels: int, kernel: int | tuple[int, int] = 1) -> HybridBlock:
    sides = (kernel, kernel) if isinstance(kernel, int) else kernel
    return _unit(channels, sides, padding=tuple(side // 2 for side in sides))


def _halving(channels: int) -> HybridBlock:
    return _unit(channels, 3, strides=2)


def _unit(channels: int, kernel: Any, **options: Any) -> HybridBlock:
    return chain([nn.Conv2D(channels, kernel, use_bias=False, **options), nn.BatchNorm(epsilon=1e-3), relu()])


inception_v3 = functools.partial(built, "inceptionv3", Inception3)
