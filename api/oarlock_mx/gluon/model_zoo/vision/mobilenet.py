"""MobileNet (Howard and others) and MobileNetV2 (Sandler and others). `multiplier` scales their channels."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

from oarlock_mx.gluon import nn
from oarlock_mx.gluon.block import HybridBlock
from oarlock_mx.gluon.model_zoo.vision._building import Classifier, built, chain, convolution, relu

_MULTIPLIERS = (1.0, 0.75, 0.5, 0.25)
# Channels, the number of units, and the first one's stride.
_STAGES = ((64, 1, 1), (128, 2, 2), (256, 2, 2), (512, 6, 2), (1024, 2, 2))
_STAGES_V2 = ((16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1))


class RELU6(HybridBlock):
    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.clip(x, 0, 6, name="relu6")


class LinearBottleneck(HybridBlock):
    """Widens by `t`, filters each channel, and narrows with no activation. It adds its input if the shapes allow."""

    def __init__(self, in_channels: int, channels: int, t: int, stride: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.use_shortcut = (stride, in_channels) == (1, channels)
        with self.name_scope():
            self.out = nn.HybridSequential()
            self.out.add(*_unit(RELU6, t * in_channels, 1), *_depthwise(RELU6, t * in_channels, stride))
            self.out.add(convolution(channels, 1), nn.BatchNorm())

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.elemwise_add(self.out(x), x) if self.use_shortcut else self.out(x)


class MobileNet(Classifier):
    def __init__(self, multiplier: float = 1.0, classes: int = 1000, **kwargs: Any) -> None:
        super().__init__(**kwargs)

        def layers() -> Iterator[HybridBlock]:
            yield from _unit(relu, int(32 * multiplier), 3, 2)
            for before, after, stride in _steps(_STAGES, multiplier):
                yield from (*_depthwise(relu, before, stride), *_unit(relu, after, 1))
            yield from (nn.GlobalAvgPool2D(), nn.Flatten())

        with self.name_scope():
            self.features, self.output = chain(layers()), nn.Dense(classes)


class MobileNetV2(Classifier):
    def __init__(self, multiplier: float = 1.0, classes: int = 1000, **kwargs: Any) -> None:
        super().__init__(**kwargs)

        def layers() -> Iterator[HybridBlock]:
            yield from _unit(RELU6, int(32 * multiplier), 3, 2)
            for number, (before, after, stride) in enumerate(_steps(_STAGES_V2, multiplier)):
                yield LinearBottleneck(before, after, 6 if number else 1, stride)
            yield from (*_unit(RELU6, int(1280 * max(multiplier, 1)), 1), nn.GlobalAvgPool2D())

        def head() -> Iterator[HybridBlock]:
            yield from (convolution(classes, 1, prefix="pred_"), nn.Flatten())

        with self.name_scope():
            self.features, self.output = chain(layers(), "features_"), chain(head(), "output_")


def _steps(stages: tuple[tuple[int, int, int], ...], multiplier: float) -> Iterator[tuple[int, int, int]]:
    """Each unit's channels before and after, and its stride."""
    before = 32
    for after, count, stride in stages:
        for number in range(count):
            yield int(before * multiplier), int(after * multiplier), 1 if number else stride
            before = after


def _unit(activation: Callable[[], HybridBlock], *geometry: int, groups: int = 1) -> list[HybridBlock]:
    return [convolution(*geometry, groups=groups), nn.BatchNorm(), activation()]


def _depthwise(activation: Callable[[], HybridBlock], channels: int, stride: int) -> list[HybridBlock]:
    return _unit(activation, channels, 3, stride, groups=channels)


def get_mobilenet(multiplier: float, *loading: Any, **kwargs: Any) -> MobileNet:
    """`loading` is `pretrained`, `ctx` and `root`."""
    return built(f"mobilenet{float(multiplier)}", functools.partial(MobileNet, multiplier), *loading, **kwargs)


def get_mobilenet_v2(multiplier: float, *loading: Any, **kwargs: Any) -> MobileNetV2:
    return built(f"mobilenetv2_{float(multiplier)}", functools.partial(MobileNetV2, multiplier), *loading, **kwargs)


mobilenet1_0, mobilenet0_75, mobilenet0_5, mobilenet0_25 = (
    functools.partial(get_mobilenet, multiplier) for multiplier in _MULTIPLIERS
)
mobilenet_v2_1_0, mobilenet_v2_0_75, mobilenet_v2_0_5, mobilenet_v2_0_25 = (
    functools.partial(get_mobilenet_v2, multiplier) for multiplier in _MULTIPLIERS
)
